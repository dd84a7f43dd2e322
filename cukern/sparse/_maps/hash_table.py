"""A grid's occupied cells on the device, and the search for their neighbors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._layers.elements import THREADS
from ..._runtime import (
    INT32,
    Array,
    Bound,
    Call,
    Device,
    DType,
    Kernel,
    Mailbox,
    cached_plan,
    ceil_div,
    power_of_two_above,
)
from ..._runtime.kernel import Specialization
from ..._runtime.signature import c_name
from .geometry import POINTWISE, Geometry
from .inputs import INTEGERS, fault_flag, read_row, take_table
from .shared_cells import SharedCells
from .tiled_map import TiledMap, pattern_blocks, tile_table

_TABLES = [(index, columns) for index in INTEGERS[:2] for columns in (3, 4)]
_READ = Kernel("sparse/maps/read_cells.cu", "read_cells", (*INTEGERS, "double"))
_COMPARE = Kernel("sparse/maps/compare_cells.cu", "compare_cells")
_INSERT = Kernel("sparse/maps/insert_cells.cu", "insert_cells", _TABLES)
_FIND = Kernel("sparse/maps/find_neighbors.cu", "find_neighbors", _TABLES, hot=True)

#: Slots for each cell, at least. Most look-ups miss, and a warp waits for its longest.
_ROOM = 4


class TableSize(NamedTuple):
    slot_bits: int
    row_bits: int

    @classmethod
    def holding(cls, capacity: int) -> "TableSize":
        """The `capacity` must be a power of two."""
        return cls((_ROOM * capacity).bit_length() - 1, capacity.bit_length())


class _Search(NamedTuple):
    slots: int
    insert: Bound
    find: Bound


class _AxisOffset(NamedTuple):
    step: int
    kernel_axis: int


class _AxisOffsets(NamedTuple):
    x: _AxisOffset
    y: _AxisOffset
    z: _AxisOffset


def take_coords(call: Call, values: Any, name: str, ndim: int = 3) -> Array:
    coords = take_table(call, values, name, floats=True)
    if len(coords.shape) != 2 or coords.shape[1] not in (ndim, ndim + 1):
        axes = ", ".join("xyz"[:ndim])
        raise ValueError(
            f"{name} must have shape (n, {ndim + 1}) for (batch, {axes}) or (n, {ndim}) for"
            f" ({axes}), got {coords.shape}."
        )
    return coords


def copy_cells(call: Call, coords: Array, name: str) -> Array:
    """Return coordinates of any kind as (n, 4) int64, in memory that the caller cannot change."""
    cells = call.empty((len(coords), 4), np.dtype(np.int64))
    fault = fault_flag(call) if coords.dtype.kind == "f" else None
    launch = over_cells(call.device, _READ[c_name(coords.dtype)], power_of_two_above(len(coords)))
    launch(call.stream, coords, cells, fault, *coords.shape)
    if fault is not None and (row := int(call.download(fault)[0])) >= 0:
        place = read_row(call, coords, row)
        kind = "a non-finite"
        if np.isfinite(place).all():
            kind = "a fractional" if np.any(np.mod(place, 1)) else "too large a"
        raise ValueError(
            f"{name} must be whole numbers that fit int64, but row {row} has {kind} value:"
            f" {place}. voxelize turns points into coordinates."
        )
    return cells


def find_equal(call: Call, cells: Array, others: Sequence[Array]) -> int | None:
    """Return the index of the first of `others` that has exactly these cells, in this order."""
    if not others:
        return None
    differs = call.zeros((len(others),), INT32)
    launch = over_cells(call.device, _COMPARE[()], power_of_two_above(len(cells)))
    for index, other in enumerate(others):
        launch(call.stream, cells, other, differs[index:], len(cells))
    return next((index for index, found in enumerate(call.download(differs)) if not found), None)


def find_neighbors(
    call: Call, coords: Array, geometry: Geometry, name: str, duplicates: str = "raise"
) -> TiledMap:
    """Build a submanifold map. This waits only to learn whether rows share a cell."""
    window, shared = geometry.window, None
    rows, keys, room, repeated, has_repeats = _search(call, coords, geometry, name)
    if duplicates != "first" and has_repeats.read()[0]:
        if duplicates == "raise":
            row = call.download(repeated).item()
            raise ValueError(
                f"{name} has duplicate coordinates: rows {read_row(call, rows, row)[window.center]}"
                f" and {row} are both {read_row(call, coords, row)}. Merge them with voxelize, or"
                ' build the map with neighbor_map(coords, duplicates="keep").'
            )
        shared = find_shared_cells(call, coords, name)
        shared.redirect(call, rows, window.center)
    return tile_table(call, rows, keys, shared, room)


def find_shared_cells(call: Call, coords: Array, name: str) -> SharedCells:
    firsts, *_ = _search(call, coords, POINTWISE, name)
    return SharedCells.of(call, firsts.reshape(len(coords)))


def _search(
    call: Call, coords: Array, geometry: Geometry, name: str
) -> tuple[Array, Array, Array, Array, Mailbox]:
    """Return the table of neighbors, its rows' sort keys, and room for their order.

    Then comes the first row whose cell an earlier row has too, or -1. The mailbox says whether
    there is one, and can be read while the search runs.
    """
    device, stream, (count, columns) = call.device, call.stream, coords.shape
    cells, capacity = coords, power_of_two_above(count)
    search = _plan_search(device, capacity, coords.dtype, columns, geometry)
    if search is None or coords.pointer % 16:
        cells = copy_cells(call, coords, name)
        search = _plan_search(device, capacity, cells.dtype, 4, geometry)
        assert search is not None
    repeated, slots, rows, keys, room = call.integers(
        (1,), (search.slots,), (count, geometry.window.taps), (count,), (count,), minus_ones=2
    )
    has_repeats = device.mailbox((1,), INT32, stream)
    search.insert(stream, cells, slots, repeated, has_repeats.array, count)
    has_repeats.post()
    search.find(stream, cells, slots, rows, keys, count)
    return rows, keys, room, repeated, has_repeats


@cached_plan
def _plan_search(
    device: Device, capacity: int, dtype: DType, columns: int, geometry: Geometry
) -> _Search | None:
    """Return None if the coordinates must be copied to int64 first."""
    window, dilation, order, sign, _ = geometry
    farthest = max(size // 2 * step for size, step in zip(window, dilation, strict=True))
    if dtype.kind != "i" or columns < 3 or farthest > np.iinfo(dtype).max:
        return None
    offsets = _AxisOffsets(
        *(_AxisOffset(sign[a] * dilation[a], a) for a in map(order.index, range(3)))
    )
    size, variant = TableSize.holding(capacity), (c_name(dtype), columns)
    blocks = pattern_blocks(capacity, device.limits)
    return _Search(
        2**size.slot_bits,
        _INSERT[variant].bind(device, ceil_div(capacity, THREADS), THREADS, size),
        _FIND[variant].bind(device, blocks, THREADS, size, window, offsets),
    )


@cached_plan
def over_cells(device: Device, kernel: Specialization, capacity: int) -> Bound:
    return kernel.bind(device, device.limits.blocks(capacity, THREADS), THREADS)
