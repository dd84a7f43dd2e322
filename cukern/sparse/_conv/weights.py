"""Puts a sparse convolution's weight in the order that its kernel reads."""

import math
from enum import Enum, auto
from typing import NamedTuple

from ..._layers.elements import PACKED, REALS, THREADS, TILE_REALS
from ..._layers.weights import Filters, Packer
from ..._runtime import Device, DType, Kernel, Shape, cached_plan, ceil_div, round_up
from ..._runtime.signature import c_name
from .._maps.geometry import check_window
from .tiling import ATOM_K, choose_width, is_direct

_PACK_STEPS = Kernel("sparse/conv/pack_steps.cu", "pack_steps", TILE_REALS)
_PACK_DIRECT = Kernel("sparse/conv/pack_direct.cu", "pack_direct", REALS)

LAYOUTS = ("ODHWI", "OIDHW", "DHWIO", "WHDIO", "OHWI", "OIHW")
#: Kernels count the bytes of a row in 32 bits.
_MAX_CHANNELS = 2**28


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


class Use(Enum):
    """A convolution's weight as it is, or as that of the one that gives its input's gradient."""

    PLAIN = auto()
    #: With filters and channels exchanged, for the reversed map.
    TRANSPOSED = auto()
    #: With the taps from last to first too, for a map that is then its own reverse.
    MIRRORED = auto()


@cached_plan
def plan_packing(
    device: Device, shape: Shape, dtype: DType, groups: int, layout: str, use: Use = Use.PLAIN
) -> Packer:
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
    width = choose_width(count, direct, device.limits)
    described = _WeightLayout._make(
        (origin, group_stride, *strides, groups, count, channels, window.taps, *window[1:], width)
    )
    k_items = channels if direct else ceil_div(channels, ATOM_K)
    items = groups * round_up(count, width) * window.taps * k_items
    kernel = (_PACK_DIRECT if direct else _PACK_STEPS)[c_name(dtype)]
    launch = kernel.bind(device, device.limits.blocks(items, THREADS), THREADS, described)
    filters = Filters(dtype, groups, count, channels, tuple(window), direct, width)
    if direct:
        return Packer(filters, (items,), dtype, launch)
    return Packer(filters, (items * ATOM_K * dtype.itemsize // PACKED.itemsize,), PACKED, launch)
