"""Sorts points into voxels."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._layers.elements import REALS, THREADS
from ..._linalg import sort_order
from ..._runtime import Array, Call, Kernel, ceil_div, current_device
from ..._runtime.signature import c_name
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


class Box(NamedTuple):
    """For each of batch, x, y and z, the least coordinate, and the bits that the range needs."""

    least: list[int]
    bits: list[int]


class Voxels(NamedTuple):
    coords: Array
    inverse: Array
    #: The points, sorted by voxel, and where each voxel's start among them.
    order: Array
    starts: Array


class _Field(NamedTuple):
    least: int
    shift: int


class _SortedPoints(NamedTuple):
    cells: Array
    order: Array
    items: int
    per_block: int


def quantize(
    call: Call, points: Array, batch: Array | None, axes: Sequence[GridAxis]
) -> tuple[Array, Box]:
    """Return each point's (batch, x, y, z), and the box around them all."""
    device, count = current_device(), len(points)
    cells = device.empty((count, 4), np.int32)
    bounds, blocks = device.zeros(9, np.int32), device.limits.blocks(count, THREADS)
    _QUANTIZE[c_name(points.dtype)](blocks, THREADS, points, batch, cells, bounds, count, *axes)
    box, refused = read_bounds(device.download(bounds))
    if refused is not None:
        raise _no_cell(call, points, batch, refused)
    return cells, box


def read_bounds(words: NDArray[np.int32]) -> tuple[Box, int | None]:
    """Return the box and the refused row that raw_kernels/sparse/maps/bounds.cuh has found."""
    below, above = words[:8].view(np.uint32).reshape(4, 2).T
    spans = (above - ~below).tolist()
    box = Box([int(rank) - 2**31 for rank in ~below], [span.bit_length() for span in spans])
    return box, ~int(words[8]) if words[8] else None


def sort_cells(call: Call, cells: Array, box: Box) -> Array:
    """Return the stable lexicographic order of the cells."""
    device, count = current_device(), len(cells)
    *starts, total = itertools.accumulate(reversed(box.bits), initial=0)
    keys, order = device.empty(count, np.int32), None
    for done in range(0, max(total, 1), _WORD_BITS):
        fields = map(_Field, box.least, (start - done for start in reversed(starts)))
        bits = min(total - done, _WORD_BITS)
        _KEYS(
            device.limits.blocks(count, THREADS), THREADS, cells, order, keys, count, bits, *fields
        )
        order = result = sort_order(call, keys, bits, order)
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
