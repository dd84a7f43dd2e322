"""Checks that the estimator and the functions share."""

from typing import Any

from numpy.typing import DTypeLike, NDArray

from .._shards import Matrix, WeightedRows, finite_on_host

METRICS = ("euclidean", "cosine")


def check_enough_rows(matrix: Matrix, n_clusters: int) -> None:
    if matrix.n_rows < n_clusters:
        raise ValueError(f"n_samples={matrix.n_rows} should be >= n_clusters={n_clusters}.")


def check_enough_weighted(kept: WeightedRows, n_clusters: int) -> None:
    if kept.rows is not None and len(kept.rows) < n_clusters:
        raise ValueError(
            f"n_clusters={n_clusters} needs {n_clusters} rows of positive sample_weight, got"
            f" {len(kept.rows)}."
        )
    check_enough_rows(kept.matrix, n_clusters)


def check_same_features(shape: tuple[int, ...], name: str, matrix: Matrix) -> None:
    if matrix.n_features != shape[1]:
        raise ValueError(
            f"{name} has shape {shape}, but needs the {matrix.n_features} features that"
            f" {matrix.name} has."
        )


def check_centers(values: Any, name: str, dtype: DTypeLike, *, spherical: bool) -> NDArray[Any]:
    """Return given centers as a dense NumPy array of `dtype`."""
    centers = finite_on_host(values, name, dtype)
    if not len(centers):
        raise ValueError(f"{name} has shape {centers.shape}, but needs at least one row.")
    if spherical and not centers.any(axis=1).all():
        row = centers.any(axis=1).argmin()
        raise ValueError(f"Row {row} of {name} is zero, but metric='cosine' needs a direction.")
    return centers
