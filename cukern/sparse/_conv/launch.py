"""Sizes the launches of a sparse convolution."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ..._layers.elements import THREADS, TILE_REALS, full_vector, promoted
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
    round_up,
)
from ..._runtime.signature import c_name
from .._maps.tiled_map import MAP_TILE_ROWS, MapLayout, TiledMap
from .epilogue import Epilogue
from .tiling import DIRECT_WIDTHS, TILES, SparseTile, is_depthwise, schedule

_GATHER = Kernel(
    "sparse/conv/gather_conv.cu",
    "gather_conv",
    [(real, *tile) for real in TILE_REALS for tile in TILES],
    hot=True,
    shared=lambda limits, real, *tile: SparseTile(*tile).shared_bytes(limits),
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

#: Takes the call, the map, the features, the packed weight, the epilogue and the result.
Convolve = Callable[[Call, TiledMap, Array, Array, Epilogue, Array], None]


class _Layer(NamedTuple):
    padded_outputs: int
    groups: int
    channels: int
    filters: int


def convolve(
    call: Call,
    tiled: TiledMap,
    x: Array,
    weight: Filters,
    packed: Array,
    epilogue: Epilogue,
    split_k: int | None = None,
) -> Array:
    y = call.empty((tiled.outputs, weight.groups * weight.filters), x.dtype)
    run = plan_conv(call.device, tiled.map_tiles, weight, split_k)
    run(call, tiled, tiled.inputs(call, x), packed, epilogue, y)
    return y


@cached_plan
def plan_conv(device: Device, map_tiles: int, weight: Filters, split_k: int | None) -> Convolve:
    layer = _Layer(map_tiles * MAP_TILE_ROWS, weight.groups, weight.channels, weight.filters)
    if weight.direct:
        return _plan_direct(device, layer, weight)
    real, limits = c_name(weight.dtype), device.limits
    tile, plan = schedule(map_tiles, math.prod(weight.taps), weight, split_k, limits)
    blocks = min(plan.tasks, limits.multiprocessors)
    # A row is gathered for many taps, so it pays to copy it first into whole vectors.
    layer = layer._replace(channels=round_up(weight.channels, full_vector(weight.dtype)))
    if is_padded := layer.channels > weight.channels:
        sizes = weight.groups, weight.channels, layer.channels
        pad = _PAD[real].bind(device, 8 * limits.multiprocessors, THREADS, *sizes)
    multiply = _GATHER[real, *tile].bind(device, blocks, tile.threads, layer, plan)
    width = weight.groups * weight.filters
    if plan.split_k > 1:
        add = plan_reduction(
            device, weight.dtype, plan.split_k, layer.padded_outputs * width, width
        )

    def run(
        call: Call, tiled: TiledMap, x: Array, packed: Array, epilogue: Epilogue, y: Array
    ) -> None:
        if is_padded:
            padded = call.scratch((len(x), weight.groups * layer.channels), x.dtype)
            pad(call.stream, x, padded, len(x))
            x = padded
        taken = call.zeros((1,), INT32) if plan.tasks > blocks else None
        tables = *tiled.tables, taken
        if plan.split_k == 1:
            multiply(call.stream, x, packed, *epilogue, *tables, y, None)
        else:
            partials = call.scratch((plan.split_k, layer.padded_outputs, width), FLOAT32)
            multiply(call.stream, x, packed, *Epilogue(), *tables, None, partials)
            add(call.stream, partials, *epilogue, y, tiled.outputs)

    return run


def _plan_direct(device: Device, layer: _Layer, weight: Filters) -> Convolve:
    reals = c_name(weight.dtype), c_name(promoted(weight.dtype))
    if is_depthwise(weight):
        length = full_vector(weight.dtype)
        kernel, bundles = _DIRECT[*reals, length, "true"], weight.groups // length
    else:
        kernel = _DIRECT[*reals, weight.width, "false"]
        bundles = weight.groups * ceil_div(weight.filters, weight.width)
    items = layer.padded_outputs // _THREAD_ROWS * bundles
    blocks = device.limits.blocks(items, _DIRECT_THREADS, per_multiprocessor=2**12)
    launch = kernel.bind(device, blocks, _DIRECT_THREADS, layer, MapLayout(math.prod(weight.taps)))
    return lambda call, tiled, x, packed, epilogue, y: launch(
        call.stream, x, packed, *epilogue, *tiled.tables, y
    )
