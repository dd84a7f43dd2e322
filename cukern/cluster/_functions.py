"""The public face of k-means as plain functions."""

from collections.abc import Callable, Sized
from numbers import Integral
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state, check_scalar

from .._runtime import origin_of
from .._shards import holding, placed, shard_weights, weighted_rows
from ._algorithms.blockwise import shard_of
from ._algorithms.memory import FitFootprint
from ._algorithms.runs import Options
from ._algorithms.seeding import plusplus_rows
from ._algorithms.statistics import compute_stats
from ._batched.dispatch import BatchedKMeans, BatchFit
from ._batched.inputs import Batch
from ._checks import check_enough_rows, check_enough_weighted
from ._kmeans import GpuKMeans

_MAX_TRIALS = 1000


def k_means(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    init: str | Callable[..., ArrayLike] | ArrayLike = "k-means++",
    n_init: str | int = "auto",
    max_iter: int = 300,
    verbose: bool = False,
    tol: float = 1e-4,
    random_state: int | RandomState | None = None,
    copy_x: bool = True,
    algorithm: str = "lloyd",
    return_n_iter: bool = False,
) -> tuple[Any, ...]:
    """Cluster the rows of X, as :func:`sklearn.cluster.k_means` does.

    The parameters are those of :class:`GpuKMeans` and its `fit`.

    Returns
    -------
    centers : array of shape (n_clusters, n_features)
    labels : array of shape (n_samples,)
        Both are the same kind of array as X.
    inertia : float
    n_iter : int
        Only with `return_n_iter`.

    Examples
    --------
    >>> from cukern.cluster import k_means
    >>> centers, labels, inertia = k_means([[0.0], [1.0], [8.0], [9.0]], 2, random_state=0)
    >>> centers.ravel(), inertia
    (array([8.5, 0.5]), 1.0)
    """
    model = GpuKMeans(
        n_clusters,
        init=init,
        n_init=n_init,
        max_iter=max_iter,
        verbose=verbose,
        tol=tol,
        random_state=random_state,
        copy_x=copy_x,
        algorithm=algorithm,
    ).fit(X, sample_weight=sample_weight)
    with (origin := origin_of(X)).running():
        result = origin.deliver(model.cluster_centers_), model.labels_, model.inertia_
    return (*result, model.n_iter_) if return_n_iter else result


def k_means_batched(
    X: Any,
    n_clusters: int,
    *,
    init: str | ArrayLike = "k-means++",
    max_iter: int = 300,
    tol: float = 1e-4,
    metric: str = "euclidean",
    random_state: int | RandomState | None = None,
) -> BatchedKMeans:
    """Solve many independent k-means problems of one shape, which share their launches.

    Each gets what a :class:`GpuKMeans` with ``n_init=1`` would give it, if those fits took their
    draws in turn from one `random_state`.

    Parameters
    ----------
    X : dense array, CuPy array or torch tensor of shape (n_problems, n_samples, n_features)
        Of any strides. It must be finite.
    n_clusters : int
    init : {"k-means++", "random"} or array, default="k-means++"
        An array has shape (n_problems, n_clusters, n_features), or lacks the first axis.
    max_iter, tol, metric, random_state
        As in :class:`GpuKMeans`. Each problem stops for itself.

    Returns
    -------
    result : object
        With `cluster_centers` of shape (n_problems, n_clusters, n_features), `labels` of shape
        (n_problems, n_samples), and `inertia` and `n_iter` of shape (n_problems,). All are the same
        kind of array as X.

    Examples
    --------
    >>> from cukern.cluster import k_means_batched
    >>> X = [[[0.0], [1.0], [8.0]], [[0.0], [7.0], [8.0]]]
    >>> k_means_batched(X, 2, init=[[0.0], [9.0]]).labels
    array([[0, 0, 1],
           [0, 1, 1]], dtype=int32)
    """
    if callable(init) or (isinstance(init, str) and init not in ("k-means++", "random")):
        raise ValueError(f"init must be 'k-means++', 'random' or an array, got {init!r}.")
    shared: dict[str, Any] = {"max_iter": max_iter, "tol": tol}
    GpuKMeans(n_clusters, metric=metric, random_state=random_state, **shared)._validate_params()
    options = Options(int(n_clusters), [], spherical=metric == "cosine", **shared)
    with (origin := origin_of(X)).running():
        batch, start = Batch(X), init
        check_enough_rows(batch.each, n_clusters)
        if not isinstance(start, str):
            dtype = batch.each.result_dtype
            start = batch.check_centers(start, "init", dtype, spherical=options.spherical)
            if (count := start.shape[1]) != n_clusters:
                raise ValueError(f"init has {count} centers, but n_clusters is {n_clusters}.")
        return BatchFit(batch, options, check_random_state(random_state)).run(start, origin)


