"""Takes in the arrays that say where voxels are: coordinates, batches and tables of rows."""

from typing import Any

import numpy as np

from ..._layers.checks import check_axes
from ..._runtime import FLOAT64, FLOAT_DTYPES, INT32, Array, Call, DType
from ..._runtime.interop import as_dense, to_device
from ..._runtime.signature import c_name

_WIDE_INTEGERS: tuple[DType, ...] = INT32, np.dtype(np.int64), np.dtype(np.uint64)
#: The types that kernels read. Every other is converted to one that holds all of its values.
INTEGERS = tuple(map(c_name, _WIDE_INTEGERS))


def take_table(call: Call, values: Any, name: str, *, floats: bool) -> Array:
    """Return an array as one of `INTEGERS`, or as float64 if it has floats and may."""
    refuse_capture(call, name)
    table = call.view_integers(values)
    if table is None:
        with call.scope():
            table = _convert(values, name, floats)
    check_axes(table.shape or (0,), name)
    return table


def refuse_capture(call: Call, name: str) -> None:
    if call.is_capturing():
        raise ValueError(
            f"{name} cannot be read while a CUDA graph is being captured. Build a NeighborMap"
            " first, and pass that."
        )


def fault_flag(call: Call) -> Array:
    """Return where a kernel may put the first row that it refuses. It starts as -1."""
    return call.integers((1,), minus_ones=1)[0]


def read_row(call: Call, table: Array, row: int) -> list[Any]:
    """Fetch a row to show in an error."""
    values: list[Any] = call.download(table[row : row + 1])[0].tolist()
    return values


def _convert(values: Any, name: str, floats: bool) -> Array:
    dense = as_dense(values, name)
    dtype = _holding(dense.dtype.newbyteorder("="))
    if dtype is None or (dtype == FLOAT64 and not floats and dense.size):
        raise TypeError(f"{name} must be integers, got {dense.dtype}.")
    return to_device(dense, dtype if dense.size else INT32)


def _holding(dtype: DType) -> DType | None:
    if dtype.kind in "iu":
        return next(wide for wide in _WIDE_INTEGERS if np.can_cast(dtype, wide))
    return FLOAT64 if dtype in FLOAT_DTYPES else None
