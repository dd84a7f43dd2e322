"""Decides from the shapes whether rows stay on the device, or how many to stream at a time."""

import bisect
from collections.abc import Callable, Sequence

import numpy as np

from .._runtime import ceil_div, current_device
from .._runtime.interop import is_cupy, is_misaligned
from .matrix import Matrix

#: Takes a block's numbers of rows and stored values. Bounds what an algorithm allocates beside it.
Footprint = Callable[[int, int], int]

BLOCK_BYTES = 128 << 20
#: Rows that are on the device already need no room of their own, so their blocks are larger.
_DEVICE_BLOCK_RATIO = 8

#: Blocks start at multiples of this if they can, so that they start on a tile of any kernel.
ROW_ALIGNMENT = 256
LEAST_ROWS = 128


class TooLittleMemoryError(ValueError):
    least: int


def fit_whole(matrices: Sequence[Matrix], footprint: Footprint, max_memory: float | None) -> bool:
    """Whether all of these can stay on the device. They are worked on one at a time."""
    return has_room(_needed_whole(matrices, footprint), max_memory)


def has_room(needed: int, max_memory: float | None) -> bool:
    if max_memory is not None and needed > max_memory:
        return False
    return needed <= BLOCK_BYTES or needed <= current_device().free_bytes()


def block_rows(
    matrix: Matrix,
    footprint: Footprint,
    max_memory: float | None,
    *,
    result_bytes: int = 0,
    unit: int = LEAST_ROWS,
) -> int | None:
    """Return how many rows to stream at a time, or None if even `unit` rows are too many.

    A block takes about `BLOCK_BYTES`, counting `result_bytes` more a row, or less if `max_memory`
    demands. Free memory has no say, so that results repeat.
    """
    most = ceil_div(min(_usual_rows(matrix, result_bytes), matrix.n_rows), unit)
    if max_memory is None or not matrix.n_rows:
        return max(most, 1) * unit

    def is_too_many(units: int) -> bool:
        return _needed(matrix, units * unit, footprint, copies=2) > max_memory

    if is_too_many(1):
        return None
    return (1 + bisect.bisect(range(2, most + 1), False, key=is_too_many)) * unit


def reserve(matrix: Matrix, size: int, footprint: Footprint, max_memory: float | None) -> None:
    """Under a memory limit, have the pool allocate the room for blocks of `size` rows at once.

    Otherwise it would keep pieces that the next block cannot use, and outgrow the limit.
    """
    if max_memory is not None:
        # What does not grow with the rows may have been allocated already.
        current_device().reserve(_needed(matrix, size, footprint, copies=2) - footprint(0, 0))


def too_little(
    matrices: Sequence[Matrix], footprint: Footprint, max_memory: float | None
) -> TooLittleMemoryError:
    streamed = max(_needed(each, LEAST_ROWS, footprint, copies=2) for each in matrices)
    least = min(streamed, _needed_whole(matrices, footprint))
    error = TooLittleMemoryError(
        f"max_memory is {max_memory:,.0f} bytes, but this call needs at least {least:,}, to take up"
        f" to {LEAST_ROWS} rows of {matrices[0].name} at a time."
    )
    error.least = least
    return error


def own_bytes(matrix: Matrix, n_rows: int, entries: int) -> int:
    """Return what so many rows take on the device, unless they are there already."""
    scaled = entries * matrix.dtype.itemsize if matrix.row_total else 0
    if matrix.is_sparse:
        return scaled + entries * (matrix.dtype.itemsize + 4) + 8 * (n_rows + 1)
    values = matrix.values
    is_fit = is_cupy(values) and values.dtype == matrix.dtype and values.flags.c_contiguous
    return scaled + (0 if is_fit and not is_misaligned(values) else entries * matrix.dtype.itemsize)


def _needed_whole(matrices: Sequence[Matrix], footprint: Footprint) -> int:
    needed = sum(_needed(each, each.n_rows, footprint, copies=1) for each in matrices)
    return needed - (len(matrices) - 1) * footprint(0, 0)


def _needed(matrix: Matrix, size: int, footprint: Footprint, *, copies: int) -> int:
    size = min(size, matrix.n_rows)
    entries = matrix.entries if size == matrix.n_rows else size * matrix.n_features
    if matrix.is_sparse and 0 < size < matrix.n_rows:
        starts = matrix.values.row_starts
        entries = int(np.diff(starts[:-1:size], append=starts[-1]).max())
    return copies * own_bytes(matrix, size, entries) + footprint(size, entries)


def _usual_rows(matrix: Matrix, result_bytes: int) -> int:
    stored = matrix.entries // matrix.n_rows if matrix.n_rows else matrix.n_features
    budget = BLOCK_BYTES * (_DEVICE_BLOCK_RATIO if is_cupy(matrix.values) else 1)
    fitting = budget // max(stored * matrix.dtype.itemsize + result_bytes, 1)
    wave = ROW_ALIGNMENT * current_device().limits.multiprocessors  # Leaves no multiprocessor idle.
    unit = wave if fitting >= wave else ROW_ALIGNMENT
    return int(max(fitting // unit, 1) * unit)
