"""Reads and makes Dask arrays, such as the results that are computed on demand, row by row.

Only what Dask also has with ``array.query-planning`` is used, which leaves out delayed objects.
"""

import math
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._runtime import fork_safe_lock
from .._runtime.interop import is_cupy, is_dask
from .matrix import Matrix, check_matrix, device_dtype

#: A worker's threads take turns, so that `max_memory` holds for the worker.
_working = fork_safe_lock()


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


def for_each_chunk(values: Any, function: Callable[[Any, int], Any], **options: Any) -> list[Any]:
    """Compute ``function(chunk, number)`` for an array that has whole rows in each chunk."""
    import dask.array

    numbers = dask.array.from_array(np.arange(values.numblocks[0])[:, None], chunks=1)
    boxes = dask.array.blockwise(
        *(partial(_boxed, function), "ij", values, "ij", numbers, "ij"),
        align_arrays=False,
        adjust_chunks={"i": 1, "j": 1},
        meta=np.empty((0, 0), object),
    )
    return [box[0] for box in boxes.compute(**options)[:, 0]]


def from_blocks(blocks: list[Any], row_chunks: tuple[int, ...], meta: Any) -> Any:
    """Join arrays or their futures, of which there is one for each chunk that has rows."""
    import dask.array

    axes, prefix = "ij"[: meta.ndim], f"cukern-{uuid.uuid4().hex}"
    parts = [
        dask.array.blockwise(
            *(_itself, axes, block, None),
            new_axes=dict(zip(axes, (rows, *meta.shape[1:]), strict=True)),
            name=f"{prefix}-{number}",
            meta=meta,
        )
        for number, (block, rows) in enumerate(zip(blocks, filter(None, row_chunks), strict=True))
    ]
    return dask.array.concatenate(parts).rechunk({0: row_chunks})


def _boxed(function: Callable[[Any, int], Any], chunk: Any, number: Any) -> Any:
    """Put a result where Dask takes it for one value."""
    box = np.empty((1, 1), object)
    box[0, 0] = [function(chunk, number.item())]
    return box


def _itself(block: Any) -> Any:
    return block


def _alone(function: Callable[[Any], Any], chunks: list[Any]) -> Any:
    with _working:
        return function(*chunks)
