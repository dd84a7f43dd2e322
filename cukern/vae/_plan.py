"""Lays a decoder's steps out in memory for one size of latents, and runs them."""

import functools
import itertools
from functools import partial
from itertools import product

from .._layers.units import MAX_TRUNCATED_TERMS, REALS, THREADS, TILE_REALS
from .._runtime import FLOAT32, Array, Bound, Call, Device, DType, Kernel, ceil_div, in_parallel
from .._runtime.signature import c_name
from ..functional._attend import Run, plan_attention
from ._architecture import Architecture
from ._convolve import Batch, bind_conv, bind_fit, lay_out_moments, padded
from ._network import Conv, Step, assign_buffers, trace
from ._weights import Weights

_ENTER = Kernel("vae/enter.cu", "enter", product(REALS, REALS, TILE_REALS))
_LEAVE = Kernel("vae/leave.cu", "leave", product(TILE_REALS, REALS))


class Plan:
    def __init__(self, device: Device, architecture: Architecture, batch: Batch) -> None:
        self._device, self._architecture, self._batch = device, architecture, batch
        self._steps, groups = trace(architecture), architecture.groups
        self._convs = [step for step in self._steps if isinstance(step, Conv)]
        #: Each step that a GroupNorm follows, and the norm's name.
        self._norms = {step.inputs[0]: step.norm for step in self._convs if step.norm}

        buffers = assign_buffers(self._steps)
        sizes = [0] * (max(buffers.values()) + 1)
        for step, buffer in buffers.items():
            sizes[buffer] = max(sizes[buffer], ceil_div(self._size(step), 64) * 64)
        *starts, self._arena_size = itertools.accumulate(sizes, initial=0)
        self._starts = {step: starts[buffer] for step, buffer in buffers.items()}
        layouts = (
            lay_out_moments(step, batch, groups) for step in self._convs if step in self._norms
        )
        self._moments_size = 2 * batch.images * max(each.bundles * each.parts for each in layouts)

        jobs = [partial(self._bind, step) for step in self._steps[1:]]
        self._launches = dict(zip(self._steps[1:], in_parallel(device, jobs), strict=True))
        # These depend on the dtypes of the caller's arrays.
        self._fit = functools.cache(partial(bind_fit, device, batch, groups))
        self._enter = functools.cache(self._bind_enter)
        self._leave = functools.cache(self._bind_leave)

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
        enter = self._enter(z.dtype, FLOAT32 if weight is None else weight.dtype)
        enter(stream, z, weight, bias, image(self._steps[0]), faults)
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
                self._fit(step, weight.dtype)(stream, moments, weight, bias, norm)
        self._leave(result.dtype)(stream, image(self._steps[-1]), result, faults[1:])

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

    def _bind_enter(self, given: DType, source: DType) -> Bound:
        device, latents = self._device, self._steps[0]
        kernel = _ENTER[c_name(given), c_name(source), c_name(self._batch.dtype)]
        sizes = self._batch.images, self._pixels(latents), latents.channels
        return kernel.bind(
            device, device.limits.blocks(self._size(latents) // 8, THREADS), THREADS, *sizes
        )

    def _bind_leave(self, given: DType) -> Bound:
        device, last, count = self._device, self._steps[-1], self._batch.images
        blocks = device.limits.blocks(count * self._pixels(last), THREADS, per_multiprocessor=64)
        kernel = _LEAVE[c_name(self._batch.dtype), c_name(given)]
        return kernel.bind(device, blocks, THREADS, count, self._pixels(last), last.channels)


plan_for = functools.lru_cache(maxsize=64)(Plan)
