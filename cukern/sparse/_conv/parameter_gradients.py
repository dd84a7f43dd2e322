"""Sizes the launches that sum over all voxels: the gradients of a weight and of a bias."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ..._layers.elements import (
    HALVES,
    ITEMSIZES,
    MAX_TRUNCATED_TERMS,
    PACKED,
    THREADS,
    VECTORS,
    count_k_chunks,
    promoted,
    vector_within,
)
from ..._layers.panels import Panels
from ..._runtime import (
    FLOAT32,
    FLOAT_DTYPES,
    Array,
    Bound,
    Call,
    Device,
    DType,
    Kernel,
    Limits,
    Shape,
    cached_plan,
    ceil_div,
    power_of_two_above,
    round_up,
)
from ..._runtime.signature import c_name
from .._maps.tiled_map import MAP_TILE_ROWS, TiledMap
from .tiling import is_direct

_LINE, _CONSUMERS, _TILE_THREADS = 64, 2, 512
_MOST_FEATURE_STAGES, _MOST_GRADIENT_STAGES = 9, 6
#: Barriers, alignment, and room after the last operand, as a convolution's tile leaves.
_BARRIER_BYTES, _SPARE_BYTES = 1024, 3072
#: Taps differ in their work, so a multiprocessor should get several blocks, if none is too short.
_WAVES, _LEAST_SLICE_MAP_TILES = 8, 4
_BIAS_SLICE_ROWS = 512


class GradientTile(NamedTuple):
    """The template arguments of sparse/conv/weight_gradient.cu, and the memory they take."""

    width: int
    lines: int

    @classmethod
    def choose(cls, filters: int, itemsize: int, limits: Limits) -> "GradientTile":
        """A float32 product needs more registers, so its tiles have half the lines.

        Its gradients are packed with the tile's padding, so it has a narrow tile too.
        """
        least = 32 if itemsize == 4 else 64
        width = min(max(power_of_two_above(filters), least), 128 if limits.has_setmaxnreg else 64)
        return cls(width, (512 if limits.has_setmaxnreg else 256) // (width * itemsize))

    def stages(self, itemsize: int, limits: Limits) -> tuple[int, int]:
        """Return the stages of each consumer's features, and of the gradients that they share."""
        room, block = limits.shared_bytes - _BARRIER_BYTES - _SPARE_BYTES, _LINE**2 * itemsize
        features = min(max(room // block // 3, 1), _MOST_FEATURE_STAGES)
        gradients = (room - _CONSUMERS * features * block) // self.gradient_bytes(itemsize)
        return features, min(gradients, _MOST_GRADIENT_STAGES)

    def gradient_bytes(self, itemsize: int) -> int:
        """Return the size of a stage, which is that of a packed panel of 64 outputs."""
        return Panels(1, self.width, 1, 2 * itemsize, itemsize).panel_bytes


def _shared_bytes(limits: Limits, real: str, width: int, lines: int) -> int | None:
    tile, itemsize = GradientTile(width, lines), ITEMSIZES[real]
    if tile != GradientTile.choose(width, itemsize, limits):
        return None
    features, gradients = tile.stages(itemsize, limits)
    gathered = _CONSUMERS * features * _LINE**2 * itemsize
    return gathered + gradients * tile.gradient_bytes(itemsize) + _SPARE_BYTES


def _wide(real: str) -> str:
    return "double" if real == "double" else "float"


_WITH_WIDE = [(real, _wide(real)) for real in map(c_name, FLOAT_DTYPES)]
_TILED = Kernel(
    "sparse/conv/weight_gradient.cu",
    "weight_gradient",
    [
        *(("float", *tile) for tile in ((32, 2), (32, 4), (64, 1), (64, 2), (128, 1))),
        *((real, *tile) for real in HALVES for tile in ((64, 2), (64, 4), (128, 2))),
    ],
    hot=True,
    shared=_shared_bytes,
)
_PACK = Kernel("sparse/conv/pack_gradients.cu", "pack_gradients")
_DIRECT = Kernel("sparse/conv/direct_gradient.cu", "direct_gradient", _WITH_WIDE)
_BIAS = Kernel(
    "sparse/conv/bias_gradient.cu",
    "bias_gradient",
    [(real, _wide(real), length) for real, length in VECTORS],
)
_REDUCE = Kernel("linalg/split_k.cu", "reduce_gradient", _WITH_WIDE)


class _Gradient(NamedTuple):
    taps: int
    groups: int
    channels: int
    filters: int
    pitch: int
    split_k: int = 0


class _Schedule(NamedTuple):
    tiles: int
    segment_map_tiles: int
    feature_stages: int
    gradient_stages: int


#: Takes the call, the map and the output's gradient. Returns what the kernel reads in its place.
_Pack = Callable[[Call, TiledMap, Array], Array]


def weight_gradient(
    call: Call, tiled: TiledMap, x: Array, dy: Array, shape: Shape, groups: int, dtype: DType
) -> Array:
    """Return it in the layout ODHWI, which has this shape."""
    planned = _round_down(tiled.map_tiles)
    launch, layout, pack = _plan_weight(call.device, planned, shape, groups, x.dtype)
    x = tiled.inputs(call, x)
    if pack:
        dy = pack(call, tiled, dy)
    return _reduce(
        call,
        lambda partials: launch(call.stream, x, dy, *tiled.tables, partials, tiled.map_tiles),
        layout.split_k,
        shape,
        layout.pitch,
        dtype,
    )


def bias_gradient(call: Call, dy: Array, dtype: DType) -> Array:
    rows, filters = dy.shape
    count = call.device.limits.blocks(_round_down(rows), _BIAS_SLICE_ROWS, per_multiprocessor=4)
    launch = _plan_bias(call.device, count, filters, dy.dtype)
    return _reduce(
        call,
        lambda partials: launch(call.stream, dy, partials, rows),
        count,
        (filters,),
        filters,
        dtype,
    )


def _round_down(count: int) -> int:
    """Keep three bits of a size, so that scenes of about one size share their plans."""
    dropped = max(count.bit_length() - 3, 0)
    return count >> dropped << dropped


def _reduce(
    call: Call, fill: Callable[[Array], None], count: int, shape: Shape, pitch: int, dtype: DType
) -> Array:
    """Have `fill` write `count` slices, whose last axis is padded to `pitch`. Return their sum."""
    result = call.empty(shape, dtype)
    partials = call.scratch((count, *shape[:-1], pitch), promoted(dtype))
    fill(partials)
    _plan_sum(call.device, count, shape, pitch, dtype)(call.stream, partials, result)
    return result


@cached_plan
def _plan_weight(
    device: Device, map_tiles: int, shape: Shape, groups: int, dtype: DType
) -> tuple[Bound, _Gradient, _Pack | None]:
    limits, real = device.limits, c_name(dtype)
    taps, channels, filters = math.prod(shape[1:4]), shape[4], shape[0] // groups
    layout = _Gradient(taps, groups, channels, filters, channels)
    if is_direct(channels, filters, dtype):
        split_k = min(ceil_div(2**12 * limits.multiprocessors, math.prod(shape)), map_tiles)
        blocks = ceil_div(split_k * math.prod(shape), THREADS)
        layout = layout._replace(split_k=split_k)
        return _DIRECT[real, _wide(real)].bind(device, blocks, THREADS, layout), layout, None

    tile, pitch = GradientTile.choose(filters, dtype.itemsize, limits), round_up(channels, 8)
    tiles = ceil_div(taps * pitch, _CONSUMERS * tile.lines * _LINE)
    blocks = tiles * groups * ceil_div(filters, tile.width)
    split_k = min(
        ceil_div(_WAVES * limits.multiprocessors, blocks),
        ceil_div(map_tiles, _LEAST_SLICE_MAP_TILES),
    )
    segment = MAX_TRUNCATED_TERMS // MAP_TILE_ROWS
    schedule = _Schedule(tiles, segment, *tile.stages(dtype.itemsize, limits))
    layout = layout._replace(pitch=pitch, split_k=split_k)
    launch = _TILED[real, *tile].bind(device, blocks * split_k, _TILE_THREADS, layout, schedule)
    pack = _plan_packing(device, map_tiles, layout, tile.width) if dtype == FLOAT32 else None
    return launch, layout, pack


def _plan_packing(device: Device, map_tiles: int, layout: _Gradient, width: int) -> _Pack:
    number = MAP_TILE_ROWS // _LINE * layout.groups * ceil_div(layout.filters, width)
    of_tile = Panels(number, width, 1, count_k_chunks(_LINE, FLOAT32), FLOAT32.itemsize)
    blocks = of_tile._replace(number=number * map_tiles).blocks(device.limits)
    launch = _PACK[()].bind(device, blocks, THREADS, layout, width)
    size = of_tile.size * PACKED.itemsize // FLOAT32.itemsize

    def pack(call: Call, tiled: TiledMap, dy: Array) -> Array:
        packed = call.scratch((tiled.map_tiles, size), FLOAT32)
        launch(call.stream, dy, tiled.tables[0], packed, tiled.map_tiles)
        return packed

    return pack


@cached_plan
def _plan_bias(device: Device, split_k: int, filters: int, dtype: DType) -> Bound:
    real, length = c_name(dtype), vector_within(filters, dtype)
    across = min(power_of_two_above(filters // length), 32)
    blocks = split_k * ceil_div(filters, across * length)
    return _BIAS[real, _wide(real), length].bind(device, blocks, THREADS, filters, across)


@cached_plan
def _plan_sum(device: Device, split_k: int, shape: Shape, pitch: int, dtype: DType) -> Bound:
    real = c_name(dtype)
    blocks = device.limits.blocks(math.prod(shape), THREADS, per_multiprocessor=64)
    sizes = math.prod(shape[:-1]), shape[-1], pitch, split_k
    return _REDUCE[real, _wide(real)].bind(device, blocks, THREADS, *sizes)
