"""Sizes the launches that sum over all voxels: the gradients of a weight and of a bias."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._layers.elements import (
    MAX_TRUNCATED_TERMS,
    SEGMENT_STEPS,
    THREADS,
    TILE_REALS,
    VECTORS,
    vector_within,
)
from ..._runtime import (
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
from .._maps.tiled_map import BAND_ROWS, Bands
from .tiling import STEP_CHANNELS, is_direct

_LINE, _CONSUMERS, _TILE_THREADS = 64, 2, 512
_MOST_OWN_SLOTS, _MOST_SHARED_SLOTS = 9, 6
#: Barriers, alignment, and room after the last operand, as a convolution's tile leaves.
_BARRIER_BYTES, _SPARE_BYTES = 1024, 3072
#: Taps differ in their work, so a multiprocessor should get several blocks, if none is too short.
_WAVES, _LEAST_PART_BANDS = 8, 4
_BIAS_PART_ROWS = 512


class GradientTile(NamedTuple):
    """The template arguments of sparse/conv/weight_gradient.cu, and the memory they take."""

    width: int
    lines: int

    @classmethod
    def choose(cls, filters: int, limits: Limits) -> "GradientTile":
        if not limits.has_setmaxnreg:
            return cls(64, 2)
        return cls(64, 4) if filters <= 64 else cls(128, 2)

    def slots(self, itemsize: int, limits: Limits) -> tuple[int, int]:
        """Return those of each multiplying warpgroup's own ring, and of the shared one."""
        blocks = (limits.shared_bytes - _BARRIER_BYTES - _SPARE_BYTES) // (_LINE**2 * itemsize)
        own = min(max(blocks // 3, 1), _MOST_OWN_SLOTS)
        return own, min((blocks - _CONSUMERS * own) // (self.width // _LINE), _MOST_SHARED_SLOTS)

    def shared_bytes(self, itemsize: int, limits: Limits) -> int:
        own, shared = self.slots(itemsize, limits)
        return (_CONSUMERS * own * _LINE + shared * self.width) * _LINE * itemsize + _SPARE_BYTES


def _wide(real: str) -> str:
    return "double" if real == "double" else "float"


_WITH_WIDE = [(real, _wide(real)) for real in map(c_name, FLOAT_DTYPES)]
_TILED = Kernel(
    "sparse/conv/weight_gradient.cu",
    "weight_gradient",
    [(real, *tile) for real in TILE_REALS for tile in ((64, 2), (64, 4), (128, 2))],
)
_DIRECT = Kernel("sparse/conv/direct_gradient.cu", "direct_gradient", _WITH_WIDE)
_BIAS = Kernel(
    "sparse/conv/bias_gradient.cu",
    "bias_gradient",
    [(real, _wide(real), length) for real, length in VECTORS],
)
_ADD = Kernel("sparse/conv/add_gradients.cu", "add_gradients", _WITH_WIDE)


class _Gradient(NamedTuple):
    taps: int
    groups: int
    channels: int
    filters: int
    pitch: int
    bands: int
    parts: int = 0


class _Schedule(NamedTuple):
    tiles: int
    segment_bands: int
    own_slots: int
    shared_slots: int


def weight_gradient(
    call: Call, bands: Bands, x: Array, dy: Array, shape: Shape, groups: int
) -> Array:
    """Return it in the layout ODHWI, which has this shape."""
    launch, layout = _plan_weight(call.device, len(bands.turns), shape, groups, x.dtype)
    return _sum_parts(
        call,
        lambda parts: launch(call.stream, x, dy, *bands.tables, parts),
        layout.parts,
        shape,
        layout.pitch,
        x.dtype,
    )


def bias_gradient(call: Call, dy: Array) -> Array:
    rows, filters = dy.shape
    count = call.device.limits.blocks(rows, _BIAS_PART_ROWS, per_multiprocessor=4)
    launch = _plan_bias(call.device, count, filters, dy.dtype)
    return _sum_parts(
        call,
        lambda parts: launch(call.stream, dy, parts, rows),
        count,
        (filters,),
        filters,
        dy.dtype,
    )


def _sum_parts(
    call: Call, fill: Callable[[Array], None], count: int, shape: Shape, pitch: int, dtype: DType
) -> Array:
    """Have `count` parts filled, whose last axis is padded to `pitch`, and return their sum."""
    result = call.empty(shape, dtype)
    parts = call.scratch(
        (count, *shape[:-1], pitch), np.dtype("f8" if dtype.itemsize == 8 else "f4")
    )
    fill(parts)
    _plan_sum(call.device, count, shape, pitch, dtype)(call.stream, parts, result)
    return result


@cached_plan
def _plan_weight(
    device: Device, bands: int, shape: Shape, groups: int, dtype: DType
) -> tuple[Bound, _Gradient]:
    limits, real = device.limits, c_name(dtype)
    taps, channels, filters = math.prod(shape[1:4]), shape[4], shape[0] // groups
    layout = _Gradient(taps, groups, channels, filters, channels, bands)
    if is_direct(channels, filters, dtype):
        parts = min(ceil_div(2**12 * limits.multiprocessors, math.prod(shape)), bands)
        blocks, layout = ceil_div(parts * math.prod(shape), THREADS), layout._replace(parts=parts)
        return _DIRECT[real, _wide(real)].bind(device, blocks, THREADS, layout), layout

    tile, pitch = GradientTile.choose(filters, limits), round_up(channels, 8)
    tiles = ceil_div(taps * pitch, _CONSUMERS * tile.lines * _LINE)
    blocks = tiles * groups * ceil_div(filters, tile.width)
    parts = min(
        ceil_div(_WAVES * limits.multiprocessors, blocks), ceil_div(bands, _LEAST_PART_BANDS)
    )
    terms = MAX_TRUNCATED_TERMS if dtype.itemsize == 2 else SEGMENT_STEPS // 3 * STEP_CHANNELS
    schedule = _Schedule(tiles, terms // BAND_ROWS, *tile.slots(dtype.itemsize, limits))
    layout = layout._replace(pitch=pitch, parts=parts)
    shared = tile.shared_bytes(dtype.itemsize, limits)
    launch = _TILED[real, *tile].bind(
        device, blocks * parts, _TILE_THREADS, layout, schedule, shared=shared
    )
    return launch, layout


@cached_plan
def _plan_bias(device: Device, parts: int, filters: int, dtype: DType) -> Bound:
    real, length = c_name(dtype), vector_within(filters, dtype)
    across = min(power_of_two_above(filters // length), 32)
    blocks = parts * ceil_div(filters, across * length)
    return _BIAS[real, _wide(real), length].bind(device, blocks, THREADS, filters, across)


@cached_plan
def _plan_sum(device: Device, parts: int, shape: Shape, pitch: int, dtype: DType) -> Bound:
    real = c_name(dtype)
    blocks = device.limits.blocks(math.prod(shape), THREADS, per_multiprocessor=64)
    sizes = math.prod(shape[:-1]), shape[-1], pitch, parts
    return _ADD[real, _wide(real)].bind(device, blocks, THREADS, *sizes)
