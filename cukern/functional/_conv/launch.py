"""Sizes the launch of a convolution."""

from collections.abc import Callable
from dataclasses import astuple, replace
from itertools import product

from ..._layers.elements import HALVES, ITEMSIZES, REALS, TILE_REALS
from ..._layers.split_k import plan_reduction
from ..._layers.weights import Filters
from ..._runtime import FLOAT32, Array, Call, Device, Kernel, Shape, cached_plan, ceil_div
from ..._runtime.signature import c_name
from .._checks import Images, check_images
from .geometry import Convolution, ConvOptions, lay_out
from .tiling import DIRECT_WIDTHS, TAP_ROW_TILES, TILES, ConvTile, choose_tile, schedule

_AXES = 2, 3
_CONV = Kernel(
    "functional/conv/conv.cu",
    "conv",
    [
        (real, *astuple(tile))
        for real, flat in (*product(TILE_REALS, TILES), *product(HALVES, TAP_ROW_TILES))
        for axes in _AXES
        if (tile := replace(flat, axes=axes)).suits(ITEMSIZES[real])
    ],
    hot=True,
    shared=lambda limits, real, *tile: ConvTile(*tile).shared_bytes(ITEMSIZES[real], limits),
)
_DIRECT = Kernel(
    "functional/conv/conv_direct.cu", "conv_direct", product(REALS, DIRECT_WIDTHS, _AXES)
)

_TILE_THREADS = 3 * 128
_DIRECT_THREADS, _THREAD_ROWS = 128, 8

#: Takes the call, x, the packed weight, the bias and the result.
Convolve = Callable[[Call, Array, Array, Array | None, Array], None]


@cached_plan
def plan_conv(
    device: Device, shape: Shape, layout: str, weight: Filters, options: ConvOptions
) -> tuple[Shape, Convolve]:
    """Also return the result's shape."""
    x = check_images(shape, layout)
    if x.channels != weight.groups * weight.channels:
        raise ValueError(
            f"x has {x.channels} channels in layout {layout}, but weight needs"
            f" {weight.groups * weight.channels}: {weight.channels} for each of"
            f" groups={weight.groups}."
        )
    conv = lay_out(x, weight.taps, options, weight.groups, weight.filters)
    return conv.result.shape, _bind(device, conv, weight)


@cached_plan
def plan_linear(device: Device, rows: int, weight: Filters) -> Convolve:
    """A row is a pixel of a 1x1 convolution. The direct kernel wants them in one column."""
    count, height = (1, rows) if weight.direct and 0 < rows < 2**30 else (rows, 1)
    x = Images(count, weight.channels, height, 1, channels_last=True)
    return _bind(device, lay_out(x, (1, 1), ConvOptions(), 1, weight.filters), weight)


def _bind(device: Device, conv: Convolution, weight: Filters) -> Convolve:
    real, axes, limits = c_name(weight.dtype), len(weight.taps), device.limits
    if weight.direct:
        thread_tiles = (
            conv.frames * ceil_div(conv.height.outputs, _THREAD_ROWS) * conv.width.outputs
        )
        items = thread_tiles * conv.groups * ceil_div(conv.filters, weight.width)
        blocks = limits.blocks(items, _DIRECT_THREADS, per_multiprocessor=256)
        launch = _DIRECT[real, weight.width, axes].bind(device, blocks, _DIRECT_THREADS, conv)
        return lambda call, *arrays: launch(call.stream, *arrays)
    tile = choose_tile(conv, weight.width, weight.dtype, limits)
    plan = schedule(conv, tile, weight.dtype, limits)
    blocks = min(plan.tiles, limits.multiprocessors)
    launch = _CONV[real, *astuple(tile)].bind(device, blocks, _TILE_THREADS, conv, plan)
    if plan.serial_slices > 1:
        sums = blocks, 128 * tile.atoms_m, tile.width
        return lambda call, *arrays: launch(call.stream, *arrays, call.scratch(sums, FLOAT32))
    if plan.split_k == 1:
        return lambda call, *arrays: launch(call.stream, *arrays, None)

    size, width = conv.images * conv.output.image, conv.result.channels
    add = plan_reduction(device, weight.dtype, plan.split_k, size, width, conv.output.channel)

    def run(call: Call, x: Array, packed: Array, bias: Array | None, y: Array) -> None:
        partials = call.scratch((plan.split_k, size), FLOAT32)
        launch(call.stream, x, packed, None, None, partials)
        add(call.stream, partials, bias, None, 0, y, size // width)

    return run
