"""Puts a sparse convolution's weight in the order that its kernel reads.

In inference, the same launch turns a BatchNorm into a scale and a shift. Both are made anew on
each call, so no change to a layer can be missed.
"""

import math
from collections.abc import Sequence
from enum import IntEnum, auto
from typing import Any, NamedTuple

from ..._layers.elements import PACKED, THREADS, count_k_chunks, promoted
from ..._layers.panels import Panels
from ..._layers.weights import Filters, Packer
from ..._runtime import (
    FLOAT_DTYPES,
    INT32,
    Array,
    Bound,
    Call,
    Device,
    DType,
    Kernel,
    Parts,
    Shape,
    cached_plan,
    ceil_div,
    round_up,
)
from ..._runtime.signature import c_name
from .._maps.geometry import check_window
from .tiling import choose_width, is_direct

#: The types of a weight, of a BatchNorm's arrays, and of the scales and shifts.
_TYPES = [
    (c_name(dtype), c_name(statistics), c_name(promoted(dtype)))
    for dtype in FLOAT_DTYPES
    for statistics in dict.fromkeys((dtype, promoted(dtype)))
]
_PACK_STEPS = Kernel("sparse/conv/pack_steps.cu", "pack_steps", _TYPES[1:])
_PACK_DIRECT = Kernel("sparse/conv/pack_direct.cu", "pack_direct", _TYPES)

LAYOUTS = ("ODHWI", "OIDHW", "DHWIO", "WHDIO", "OHWI", "OIHW")
#: Kernels count the bytes of a row in 32 bits.
_MAX_CHANNELS = 2**28
NO_NORM = (None,) * 4


class _WeightLayout(NamedTuple):
    origin: int
    group_stride: int
    filter_stride: int
    channel_stride: int
    depth_stride: int
    height_stride: int
    width_stride: int
    groups: int
    filters: int
    channels: int
    taps: int
    height: int
    width: int
    panel_filters: int


class Use(IntEnum):
    """A convolution's weight as it is, or as that of the one that gives its input's gradient."""

    PLAIN = auto()
    #: With filters and channels exchanged, for the reversed map.
    TRANSPOSED = auto()
    #: With the taps from last to first too, for a map that is then its own reverse.
    MIRRORED = auto()


class Norm(NamedTuple):
    """A BatchNorm's arrays. They have one dtype, and `weight` and `bias` may be None."""

    mean: Any
    variance: Any
    weight: Any
    bias: Any
    epsilon: float


class Operands(NamedTuple):
    """What a convolution's kernel takes besides the map and the features."""

    packed: Array
    bias: Array | None = None
    #: See common/activation.cuh.
    affine: Array | None = None
    relu: int = 0
    #: The scheduler's counter, if one has been cleared.
    taken: Array | None = None


class Preparer(NamedTuple):
    filters: Filters
    #: The counter, the scales and shifts, and the packed weight.
    parts: Parts
    launch: Bound

    def run(
        self,
        call: Call,
        weight: Array,
        bias: Array | None = None,
        norm: Sequence[Array | None] = NO_NORM,
        relu: bool = False,
    ) -> Operands:
        taken, room, packed = call.parts(self.parts)
        affine = None if norm is NO_NORM else room
        self.launch(call.stream, weight, *norm, taken, affine, packed)
        return Operands(packed, bias, affine, int(relu), taken)


def plan_packing(device: Device, shape: Shape, dtype: DType, groups: int, layout: str) -> Packer:
    """Plan the packing alone, of a weight that is to be kept."""
    filters, parts, launch = plan_preparing(device, shape, dtype, groups, layout)
    _, packed_shape, packed_dtype = parts.places[-1]

    def pack(stream: int, weight: Array, packed: Array) -> None:
        launch(stream, weight, *NO_NORM, None, None, packed)

    return Packer(filters, packed_shape, packed_dtype, pack)


@cached_plan
def plan_preparing(
    device: Device,
    shape: Shape,
    dtype: DType,
    groups: int,
    layout: str,
    use: Use = Use.PLAIN,
    norm_dtype: DType | None = None,
    epsilon: float = 0,
) -> Preparer:
    if len(shape) != len(layout):
        raise ValueError(f"weight must have the axes ({', '.join(layout)}), got shape {shape}.")
    name = f"The kernel of weight in layout {layout}"
    if "D" not in layout:
        shape, layout = (1, *shape), "D" + layout
    sizes = dict(zip(layout, shape, strict=True))
    window = check_window([sizes[axis] for axis in "DHW"], name)
    outputs, channels = sizes["O"], sizes["I"]
    if max(outputs, groups * channels) > _MAX_CHANNELS:
        raise ValueError(f"weight must have at most {_MAX_CHANNELS:,} channels, got shape {shape}.")
    if outputs % groups:
        raise ValueError(f"groups={groups} must divide the weight's {outputs} output channels.")

    count = outputs // groups
    strides = [math.prod(shape[layout.index(axis) + 1 :]) for axis in "OIDHW"]
    origin, group_stride = 0, count * strides[0]
    if use is not Use.PLAIN:
        count, channels, strides[0], strides[1] = channels, count, strides[1], strides[0]
    if use is Use.MIRRORED:
        origin = sum((size - 1) * stride for size, stride in zip(window, strides[2:], strict=True))
        strides[2:] = [-stride for stride in strides[2:]]
    direct = is_direct(channels, count, dtype)
    width = choose_width(count, direct, dtype, device.limits)
    described = _WeightLayout._make(
        (origin, group_stride, *strides, groups, count, channels, window.taps, *window[1:], width)
    )
    if direct:
        size = groups * round_up(count, width) * window.taps * channels
        blocks = device.limits.blocks(size, THREADS)
    else:
        number = groups * ceil_div(count, width) * window.taps
        panels = Panels(number, width, 1, count_k_chunks(channels, dtype), dtype.itemsize)
        size, blocks = panels.size, panels.blocks(device.limits)
    types = map(c_name, (dtype, dtype if norm_dtype is None else norm_dtype, promoted(dtype)))
    kernel = (_PACK_DIRECT if direct else _PACK_STEPS)[*types]
    return Preparer(
        Filters(dtype, groups, count, channels, tuple(window), direct, width),
        Parts.of(
            ((1,), INT32), ((outputs, 2), promoted(dtype)), ((size,), dtype if direct else PACKED)
        ),
        kernel.bind(device, max(blocks, 1), THREADS, described, epsilon),
    )
