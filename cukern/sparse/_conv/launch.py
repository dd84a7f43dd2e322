"""Sizes the launches of a sparse convolution."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ..._layers.checks import MAX_AXIS
from ..._layers.elements import ITEMSIZES, THREADS, TILE_REALS, full_vector, promoted
from ..._layers.split_k import plan_reduction
from ..._layers.weights import Filters
from ..._runtime import (
    FLOAT32,
    FLOAT_DTYPES,
    INT32,
    Array,
    Call,
    Device,
    Kernel,
    cached_plan,
    ceil_div,
    power_of_two_above,
    round_up,
)
from ..._runtime.signature import c_name
from .._maps.tiled_map import MAP_TILE_ROWS, MapLayout, TiledMap
from .tiling import (
    DIRECT_WIDTHS,
    Choice,
    SparseTile,
    choose,
    compiled_tiles,
    is_depthwise,
    schedule,
)
from .weights import Operands

_GATHER = Kernel(
    "sparse/conv/gather_conv.cu",
    "gather_conv",
    [(real, *tile) for real in TILE_REALS for tile in compiled_tiles(ITEMSIZES[real])],
    hot=True,
    shared=lambda limits, real, *tile: SparseTile(*tile).shared_bytes(ITEMSIZES[real], limits),
)
_PAD = Kernel("sparse/conv/pad_channels.cu", "pad_channels", TILE_REALS)
_DIRECT = Kernel(
    "sparse/conv/direct_conv.cu",
    "direct_conv",
    [
        (c_name(dtype), c_name(promoted(dtype)), *tile)
        for dtype in FLOAT_DTYPES
        for tile in [*((width, "false") for width in DIRECT_WIDTHS), (full_vector(dtype), "true")]
    ],
)

_DIRECT_THREADS, _THREAD_ROWS = 128, 4

#: Takes the call, the map, the features, the other operands and the result.
Convolve = Callable[[Call, TiledMap, Array, Operands, Array], None]


class _Layer(NamedTuple):
    groups: int
    channels: int
    filters: int


def convolve(
    call: Call,
    tiled: TiledMap,
    x: Array,
    weight: Filters,
    operands: Operands,
    split_k: int | None = None,
) -> Array:
    y = call.empty((tiled.outputs, weight.groups * weight.filters), x.dtype)
    run = _plan(call.device, tiled.map_tiles, weight, split_k)
    run(call, tiled, tiled.inputs(call, x), operands, y)
    return y


@cached_plan
def _plan(device: Device, map_tiles: int, weight: Filters, split_k: int | None) -> Convolve:
    """Each scene has another size, so this only picks among launches that are bound already."""
    if weight.direct:
        return _plan_direct(device, power_of_two_above(map_tiles), weight)
    return _plan_tiled(device, choose(map_tiles, weight, split_k, device.limits), weight)


@cached_plan
def _plan_tiled(device: Device, choice: Choice, weight: Filters) -> Convolve:
    real, limits = c_name(weight.dtype), device.limits
    tile, split_k, serial_slices, _, takes_turns = choice
    # A row is gathered for many taps, so it pays to copy it first into whole vectors.
    channels = round_up(weight.channels, full_vector(weight.dtype))
    if is_padded := channels > weight.channels:
        sizes = weight.groups, weight.channels, channels
        pad = _PAD[real].bind(device, 8 * limits.multiprocessors, THREADS, *sizes)
    shape = _Layer(weight.groups, channels, weight.filters), schedule(choice, weight, limits)
    multiply = _GATHER[real, *tile].bind(device, limits.multiprocessors, tile.threads, *shape)
    width = weight.groups * weight.filters
    sums_shape = limits.multiprocessors, tile.rows, tile.width
    if split_k > 1:
        add = plan_reduction(device, weight.dtype, split_k, MAX_AXIS, width)

    def run(call: Call, tiled: TiledMap, x: Array, operands: Operands, y: Array) -> None:
        (packed, bias, affine, relu, taken), stream, count = operands, call.stream, tiled.outputs
        if is_padded:
            padded = call.scratch((len(x), weight.groups * channels), x.dtype)
            pad(stream, x, padded, len(x))
            x = padded
        taken = (call.zeros((1,), INT32) if taken is None else taken) if takes_turns else None
        if split_k == 1:
            sums = call.scratch(sums_shape, FLOAT32) if serial_slices > 1 else None
            multiply(stream, x, packed, bias, affine, relu, *tiled.tables, taken, y, sums, count)
        else:
            partials = call.scratch((split_k, count, width), FLOAT32)
            multiply(stream, x, packed, None, None, 0, *tiled.tables, taken, None, partials, count)
            add(stream, partials, bias, affine, relu, y, count)

    return run


@cached_plan
def _plan_direct(device: Device, map_tiles: int, weight: Filters) -> Convolve:
    reals = c_name(weight.dtype), c_name(promoted(weight.dtype))
    if is_depthwise(weight):
        length = full_vector(weight.dtype)
        kernel, bundles = _DIRECT[*reals, length, "true"], weight.groups // length
    else:
        kernel = _DIRECT[*reals, weight.width, "false"]
        bundles = weight.groups * ceil_div(weight.filters, weight.width)
    items = map_tiles * MAP_TILE_ROWS // _THREAD_ROWS * bundles
    blocks = device.limits.blocks(items, _DIRECT_THREADS, per_multiprocessor=2**12)
    layer = _Layer(weight.groups, weight.channels, weight.filters)
    launch = kernel.bind(device, blocks, _DIRECT_THREADS, layer, MapLayout(math.prod(weight.taps)))
    return lambda call, tiled, x, operands, y: launch(
        call.stream, x, *operands[:4], *tiled.tables, y, tiled.outputs
    )
