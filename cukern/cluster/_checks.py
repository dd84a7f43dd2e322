"""Checks that the estimator and the functions share."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._runtime.interop import to_host
from .._shards import Matrix, check_matrix

METRICS = ("euclidean", "cosine")


def check_enough_rows(matrix: Matrix, n_clusters: int) -> None:
    if matrix.n_rows < n_clusters:
        raise ValueError(f"n_samples={matrix.n_rows} should be >= n_clusters={n_clusters}.")


def check_same_features(shape: tuple[int, ...], name: str, matrix: Matrix) -> None:
    if matrix.n_features != shape[1]:
        raise ValueError(
            f"{name} has shape {shape}, but needs the {matrix.n_features} features that"
            f" {matrix.name} has."
        )


def check_centers(values: Any, name: str, dtype: DTypeLike, *, spherical: bool) -> NDArray[Any]:
    """Return given centers as a dense NumPy array of `dtype`."""
    matrix = check_matrix(values, name)
    if matrix.n_rows == 0:
        raise ValueError(f"{name} has shape {matrix.values.shape}, but needs at least one row.")
    given = matrix.values.toarray() if matrix.is_sparse else to_host(matrix.values)
    with np.errstate(over="ignore"):
        centers: NDArray[Any] = np.asarray(given, dtype)
    if not np.isfinite(centers).all():
        too_large = f"infinity or a value too large for {centers.dtype}"
        found = "NaN" if np.isnan(centers).any() else too_large
        raise ValueError(f"Input {name} contains {found}, but all its values must be finite.")
    if spherical and not centers.any(axis=1).all():
        row = centers.any(axis=1).argmin()
        raise ValueError(f"Row {row} of {name} is zero, but metric='cosine' needs a direction.")
    return centers
