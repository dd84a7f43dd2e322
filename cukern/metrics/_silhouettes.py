"""The public face of silhouettes."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.random import RandomState
from sklearn.utils import check_random_state, check_scalar

from .._runtime import origin_of
from .._shards import check_matrix
from ..cluster._silhouettes import is_spherical, read_labels, silhouettes_of


def silhouette_samples(X: Any, labels: Any, *, metric: str = "euclidean") -> Any:
    """Return each row's silhouette, as :func:`sklearn.metrics.silhouette_samples` does.

    That is ``(b - a) / max(a, b)``, where a is its mean distance to the rest of its cluster, and b
    the least to another cluster. A row that is alone in its cluster gets 0.

    Parameters
    ----------
    X : array-like, sparse matrix, CuPy array or torch tensor of shape (n_samples, n_features)
        It must be finite, and fit on the GPU.
    labels : array-like of shape (n_samples,)
        Numbers or strings, with from 2 to ``n_samples - 1`` distinct values.
    metric : {"euclidean", "cosine"}, default="euclidean"

    Returns
    -------
    silhouettes : array of shape (n_samples,)
        The same kind of array as X. float64 for float64 or integer input, and float32 otherwise.

    Examples
    --------
    >>> from cukern.metrics import silhouette_samples
    >>> silhouette_samples([[0.0], [1.0], [5.0]], ["a", "a", "b"])
    array([0.8 , 0.75, 0.  ])
    """
    spherical = is_spherical(metric)
    with (origin := origin_of(X)).running():
        given = read_labels(labels, (matrix := check_matrix(X, "X")).n_rows)
        return origin.deliver(silhouettes_of(matrix, given, spherical=spherical))


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: int | RandomState | None = None,
) -> float:
    """Return the mean silhouette, as :func:`sklearn.metrics.silhouette_score` does.

    Parameters
    ----------
    X, labels, metric
        As in :func:`silhouette_samples`.
    sample_size : int, default=None
        Score only so many rows, among themselves. By default all rows are scored.
    random_state : int, RandomState or None, default=None
        The same seed draws scikit-learn's sample.

    Examples
    --------
    >>> from cukern.metrics import silhouette_score
    >>> round(silhouette_score([[0.0], [1.0], [5.0]], [0, 0, 1]), 3)
    0.517
    """
    spherical = is_spherical(metric)
    if sample_size is not None:
        check_scalar(sample_size, "sample_size", Integral, min_val=1)
    if not isinstance(random_state, Integral | RandomState | None):
        raise TypeError(f"random_state must be an integer or a RandomState, got {random_state!r}.")
    with origin_of(X).running() as device:
        given = read_labels(labels, (matrix := check_matrix(X, "X")).n_rows)
        if sample_size is not None:
            rows = check_random_state(random_state).permutation(matrix.n_rows)[:sample_size]
            matrix, given = matrix.take(rows), given[rows]
        scores = device.download(silhouettes_of(matrix, given, spherical=spherical))
        return float(scores.mean(dtype=np.float64))
