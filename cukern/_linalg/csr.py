"""Rearranges sparse matrices on the device: from other formats to CSR, and from CSR to others."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._runtime import Array, Kernel, Limits, current_device, power_of_two_above
from .._runtime.signature import c_name
from .factors import REALS
from .rows import CsrRows

_CHECK_FEATURES = Kernel("linalg/csr/check_features.cu", "check_features")
_NARROW = Kernel("linalg/csr/narrow_indices.cu", "narrow_indices")
_COUNT_ENTRIES = Kernel("linalg/csr/group_entries.cu", "count_entries")
_GROUP_ENTRIES = Kernel("linalg/csr/group_entries.cu", "group_entries", REALS)
_COUNT = Kernel("linalg/csr/count_columns.cu", "count_columns")
_SCAN = Kernel("linalg/csr/scan_counts.cu", "scan_counts")
_SCATTER = Kernel("linalg/csr/scatter_columns.cu", "scatter_columns", REALS)
_EXPAND = Kernel("linalg/csr/expand_rows.cu", "expand_rows", REALS)

#: The table of counts may be as long as this, or as the matrix's entries.
_SMALL_TABLE = 2**22


class Csr(NamedTuple):
    """A matrix on the device, with the starts of its rows on the host too."""

    rows: CsrRows
    starts: NDArray[Any]


def check_features(rows: CsrRows) -> tuple[bool, bool]:
    """Say whether any column index is out of bounds, and whether any is unsorted or repeated."""
    device = current_device()
    faults, blocks = device.zeros(2, np.int32), device.limits.blocks(rows.n_rows, 8)
    _CHECK_FEATURES(blocks, 256, rows.features, rows.starts, rows.n_rows, rows.n_features, faults)
    is_outside, is_unsorted = device.download(faults)
    return bool(is_outside), bool(is_unsorted)


def narrow_indices(indices: Array) -> Array:
    """Return int64 indices as int32. Those that do not fit become negative."""
    device = current_device()
    narrowed = device.empty(len(indices), np.int32)
    _NARROW(device.limits.blocks(len(indices), 256), 256, indices, len(indices), narrowed)
    return narrowed


def by_columns(values: Array, rows: Array, columns: Array, shape: tuple[int, int]) -> Csr | None:
    """Return a COO matrix's transpose with unsorted rows, or None if a column is out of bounds."""
    device, entries = current_device(), len(values)
    blocks, counts = device.limits.blocks(entries, 256), device.zeros(shape[1] + 1, np.int32)
    _COUNT_ENTRIES(blocks, 256, columns, entries, shape[1], counts)
    if (found := device.download(counts))[-1]:
        return None
    result = _empty_like(values, found[:-1], shape[0])
    grouped = result.rows
    _GROUP_ENTRIES[c_name(values.dtype)](
        *(blocks, 256, values, rows, columns, entries),
        *(grouped.starts, counts, grouped.values, grouped.features),
    )
    return result


def table_size(n_rows: int, n_columns: int, entries: int, limits: Limits) -> int:
    """Return the length of a transpose's table of counts, with a row for each block of rows."""
    affordable = max(entries, _SMALL_TABLE) // max(n_columns, 1)
    row_blocks = min(affordable, n_rows, 8 * limits.multiprocessors)
    return max(row_blocks, 1) * n_columns


def transpose(matrix: Csr) -> Csr:
    """Transpose by a counting sort. The result's rows are sorted, even if the matrix's are not."""
    device, rows = current_device(), matrix.rows
    entries, n_columns = len(rows.values), rows.n_features
    n_blocks = table_size(rows.n_rows, n_columns, entries, device.limits) // n_columns
    first_rows = np.searchsorted(matrix.starts, np.arange(n_blocks) * entries // n_blocks)
    row_blocks = device.upload(np.append(first_rows, rows.n_rows), np.int32)

    counts = device.zeros((n_blocks, n_columns), np.int32)
    totals = device.empty(n_columns, np.int32)
    _COUNT(n_blocks, 256, rows.features, rows.starts, row_blocks, counts, n_columns)
    _SCAN(device.limits.blocks(n_columns, 64), 64, counts, totals, n_blocks, n_columns)

    result = _empty_like(rows.values, device.download(totals), rows.n_rows)
    threads = min(max(power_of_two_above(entries // rows.n_rows), 64), 1024)
    _SCATTER[c_name(rows.values.dtype)](
        *(n_blocks, threads, rows, row_blocks),
        *(result.rows.starts, counts, result.rows.values, result.rows.features),
    )
    return result


def expand(rows: CsrRows) -> Array:
    """Return the dense matrix."""
    device, dtype = current_device(), rows.values.dtype
    dense = device.zeros((rows.n_rows, rows.n_features), dtype)
    _EXPAND[c_name(dtype)](device.limits.blocks(rows.n_rows, 8), 256, rows, dense)
    return dense


def _empty_like(values: Array, lengths: NDArray[Any], n_columns: int) -> Csr:
    """Return a matrix whose rows have these lengths, and whose entries are yet to be written."""
    device, starts = current_device(), np.append(0, np.cumsum(lengths, dtype=np.int64))
    entries = device.empty(len(values), values.dtype), device.empty(len(values), np.int32)
    return Csr(CsrRows(*entries, device.upload(starts), n_columns), starts)
