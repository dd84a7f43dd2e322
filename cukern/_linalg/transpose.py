"""Transposes a sparse matrix on the device, with a counting sort."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._runtime import Kernel, current_device
from .._runtime.signature import c_name
from .factors import REALS
from .rows import CsrRows

_COUNT = Kernel("linalg/csr/count_columns.cu", "count_columns")
_SCAN = Kernel("linalg/csr/scan_counts.cu", "scan_counts")
_SCATTER = Kernel("linalg/csr/scatter_columns.cu", "scatter_columns", REALS)

#: The table of counts may be as long as this, or as the matrix's entries.
_SMALL_TABLE = 2**22


def table_size(n_rows: int, n_columns: int, entries: int) -> int:
    """Return the length of the table of counts, which has a row for each block of rows."""
    affordable = max(entries, _SMALL_TABLE) // n_columns
    row_blocks = min(affordable, n_rows, 8 * current_device().limits.multiprocessors)
    return max(row_blocks, 1) * n_columns


def transpose(rows: CsrRows, starts: NDArray[Any]) -> tuple[CsrRows, NDArray[Any]]:
    """Return the transpose and its `starts`. Both matrices' starts are also kept on the host."""
    device, entries, n_columns = current_device(), len(rows.values), rows.n_features
    n_blocks = table_size(rows.n_rows, n_columns, entries) // n_columns
    first_rows = np.searchsorted(starts, np.arange(n_blocks) * entries // n_blocks)
    row_blocks = device.upload(np.append(first_rows, rows.n_rows), np.int32)

    counts, totals = (
        device.zeros((n_blocks, n_columns), np.int32),
        device.empty(n_columns, np.int32),
    )
    _COUNT(n_blocks, 256, rows.features, rows.starts, row_blocks, counts, n_columns)
    _SCAN(device.limits.blocks(n_columns, 64), 64, counts, totals, n_blocks, n_columns)
    new_starts = np.append(0, np.cumsum(device.download(totals), dtype=np.int64))

    values, features = device.empty(entries, rows.values.dtype), device.empty(entries, np.int32)
    result = CsrRows(values, features, device.upload(new_starts), rows.n_rows)
    _SCATTER[c_name(values.dtype)](
        n_blocks, 128, rows, row_blocks, result.starts, counts, values, features
    )
    return result, new_starts
