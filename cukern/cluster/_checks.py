"""Checks that the estimator and the functions share."""

from typing import Any

from numpy.typing import DTypeLike, NDArray

from .._linalg import DenseRows
from .._runtime import DType
from .._runtime.interop import as_dense, is_cupy, to_device
from .._shards import Matrix, WeightedRows, check_matrix, finite_on_host
from .._shards.matrix import MAX_SIDE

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
    check_some_centers(centers.shape, name)
    if spherical:
        check_directions(centers.any(axis=1), name)
    return centers


def check_start(values: Any, dtype: DType, *, spherical: bool) -> NDArray[Any] | DenseRows:
    """Return `init` as `check_centers` does, or where it is if a fit can use it on the device.

    Then its values are checked when they are measured.
    """
    matrix = check_matrix(values, "init")
    if is_cupy(matrix.values) and matrix.dtype.itemsize <= dtype.itemsize and not spherical:
        return DenseRows(to_device(matrix.values, matrix.dtype))
    return check_centers(matrix.values, "init", dtype, spherical=spherical)


def check_some_centers(shape: tuple[int, ...], name: str) -> None:
    if not shape[0]:
        raise ValueError(f"{name} has shape {shape}, but needs at least one row.")


def check_directions(is_nonzero: Any, name: str) -> None:
    if not is_nonzero.all():
        row = is_nonzero.argmin()
        raise ValueError(f"Row {row} of {name} is zero, but metric='cosine' needs a direction.")


def check_metric(metric: str) -> None:
    """Fixed centers can also be ranked by inner products, which k-means cannot minimize."""
    if metric not in (*METRICS, "inner_product"):
        raise ValueError(
            f"metric must be 'euclidean', 'cosine' or 'inner_product', got {metric!r}."
        )


def check_labels(labels: Any, n_rows: int | None = None) -> Any:
    """Return clusters' numbers as a NumPy or CuPy array. Their range is not checked."""
    values = as_dense(labels, "labels")
    if values.dtype.kind not in "iu" and values.size:
        raise TypeError(f"labels must be integers, got dtype {values.dtype}.")
    if values.ndim != 1 or n_rows not in (None, len(values)) or len(values) > MAX_SIDE:
        wanted = f"one axis of at most {MAX_SIDE:,}" if n_rows is None else f"the shape {(n_rows,)}"
        raise ValueError(f"labels has shape {values.shape}, but needs {wanted}.")
    return values