def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: int | RandomState | None = None,
    n_local_trials: int | None = None,
) -> tuple[Any, Any]:
    """Choose starting centers by greedy k-means++, as :func:`sklearn.cluster.kmeans_plusplus` does.

    Parameters
    ----------
    X : array-like, sparse matrix, CuPy array, torch tensor or Dask array
        The rows to choose from, of shape (n_samples, n_features).
    n_clusters : int
        How many to choose.
    sample_weight : array-like of shape (n_samples,), default=None
        A weight for each row, none negative.
    x_squared_norms : array-like of shape (n_samples,), default=None
        Accepted for compatibility. Distances are computed without it.
    random_state : int, RandomState or None, default=None
        From the same seed, float64 input of up to 131,072 rows gives scikit-learn's choice. More
        rows give other draws from the same distribution.
    n_local_trials : int, default=None
        How many rows to try for each center, up to 1,000. The default is
        ``2 + int(log(n_clusters))``.

    Returns
    -------
    centers : array of shape (n_clusters, n_features)
    indices : array of shape (n_clusters,)
        Their rows in X. Both are the same kind of array as X.

    Examples
    --------
    >>> from cukern.cluster import kmeans_plusplus
    >>> centers, indices = kmeans_plusplus([[0.0], [1.0], [8.0], [9.0]], 2, random_state=0)
    >>> indices
    array([2, 1])
    """
    check_scalar(n_clusters, "n_clusters", Integral, min_val=1)
    if n_local_trials is not None:
        check_scalar(n_local_trials, "n_local_trials", Integral, min_val=1, max_val=_MAX_TRIALS)
    if not isinstance(x_squared_norms, Sized | None):
        raise TypeError(f"x_squared_norms must be an array, got {type(x_squared_norms).__name__}.")
    GpuKMeans(random_state=random_state)._validate_params()
    random = check_random_state(random_state)
    with (origin := origin_of(X)).running() as device, holding(X, "X") as matrix:
        check_enough_rows(matrix, n_clusters)
        if x_squared_norms is not None and len(x_squared_norms) != matrix.n_rows:
            raise ValueError(
                f"The length of x_squared_norms {len(x_squared_norms)} should be equal to the"
                f" length of n_samples {matrix.n_rows}."
            )
        with weighted_rows(matrix, sample_weight) as kept:
            check_enough_weighted(kept, n_clusters)
            footprint = FitFootprint.of(kept.matrix, int(n_clusters))
            with placed(kept.matrix, footprint, None) as shards:
                weights = shard_weights(kept.weights, shards)
                found = compute_stats(shards, n_clusters=int(n_clusters))
                shard = shard_of(shards, weights, found.frame, packed_only=False)
                seeds = plusplus_rows(shard, found, int(n_clusters), random, n_local_trials)
                centers = device.download(shard.gather(seeds)).astype(matrix.result_dtype)
        rows = device.download(seeds).astype(np.intp)
        return origin.deliver(centers), origin.deliver(
            rows if kept.rows is None else kept.rows[rows]
        )
