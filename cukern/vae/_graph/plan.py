"""Lays a decoder's steps out in memory for one size of latents, and runs them."""

import functools
import itertools
from functools import partial
from itertools import product
from typing import NamedTuple

from ..._layers.checks import check_axes
from ..._layers.elements import MAX_TRUNCATED_TERMS, REALS, THREADS, TILE_REALS
from ..._runtime import (
    FLOAT32,
    INT32,
    Array,
    Bound,
    Call,
    Device,
    DType,
    Kernel,
    cached_plan,
    ceil_div,
    in_parallel,
)
from ..._runtime.signature import c_name
from ...functional._attention.launch import Run, plan_attention
from .._architecture import Architecture, Conv, Step
from .launch import Batch, bind_conv, bind_norm_affine, lay_out_moments, padded
from .weights import Weights

_LOAD_LATENTS = Kernel("vae/load_latents.cu", "load_latents", product(REALS, REALS, TILE_REALS))
_STORE_IMAGE = Kernel("vae/store_image.cu", "store_image", product(TILE_REALS, REALS))


class _Sizes(NamedTuple):
    images: int
    pixels: int
    channels: int


class Plan:
    def __init__(self, device: Device, architecture: Architecture, batch: Batch) -> None:
        self._device, self._architecture, self._batch = device, architecture, batch
        self._steps, groups = architecture.steps(), architecture.groups
        self._convs = [step for step in self._steps if isinstance(step, Conv)]
        #: Each step that a GroupNorm follows, and the norm's name.
        self._norms = {step.inputs[0]: step.norm for step in self._convs if step.norm}

        buffers = _assign_buffers(self._steps)
        sizes = [0] * (max(buffers.values()) + 1)
        for step, buffer in buffers.items():
            sizes[buffer] = max(sizes[buffer], ceil_div(self._size(step), 64) * 64)
        *starts, self._arena_size = itertools.accumulate(sizes, initial=0)
        self._starts = {step: starts[buffer] for step, buffer in buffers.items()}
        layouts = (
            lay_out_moments(step, batch, groups) for step in self._convs if step in self._norms
        )
        parts = batch.images * max(each.bundles * each.parts for each in layouts)
        self._moments_size = parts * (4 if batch.dtype == FLOAT32 else 2)

        jobs = [partial(self._bind, step) for step in self._steps[1:]]
        self._launches = dict(zip(self._steps[1:], in_parallel(device, jobs), strict=True))
        # This depends on the dtypes of the caller's weights.
        self._norm_affine = functools.cache(partial(bind_norm_affine, device, batch, groups))

    def run(self, call: Call, weights: Weights, z: Array, result: Array, faults: Array) -> None:
        """Decode. The first of `faults` is set for a non-finite latent, the second for a pixel."""
        architecture, batch, stream = self._architecture, self._batch, call.stream
        arena = call.scratch((self._arena_size,), batch.dtype)
        moments = call.scratch((self._moments_size,), FLOAT32)
        norm = call.scratch((batch.images, padded(max(architecture.widths)), 2), FLOAT32)

        def image(step: Step) -> Array:
            return arena[self._starts[step] :]

        has_conv = architecture.has_post_quant
        weight, bias = weights.plain(call, "post_quant_conv") if has_conv else (None, None)
        first, last, source = self._steps[0], self._steps[-1], weight.dtype if weight else FLOAT32
        load = _plan_load(self._device, self._sizes(first), z.dtype, source, batch.dtype)
        load(stream, z, weight, bias, image(first), faults)
        for step, launch in self._launches.items():
            x, *others = map(image, step.inputs)
            if not isinstance(step, Conv):
                launch(call, x, *others, image(step))
                continue
            skip, next_norm = others[0] if others else None, self._norms.get(step)
            layer = norm if step.norm else None, *weights.packed(call, step)
            launch(stream, x, *layer, skip, image(step), moments if next_norm else None)
            if next_norm:
                weight, bias = weights.plain(call, next_norm)
                self._norm_affine(step, weight.dtype)(stream, moments, weight, bias, norm)
        store = _plan_store(self._device, self._sizes(last), batch.dtype, result.dtype)
        store(stream, image(last), result, faults[1:])

    def _sizes(self, step: Step) -> _Sizes:
        return _Sizes(self._batch.images, self._pixels(step), step.channels)

    def _pixels(self, step: Step) -> int:
        return step.scale**2 * self._batch.height * self._batch.width

    def _size(self, step: Step) -> int:
        return self._batch.images * self._pixels(step) * padded(step.channels)

    def _bind(self, step: Step) -> Bound:
        if isinstance(step, Conv):
            return bind_conv(self._device, step, self._batch, self._architecture.groups)

        def attend(tokens: int) -> Run:
            shape = self._batch.images, tokens, padded(step.channels)
            scale = step.channels**-0.5
            return plan_attention(self._device, shape, shape, shape, self._batch.dtype, scale)[1]

        for tokens in (1, MAX_TRUNCATED_TERMS + 1):  # So that no other size has to compile.
            attend(tokens)
        return attend(self._pixels(step))


plan_for = cached_plan(Plan)


def _assign_buffers(steps: list[Step]) -> dict[Step, int]:
    """Give each step the lowest buffer that holds nothing still needed, so that few grow large."""
    last_reader = {read: step for step in steps for read in step.inputs}
    buffers: dict[Step, int] = {}
    busy: set[int] = set()
    for step in steps:
        buffers[step] = min(set(range(len(busy) + 1)) - busy)
        busy.add(buffers[step])
        busy -= {buffers[read] for read in step.inputs if last_reader[read] is step}
    return buffers


def convolve_latents(call: Call, z: Array, weight: Array, bias: Array) -> Array:
    """Return `post_quant_conv` of a batch on its own, with the bits that it has inside a plan."""
    images, channels, height, width = z.shape
    check_axes((images, height * width), "z")
    sizes = _Sizes(images, height * width, channels)
    x = call.scratch((images * height * width, padded(channels)), z.dtype)
    result, unread = call.empty(z.shape, z.dtype), call.scratch((1,), INT32)
    load = _plan_load(call.device, sizes, z.dtype, weight.dtype, z.dtype)
    load(call.stream, z, weight, bias, x, unread)
    _plan_store(call.device, sizes, z.dtype, z.dtype)(call.stream, x, result, unread)
    return result


@cached_plan
def _plan_load(device: Device, sizes: _Sizes, given: DType, source: DType, dtype: DType) -> Bound:
    """Return ``launch(stream, z, weight, bias, x, fault)``. `source` is the weight's dtype."""
    items = sizes.images * sizes.pixels * padded(sizes.channels) // 8
    kernel = _LOAD_LATENTS[c_name(given), c_name(source), c_name(dtype)]
    return kernel.bind(device, device.limits.blocks(items, THREADS), THREADS, *sizes)


@cached_plan
def _plan_store(device: Device, sizes: _Sizes, dtype: DType, given: DType) -> Bound:
    """Return ``launch(stream, x, planes, fault)``."""
    blocks = device.limits.blocks(sizes.images * sizes.pixels, THREADS, per_multiprocessor=64)
    return _STORE_IMAGE[c_name(dtype), c_name(given)].bind(device, blocks, THREADS, *sizes)
