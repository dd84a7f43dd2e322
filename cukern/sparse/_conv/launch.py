"""Sizes the launches of a sparse convolution."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ..._layers.elements import REALS, THREADS, TILE_REALS, full_vector
from ..._layers.split_k import plan_adding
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
from .._maps.tiled_map import BAND_ROWS, BandLayout, Bands
from .tiling import DIRECT_WIDTHS, TILES, is_depthwise, schedule

_GATHER = Kernel(
    "sparse/conv/gather_conv.cu",
    "gather_conv",
    [(real, *tile) for real in TILE_REALS for tile in TILES],
)
_PAD = Kernel("sparse/conv/pad_channels.cu", "pad_channels", TILE_REALS)
_DIRECT = Kernel(
    "sparse/conv/direct_conv.cu",
    "direct_conv",
    [(real, width, "false") for real in REALS for width in DIRECT_WIDTHS]
    + [(c_name(dtype), full_vector(dtype), "true") for dtype in FLOAT_DTYPES],
)

_DIRECT_THREADS, _STRIP = 128, 4

#: Takes the call, the map, the features, the packed weight, the bias and the result.
Convolve = Callable[[Call, Bands, Array, Array, Array | None, Array], None]


class _Layer(NamedTuple):
    places: int
    groups: int
    channels: int
    filters: int


def convolve(
    call: Call,
    bands: Bands,
    x: Array,
    weight: Filters,
    packed: Array,
    bias: Array | None,
    split_k: int | None = None,
) -> Array:
    y = call.empty((bands.outputs, weight.groups * weight.filters), x.dtype)
    plan_conv(call.device, len(bands.turns), weight, split_k)(call, bands, x, packed, bias, y)
    return y


@cached_plan
def plan_conv(device: Device, bands: int, weight: Filters, split_k: int | None) -> Convolve:
    layer = _Layer(bands * BAND_ROWS, weight.groups, weight.channels, weight.filters)
    if weight.direct:
        return _plan_direct(device, layer, weight)
    real, limits = c_name(weight.dtype), device.limits
    tile, work = schedule(bands, math.prod(weight.taps), weight, split_k, limits)
    blocks = min(work.tasks, limits.multiprocessors)
    # A row is gathered for many taps, so it pays to copy it first into whole vectors.
    layer = layer._replace(channels=round_up(weight.channels, full_vector(weight.dtype)))
    if is_padded := layer.channels > weight.channels:
        sizes = weight.groups, weight.channels, layer.channels
        pad = _PAD[real].bind(device, 8 * limits.multiprocessors, THREADS, *sizes)
    multiply = _GATHER[real, *tile].bind(
        device, blocks, tile.threads, layer, work, shared=tile.shared_bytes(limits)
    )
    width = weight.groups * weight.filters
    if work.parts > 1:
        add = plan_adding(device, weight.dtype, work.parts, layer.places * width, width)

    def run(
        call: Call, bands: Bands, x: Array, packed: Array, bias: Array | None, y: Array
    ) -> None:
        if is_padded:
            padded = call.scratch((len(x), weight.groups * layer.channels), x.dtype)
            pad(call.stream, x, padded, len(x))
            x = padded
        taken = call.zeros((1,), INT32) if work.tasks > blocks else None
        tables = *bands.tables, taken
        if work.parts == 1:
            multiply(call.stream, x, packed, bias, *tables, y, None)
        else:
            partials = call.scratch((work.parts, layer.places, width), FLOAT32)
            multiply(call.stream, x, packed, None, *tables, None, partials)
            add(call.stream, partials, bias, y, bands.outputs)

    return run


def _plan_direct(device: Device, layer: _Layer, weight: Filters) -> Convolve:
    if is_depthwise(weight):
        length = full_vector(weight.dtype)
        kernel, bundles = _DIRECT[c_name(weight.dtype), length, "true"], weight.groups // length
    else:
        kernel = _DIRECT[c_name(weight.dtype), weight.width, "false"]
        bundles = weight.groups * ceil_div(weight.filters, weight.width)
    items = layer.places // _STRIP * bundles
    blocks = device.limits.blocks(items, _DIRECT_THREADS, per_multiprocessor=2**12)
    launch = kernel.bind(device, blocks, _DIRECT_THREADS, layer, BandLayout(math.prod(weight.taps)))
    return lambda call, bands, x, packed, bias, y: launch(
        call.stream, x, packed, bias, *bands.tables, y
    )
