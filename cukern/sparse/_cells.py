"""A grid's occupied cells on the device, and the search for their neighbors."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._layers.units import THREADS
from .._runtime import Array, Call, Kernel, ceil_div, current_device
from .._runtime.signature import c_name
from ._bands import Bands, arrange, pattern_blocks
from ._geometry import Geometry
from ._tables import INTEGERS, read_row, take_table

_TABLES = [(index, columns) for index in INTEGERS[:2] for columns in (3, 4)]
_READ = Kernel("sparse/read_cells.cu", "read_cells", (*INTEGERS, "double"))
_COMPARE = Kernel("sparse/compare_cells.cu", "compare_cells")
_INSERT = Kernel("sparse/insert_cells.cu", "insert_cells", _TABLES)
_FIND = Kernel("sparse/find_neighbors.cu", "find_neighbors", _TABLES)

#: Slots for each cell, at least. Most look-ups miss, and a warp waits for its longest.
_ROOM = 4


class _Table(NamedTuple):
    coords: Array
    slots: Array
    slot_bits: int
    row_bits: int


class _Reach(NamedTuple):
    step: int
    kernel_axis: int


class _Reaches(NamedTuple):
    x: _Reach
    y: _Reach
    z: _Reach


def take_coords(call: Call, values: Any, name: str) -> Array:
    coords = take_table(call, values, name, floats=True)
    if len(coords.shape) != 2 or coords.shape[1] not in (3, 4):
        raise ValueError(
            f"{name} must have shape (n, 4) for (batch, x, y, z) or (n, 3) for (x, y, z), got"
            f" {coords.shape}."
        )
    return coords


def copy_cells(coords: Array, name: str) -> Array:
    """Return coordinates of any kind as (n, 4) int64, in memory that the caller cannot change."""
    device = current_device()
    cells = device.empty((len(coords), 4), np.int64)
    fault = device.minus_ones(1) if coords.dtype.kind == "f" else None
    blocks = device.limits.blocks(len(coords), THREADS)
    _READ[c_name(coords.dtype)](blocks, THREADS, coords, cells, fault, *coords.shape)
    if fault is not None and (row := int(device.download(fault)[0])) >= 0:
        place = read_row(coords, row)
        kind = (
            "a non-finite"
            if not np.isfinite(place).all()
            else "a fractional"
            if np.any(np.mod(place, 1))
            else "too large a"
        )
        raise ValueError(
            f"{name} must be whole numbers that fit int64, but row {row} has {kind} value:"
            f" {place}. voxelize turns points into coordinates."
        )
    return cells


def find_equal(cells: Array, others: Sequence[Array]) -> int | None:
    """Return the index of the first of `others` that has exactly these cells, in this order."""
    if not others:
        return None
    device = current_device()
    same, blocks = device.minus_ones(len(others)), device.limits.blocks(len(cells), THREADS)
    for index, other in enumerate(others):
        _COMPARE(blocks, THREADS, cells, other, same[index:], len(cells))
    return next(map(int, np.flatnonzero(device.download(same))), None)


def find_neighbors(coords: Array, geometry: Geometry, name: str, *, unique: bool = True) -> Bands:
    """Build a submanifold map. It is complete on return, and so good on any stream."""
    reaches, farthest = _reaches(geometry)
    is_fit = coords.dtype.kind == "i" and farthest < 2 ** (8 * coords.dtype.itemsize - 1)
    cells = coords if is_fit and coords.pointer % 16 == 0 else copy_cells(coords, name)
    device, count, variant = current_device(), len(cells), (c_name(cells.dtype), cells.shape[1])
    slot_bits = max((_ROOM * count - 1).bit_length(), 1)
    slots = device.minus_ones(2**slot_bits + 1)
    table, repeated = _Table(cells, slots, slot_bits, count.bit_length()), slots[-1:]
    _INSERT[variant](ceil_div(count, THREADS), THREADS, table, repeated, count)

    window = geometry.window
    rows, keys = device.empty((count, window.taps), np.int32), device.empty(count, np.int32)
    blocks = pattern_blocks(count, device.limits)
    _FIND[variant](blocks, THREADS, table, window, reaches, rows, keys, count)
    bands = arrange(rows, keys)
    if (row := int(device.download(repeated)[0])) >= 0 and unique:
        depth, height, width = window
        center = (depth // 2 * height + height // 2) * width + width // 2
        raise ValueError(
            f"{name} has duplicate coordinates: rows {read_row(rows, row)[center]} and {row} are"
            f" both {read_row(coords, row)}. Merge them with voxelize, or build the map with"
            ' neighbor_map(coords, duplicates="first").'
        )
    return bands


@functools.lru_cache(maxsize=256)
def _reaches(geometry: Geometry) -> tuple[_Reaches, int]:
    """Return how the taps move along x, y and z, and the longest offset."""
    window, dilation, order, sign = geometry
    reaches = (_Reach(sign[axis] * dilation[axis], axis) for axis in map(order.index, range(3)))
    return _Reaches(*reaches), max(window[axis] // 2 * dilation[axis] for axis in range(3))
