"""Sorts points into voxels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._layers.elements import REALS, THREADS
from ..._linalg import sort_order
from ..._runtime import Array, Call, Kernel, ceil_div, current_device, power_of_two_above
from ..._runtime.signature import c_name
from .hash_table import over_cells
from .inputs import read_row

_QUANTIZE = Kernel("sparse/maps/quantize.cu", "quantize", REALS)
_KEYS = Kernel("sparse/maps/cell_keys.cu", "cell_keys")
_COUNT = Kernel("sparse/maps/count_voxels.cu", "count_voxels")
_NUMBER = Kernel("sparse/maps/number_voxels.cu", "number_voxels")
_REDUCE = Kernel("sparse/maps/reduce_points.cu", "reduce_points", REALS)

#: In the order of the kernel's enum.
REDUCTIONS = ("mean", "sum", "max", "first")
#: Three passes of the sort.
_WORD_BITS = 27


class GridAxis(NamedTuple):
    origin: float
    size: float


class Bounds(NamedTuple):
    """The words of sparse/maps/bounds.cuh, and what the host needs of them."""

    words: Array
    #: Those of a key that tells apart all the cells in the box.
    bits: int
    refused: int | None

    @classmethod
    def read(cls, words: Array, values: list[int]) -> "Bounds":
        spans = (~values[axis + 1] - values[axis] & 0xFFFFFFFF for axis in range(0, 8, 2))
        return cls(words, sum(map(int.bit_length, spans)), values[8] if values[8] >= 0 else None)


class Voxels(NamedTuple):
    coords: Array
    inverse: Array
    #: The points, sorted by voxel, and where each voxel's start among them.
    order: Array
    starts: Array


class _SortedPoints(NamedTuple):
    cells: Array
    order: Array
    items: int
    per_block: int


def quantize(
    call: Call, points: Array, batch: Array | None, axes: Sequence[GridAxis]
) -> tuple[Array, Bounds]:
    """Return each point's (batch, x, y, z), and the box around them all."""
    device, count = current_device(), len(points)
    cells = device.empty((count, 4), np.int32)
    words, blocks = device.minus_ones(9), device.limits.blocks(count, THREADS)
    _QUANTIZE[c_name(points.dtype)](blocks, THREADS, points, batch, cells, words, count, *axes)
    bounds = Bounds.read(words, device.download(words).tolist())
    if bounds.refused is not None:
        raise _no_cell(call, points, batch, bounds.refused)
    return cells, bounds


def sort_cells(
    call: Call, cells: Array, bounds: Bounds, keys: Array, room: Array | None = None
) -> Array:
    """Return the stable lexicographic order of as many cells as `keys` has room for."""
    count, order = len(keys), None
    launch = over_cells(call.device, _KEYS[()], power_of_two_above(count))
    for done in range(0, max(bounds.bits, 1), _WORD_BITS):
        bits = min(bounds.bits - done, _WORD_BITS)
        launch(call.stream, cells, bounds.words, order, keys, count, done, bits)
        order = result = sort_order(call, keys, bits, order, room=None if done else room)
    return result


def number_voxels(call: Call, cells: Array, order: Array, columns: int) -> Voxels:
    device, count = current_device(), len(cells)
    blocks = device.limits.blocks(count, THREADS)
    points = _SortedPoints(cells, order, count, ceil_div(count, max(blocks, 1)))
    counts = device.empty(blocks, np.int32)
    _COUNT(blocks, THREADS, points, counts)
    total = int(device.download(counts).sum())
    coords, starts = call.empty((total, columns), cells.dtype), device.empty(total + 1, np.int32)
    inverse = call.empty((count,), np.dtype(np.int64))
    _NUMBER(blocks, THREADS, points, counts, inverse, coords, starts, columns)
    return Voxels(coords, inverse, order, starts)


def reduce_features(call: Call, features: Array, voxels: Voxels, reduction: str) -> Array:
    device, channels = current_device(), math.prod(features.shape[1:])
    result = call.empty((len(voxels.coords), *features.shape[1:]), features.dtype)
    blocks = device.limits.blocks(result.size, THREADS, per_multiprocessor=256)
    arrays = features, voxels.order, voxels.starts, result
    _REDUCE[c_name(features.dtype)](
        blocks, THREADS, *arrays, result.size, channels, REDUCTIONS.index(reduction)
    )
    return result


def _no_cell(call: Call, points: Array, batch: Array | None, row: int) -> ValueError:
    point = read_row(call, points, row)
    if not np.isfinite(point).all():
        return ValueError(f"points must be finite, but row {row} is {point}.")
    if (
        batch is not None
        and not -(2**31) <= (scene := read_row(call, batch.reshape(len(batch), 1), row)[0]) < 2**31
    ):
        return ValueError(f"batch must fit int32, but row {row} is {scene:.0f}.")
    return ValueError(
        f"points must lie within 2**31 voxels of origin, but row {row} is {point}. Move origin"
        " nearer, or use a larger voxel_size."
    )
