"""Checks the arguments of a silhouette, for `cukern.metrics` and for a survey."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._runtime import Array
from .._runtime.interop import as_dense, to_host
from .._shards import Blocks, Matrix
from ._algorithms.silhouettes import silhouettes

_METRICS = {"euclidean": False, "l2": False, "cosine": True}


def is_spherical(metric: object) -> bool:
    if not isinstance(metric, str) or metric not in _METRICS:
        raise ValueError(f"metric must be 'euclidean' or 'cosine', got {metric!r}.")
    return _METRICS[metric]


def read_labels(labels: Any, n_rows: int) -> NDArray[Any]:
    """Return labels of any type on the host."""
    values = np.asarray(to_host(as_dense(labels, "labels") if not _is_series(labels) else labels))
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"labels has shape {values.shape}, but X needs {(n_rows,)}.")
    try:
        is_named = values.dtype.kind != "c" and (values == values).all()
    except TypeError:  # pandas' NA is neither equal nor unequal to itself.
        is_named = False
    if not is_named:
        raise ValueError("labels must name a cluster for each row, but has NaN or complex numbers.")
    return values.ravel()


def silhouettes_of(matrix: Matrix, labels: NDArray[Any], *, spherical: bool) -> Array:
    try:
        names, numbers = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise TypeError(f"labels must be all numbers or all strings: {error}") from None
    if not 1 < len(names) < matrix.n_rows:
        raise ValueError(
            f"Number of labels is {len(names)}. Valid values are 2 to n_samples - 1 (inclusive)"
        )
    blocks = Blocks(replace(matrix, dtype=matrix.result_dtype), unit_length=spherical)
    return silhouettes(blocks.only(blocks.rows), numbers)


def _is_series(labels: Any) -> bool:
    """pandas' may hold categories or strings."""
    return type(labels).__module__.startswith("pandas")
