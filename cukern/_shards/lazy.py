"""Results that depend on each row alone, as Dask arrays that are computed on demand."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from .._runtime.interop import is_cupy, is_dask
from .matrix import Matrix, check_matrix, device_dtype

#: A worker's threads take turns, so that `max_memory` holds for the worker.
_working = threading.Lock()


def by_rows(values: Any, name: str) -> Any:
    """Return a Dask array with whole rows in each chunk."""
    if values.ndim != 2 or math.isnan(values.shape[1]) or not values.shape[1]:
        raise ValueError(
            f"{name} has shape {values.shape}, but must be a 2D array with a known number of"
            " features, and at least 1."
        )
    return values if values.numblocks[1] == 1 else values.rechunk({1: -1})


def describe(values: Any, name: str) -> Matrix:
    """Check a matrix, but leave a Dask array uncomputed. Its number of rows may be unknown."""
    if not is_dask(values):
        return check_matrix(values, name)
    return Matrix(by_rows(values, name), device_dtype(values.dtype), name)


def dense_meta(values: Any, row_shape: tuple[int, ...], dtype: Any) -> Any:
    """Return a result with no rows, of the kind that this Dask array's chunks give."""
    like = values._meta if is_cupy(values._meta) else np.empty(0)
    return np.empty_like(like, dtype, shape=(0, *row_shape))


def map_rows(
    function: Callable[[Any], Any], matrix: Matrix, row_shape: tuple[int, ...], dtype: Any
) -> Any:
    import dask.array

    values = matrix.values
    axes = {"k": row_shape[0]} if row_shape else {}
    return dask.array.blockwise(
        *(_alone, ("i", *axes), function, None, values, "ij"),
        new_axes=axes,
        concatenate=False,
        meta=dense_meta(values, row_shape, dtype),
    )


def _alone(function: Callable[[Any], Any], chunks: list[Any]) -> Any:
    with _working:
        return function(*chunks)
