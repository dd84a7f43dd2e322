"""Sizes the launches that move values: from and to a caller's planes, and around a level."""

import math
from itertools import product
from typing import NamedTuple

from ..._layers.checks import check_axes
from ..._layers.elements import REALS, THREADS, TILE_REALS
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
)
from ..._runtime.signature import c_name
from .._architecture import Output
from .._network import Conv, Shortcut
from .batch import Batch, padded

_LOAD = Kernel("vae/load_planes.cu", "load_planes", product(REALS, REALS, TILE_REALS))
_STORE = Kernel("vae/store_planes.cu", "store_planes", product(TILE_REALS, REALS))
_SHORTCUT = Kernel("vae/shortcut.cu", "shortcut", TILE_REALS)

_BLOCKS_A_MULTIPROCESSOR = 64


class Planes(NamedTuple):
    images: int
    height: int
    width: int
    channels: int
    patch: int = 1

    @property
    def pixels(self) -> int:
        return self.images * self.height * self.width


class _Shortcut(NamedTuple):
    images: int
    height: int
    width: int
    channels: int
    filters: int
    frames: int
    side: int
    share: int
    grows: bool


@cached_plan
def plan_load(
    device: Device,
    planes: Planes,
    given: DType,
    source: DType,
    dtype: DType,
    channels_last: bool = False,
) -> Bound:
    """Return ``launch(stream, x, weight, bias, y, fault, frame, frames)``.

    `given` is the dtype of x, and `source` that of the weight.
    """
    blocks = _blocks(device, planes.pixels * padded(planes.channels) // 8)
    kernel = _LOAD[c_name(given), c_name(source), c_name(dtype)]
    return kernel.bind(device, blocks, THREADS, planes, channels_last)


@cached_plan
def plan_store(device: Device, planes: Planes, output: Output, dtype: DType, given: DType) -> Bound:
    """Return ``launch(stream, x, y, fault, frame, frames)``, for some of the planes' channels."""
    blocks = _blocks(device, planes.pixels * ceil_div(output.channels, 8))
    stored, pitch = planes._replace(channels=output.channels), padded(planes.channels)
    return _STORE[c_name(dtype), c_name(given)].bind(
        device, blocks, THREADS, stored, pitch, output.first, output.least, output.most
    )


def bind_shortcut(device: Device, step: Shortcut | Conv, batch: Batch) -> Bound:
    """Return ``launch(stream, x, earlier, addend, y, dt)``. A `Conv` gets a copy."""
    source, frames, share = step.inputs[0], 1, 1
    if isinstance(step, Shortcut):
        frames, share = 1 + (step.period != source.period), int(step.share)
    described = _Shortcut(
        batch.images,
        *batch.plane(step),
        source.channels,
        step.channels,
        frames,
        1 + (step.doublings != source.doublings),
        share,
        step.doublings > source.doublings,
    )
    blocks = _blocks(device, 32 * batch.pixels(step))
    return _SHORTCUT[c_name(batch.dtype)].bind(device, blocks, THREADS, described)


def convolve_latents(call: Call, z: Array, weight: Array, bias: Array) -> Array:
    """Return `quant_conv` or `post_quant_conv` on its own, with the bits that it has in a plan."""
    images, channels, *sides = z.shape
    planes = Planes(images, 1, math.prod(sides), channels)
    check_axes(planes, "z")
    x = call.scratch((planes.pixels, padded(channels)), z.dtype)
    result, unread = call.empty(z.shape, z.dtype), call.scratch((1,), INT32)
    load = plan_load(call.device, planes, z.dtype, weight.dtype, z.dtype)
    store = plan_store(call.device, planes, Output(0, channels), z.dtype, z.dtype)
    load(call.stream, z, weight, bias, x, unread, 0, 1)
    store(call.stream, x, result, unread, 0, 1)
    return result


def load_gain(call: Call, gamma: Array, gain: Array) -> None:
    """Convert an RMSNorm's weight to float32, and pad it with zeros, as if it were one pixel."""
    load = plan_load(call.device, Planes(1, 1, 1, gamma.size), gamma.dtype, FLOAT32, FLOAT32)
    load(call.stream, gamma, None, None, gain, call.scratch((1,), INT32), 0, 1)


def _blocks(device: Device, threads: int) -> int:
    return device.limits.blocks(threads, THREADS, per_multiprocessor=_BLOCKS_A_MULTIPROCESSOR)
