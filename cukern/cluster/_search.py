"""The public face of finding rows' nearest centers."""

from numbers import Integral
from typing import Any

from sklearn.utils import check_scalar

from .._estimator import check_max_memory
from .._runtime import origin_of
from .._runtime.interop import count_axes
from .._shards import describe
from .._shards.matrix import MAX_SIDE
from ._algorithms.codebook import Codebook
from ._algorithms.packed import PackedCenters
from ._algorithms.snapshot import Snapshot
from ._batched.dispatch import assign_batch
from ._batched.inputs import Batch
from ._checks import check_metric


def pack_centers(centers: Any, *, metric: str = "euclidean") -> PackedCenters:
    """Prepare centers once, for many calls of :func:`assign_clusters` or :func:`nearest_centers`.

    Parameters
    ----------
    centers : array of shape (n_clusters, n_features)
        They are copied to the device that they are on, or else to the current one. Later changes
        to the array are not followed.
    metric : {"euclidean", "cosine", "inner_product"}, default="euclidean"
        The calls must name the same one.

    Returns
    -------
    packed : PackedCenters
        Pass it as `centers`. It takes 10 bytes for each value, and cannot be pickled.

    Examples
    --------
    >>> from cukern.cluster import assign_clusters, pack_centers
    >>> packed = pack_centers([[4.0, 0.0], [0.0, 0.0]])
    >>> assign_clusters([[0.0, 1.0], [7.0, 4.0]], packed)
    array([1, 0], dtype=int32)
    """
    check_metric(metric)
    with origin_of(centers).running():
        snapshot = Snapshot.of(centers, "centers", spherical=metric == "cosine")
        return PackedCenters(snapshot.packed(by_product=metric == "inner_product"), metric)


def assign_clusters(
    X: Any,
    centers: Any,
    *,
    metric: str = "euclidean",
    return_distance: bool = False,
    max_memory: float | None = None,
) -> Any:
    """Find each row's nearest center, exactly.

    Parameters
    ----------
    X : array-like, sparse matrix, CuPy array, torch tensor or Dask array
        The rows, of shape (n_samples, n_features). A dense X may be a batch of problems, of shape
        (n_problems, n_samples, n_features); then the results have that first axis too.
    centers : array of shape (n_clusters, n_features), or the result of :func:`pack_centers`
        They are used at their own precision, whatever that of X. For a batch they may have the
        shape (n_problems, n_clusters, n_features).
    metric : {"euclidean", "cosine", "inner_product"}, default="euclidean"
        With ``"cosine"`` the distance is 1 - cosine. With ``"inner_product"`` the nearest center is
        that of the greatest product, which is returned in place of the distance.
    return_distance : bool, default=False
        Whether to return the distances too.
    max_memory : int, default=None
        The bytes of device memory that the call may allocate. Host rows go there in blocks.

    Returns
    -------
    labels : array of shape (n_samples,)
        The center at the least float64 distance; ties go to the lowest index.
    distances : array of shape (n_samples,)
        Only with `return_distance`. Both are the same kind of array as X.

    Examples
    --------
    >>> from cukern.cluster import assign_clusters
    >>> assign_clusters([[0.0, 1.0], [7.0, 4.0]], [[4.0, 0.0], [0.0, 0.0]], return_distance=True)
    (array([1, 0], dtype=int32), array([1., 5.]))
    """
    codebook = _codebook(centers, metric, max_memory)
    with (origin := origin_of(X)).running():
        if count_axes(X) == 3:
            return assign_batch(Batch(X), codebook, origin, return_distance=return_distance)
        find = codebook.labels_and_distances if return_distance else codebook.labels
        return find(X, describe(X, "X"))


def nearest_centers(
    X: Any,
    centers: Any,
    n_nearest: int,
    *,
    metric: str = "euclidean",
    return_distance: bool = False,
    max_memory: float | None = None,
) -> Any:
    """Find each row's `n_nearest` nearest centers, exactly, without storing all the distances.

    Parameters
    ----------
    X : array-like, sparse matrix, CuPy array, torch tensor or Dask array
        The rows, of shape (n_samples, n_features).
    centers : array of shape (n_clusters, n_features), or the result of :func:`pack_centers`
    n_nearest : int
        At most n_clusters.
    metric, return_distance, max_memory
        As in :func:`assign_clusters`.

    Returns
    -------
    labels : array of shape (n_samples, n_nearest)
        The best first, by their float64 values; ties go to the lowest index. The first column is
        the result of :func:`assign_clusters`.
    distances : array of shape (n_samples, n_nearest)
        Only with `return_distance`. Both are the same kind of array as X.

    Examples
    --------
    >>> from cukern.cluster import nearest_centers
    >>> nearest_centers([[0.0], [7.0]], [[4.0], [0.0], [9.0]], 2)
    array([[1, 0],
           [2, 0]], dtype=int32)
    """
    check_scalar(n_nearest, "n_nearest", Integral, min_val=1, max_val=MAX_SIDE)
    codebook = _codebook(centers, metric, max_memory)
    with origin_of(X).running():
        found = codebook.ranked(X, describe(X, "X"), int(n_nearest), bool(return_distance))
    return found if return_distance else found[0]


def _codebook(centers: Any, metric: str, max_memory: float | None) -> Codebook:
    check_metric(metric)
    if isinstance(centers, PackedCenters) and centers.metric != metric:
        raise ValueError(f"metric is {metric!r}, but centers were packed for {centers.metric!r}.")
    check_max_memory(max_memory)
    return Codebook(centers, "centers", metric, max_memory)
