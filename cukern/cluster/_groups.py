"""The public face of what is made from a labeling: lists of rows, and their means."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from .._runtime import INT32, Array, begin_call, origin_of
from .._runtime.interop import to_device
from .._shards import holding, placed, shard_weights, weighted_rows
from ._algorithms.memory import MeansFootprint
from ._algorithms.statistics import means_by_label
from ._checks import check_labels
from ._launch.labels import count_labels, sorted_rows

_MAX_CLUSTERS = 2**28


def group_by_label(labels: Any, n_clusters: int) -> tuple[Any, Any]:
    """List the rows of each cluster, as an inverted file does.

    Parameters
    ----------
    labels : array of shape (n_samples,)
        Integers from 0 to ``n_clusters - 1``.
    n_clusters : int
        Up to 2^28.

    Returns
    -------
    offsets : array of shape (n_clusters + 1,)
    order : array of shape (n_samples,)
        Cluster j has the rows ``order[offsets[j]:offsets[j + 1]]``, in rising order. Both are
        int32, and the same kind of array as `labels`.

    Examples
    --------
    >>> from cukern.cluster import group_by_label
    >>> group_by_label([2, 0, 2, 0], 3)
    (array([0, 2, 2, 4], dtype=int32), array([1, 3, 0, 2], dtype=int32))
    """
    check_scalar(n_clusters, "n_clusters", Integral, min_val=1, max_val=_MAX_CLUSTERS)
    with (origin := origin_of(labels)).running():
        sizes, keys = count_labels(_on_device(check_labels(labels)), int(n_clusters))
        order = sorted_rows(begin_call(labels), keys, int(n_clusters))
        return origin.deliver(np.append(0, np.cumsum(sizes)).astype(INT32)), origin.deliver(order)


def cluster_means(X: Any, labels: Any, n_clusters: int, *, sample_weight: Any = None) -> Any:
    """Return the mean of each cluster's rows. The sums are exact, so no order changes a bit.

    Parameters
    ----------
    X : array-like, sparse matrix, CuPy array, torch tensor or Dask array
        The rows, of shape (n_samples, n_features). Those that do not fit on the GPU are streamed.
    labels : array of shape (n_samples,)
        Integers from 0 to ``n_clusters - 1``.
    n_clusters : int
    sample_weight : array-like of shape (n_samples,), default=None
        A weight for each row, none negative.

    Returns
    -------
    means : array of shape (n_clusters, n_features)
        Dense, and the same kind of array as X, or NumPy for Dask. A cluster with no weight has NaN.

    Examples
    --------
    >>> from cukern.cluster import cluster_means
    >>> cluster_means([[1.0], [8.0], [2.0]], [0, 1, 0], 2)
    array([[1.5],
           [8. ]])
    """
    check_scalar(n_clusters, "n_clusters", Integral, min_val=1, max_val=_MAX_CLUSTERS)
    with (origin := origin_of(X)).running() as device, holding(X, "X") as matrix:
        given, count = check_labels(labels, matrix.n_rows), int(n_clusters)
        if not matrix.n_rows:
            raise ValueError("X has no samples, but needs at least one.")
        with weighted_rows(matrix, sample_weight) as kept:
            numbers = device.download(count_labels(_on_device(given), count)[1])
            with placed(kept.matrix, MeansFootprint(count, matrix.n_features), None) as shards:
                own = shards.split(numbers if kept.rows is None else numbers[kept.rows], INT32)
                means = means_by_label(shards, shard_weights(kept.weights, shards), own, count)
        return origin.deliver(means)


def _on_device(labels: Any) -> Array:
    return to_device(labels, INT32 if labels.dtype == INT32 else np.dtype(np.int64))
