"""Factors: tall matrices whose rows are padded with zeros. See linalg/products/row_slice.cuh."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._runtime import Array, Kernel, current_device, round_up
from .._runtime.signature import c_name

REALS = ("float", "double")
#: The sizes of a team whose lanes hold this many values of a row each.
TEAM_LANES, LANE_VALUES = (1, 2, 4, 8, 16, 32), 16

_MAP_COLUMNS = Kernel("linalg/map_columns.cu", "map_columns", product(REALS, REALS))
_ADD = Kernel("linalg/add.cu", "add", [*product(REALS, ["double"]), ("uint64_t", "uint64_t")])


@dataclass(frozen=True)
class _ColumnMap:
    rows: int
    source_width: int
    target_width: int
    count: int
    least: float
    fill: float


def padded(rank: int) -> int:
    return round_up(rank, 8)


def team_lanes(width: int) -> int:
    return next((lanes for lanes in TEAM_LANES if lanes * LANE_VALUES >= width), TEAM_LANES[-1])


def map_columns(
    source: Array,
    count: int | None = None,
    *,
    width: int | None = None,
    dtype: DTypeLike | None = None,
    order: NDArray[Any] | None = None,
    scales: NDArray[Any] | None = None,
    least: float = -math.inf,
    fill: float | None = None,
    out: Array | None = None,
) -> Array:
    """Copy the first `count` columns, or those in `order`, into a factor or an array of `width`.

    A negative number in `order` gives zeros. `scales` has one number a column, or one row of them
    for positive values and one for the rest. A value that is then under `least` becomes `fill`, or
    else `least`. With `out`, that is the result, and sets its width and dtype.
    """
    device = current_device()
    rows, source_width = source.shape
    if count is None:
        count = source_width if order is None else order.size
    width = padded(count) if width is None else width
    dtype = source.dtype if dtype is None else dtype
    target = device.empty((rows, width), dtype) if out is None else out
    _MAP_COLUMNS[c_name(source.dtype), c_name(target.dtype)](
        device.limits.blocks(target.size, 256, per_multiprocessor=64),
        256,
        source,
        None if order is None else device.upload(order, np.int32),
        None if scales is None else device.upload(np.broadcast_to(scales, (2, count)), np.float64),
        target,
        _ColumnMap(
            rows, source_width, target.shape[1], count, least, least if fill is None else fill
        ),
    )
    return target


def to_factor(values: NDArray[Any], dtype: DTypeLike, least: float = -math.inf) -> Array:
    return map_columns(current_device().upload(values, dtype), least=least)


def in_float64(factor: Array) -> Array:
    if factor.dtype == np.float64:
        return factor
    return map_columns(factor, width=factor.shape[1], dtype=np.float64)


def add_to(total: Array, part: Array) -> None:
    blocks = current_device().limits.blocks(total.size, 256)
    _ADD[c_name(part.dtype), c_name(total.dtype)](blocks, 256, part, total, total.size)
