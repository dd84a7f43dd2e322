"""The public face of choosing the number of clusters."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils import check_random_state, check_scalar

from .._estimator import check_integers
from .._plots import draw_curves
from .._runtime import origin_of
from .._runtime.interop import to_host
from .._shards import check_matrix, resident
from .._shards.matrix import MAX_SIDE
from ._checks import check_enough_rows
from ._kmeans import GpuKMeans
from ._silhouettes import silhouettes_of


@dataclass(frozen=True, eq=False)
class ClusterSurvey:
    """The result of `survey_clusters`, which describes its attributes."""

    n_clusters: NDArray[np.int64]
    inertia: NDArray[np.float64]
    silhouette: NDArray[np.float64]
    centers: dict[int, NDArray[Any]] = field(repr=False)

    def plot(self, ax: Any = None) -> Any:
        """Draw the inertia and the silhouette against the number of clusters, with Matplotlib.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.

        Returns
        -------
        ax : matplotlib.axes.Axes
            With the inertia. The silhouette is on a twin of them, whose scale is on the right.
        """
        curves = {"Inertia": self.inertia, "Silhouette": self.silhouette}
        return draw_curves(ax, "Clusters", self.n_clusters, curves)


def survey_clusters(
    X: Any, n_clusters: Iterable[int], *, sample_size: int | None = None, **kmeans_options: Any
) -> ClusterSurvey:
    """Fit k-means with each number of clusters, on one copy of X on the GPU, and score the fits.

    Parameters
    ----------
    X : array-like, sparse matrix, CuPy array or torch tensor of shape (n_samples, n_features)
        It must be finite, and fit on the GPU.
    n_clusters : iterable of int
    sample_size : int, default=None
        Take every silhouette on the same so many rows. By default it is on all, which takes a time
        in proportion to the square of their number.
    **kmeans_options
        Other parameters of :class:`GpuKMeans`, except for `max_memory`.

    Returns
    -------
    survey : object
        `n_clusters` is a NumPy array, in the given order. For each, `inertia` has the fit's, and
        `silhouette` its mean silhouette in the fit's metric, or NaN if it has one cluster or no
        fewer than rows. ``centers[k]`` has its centers, and ``plot(ax=None)`` draws both curves.

    Examples
    --------
    >>> from cukern.cluster import survey_clusters
    >>> survey = survey_clusters([[0.0], [1.0], [8.0], [9.0]], [2, 3], random_state=0)
    >>> survey.inertia, survey.silhouette.round(2)
    (array([1. , 0.5]), array([0.87, 0.43]))
    """
    counts = check_integers(n_clusters, "n_clusters", least=1, most=MAX_SIDE)
    if sample_size is not None:
        check_scalar(sample_size, "sample_size", Integral, min_val=1)
    if "max_memory" in kmeans_options:
        raise TypeError("survey_clusters takes no max_memory, because X stays on the GPU.")
    (template := GpuKMeans(**kmeans_options))._validate_params()
    inertias, scores, centers = [], [], {}
    with origin_of(X).running() as device:
        check_enough_rows(matrix := check_matrix(X, "X"), max(counts))
        scored = matrix = resident(matrix)
        rows: Any = slice(None)
        if sample_size is not None:
            random = check_random_state(clone(template).random_state)
            scored = matrix.take(rows := random.permutation(matrix.n_rows)[:sample_size])
        for count in counts:
            model = clone(template).set_params(n_clusters=count).fit(matrix.values)
            labels, score = to_host(model.labels_)[rows], np.nan
            if 1 < np.count_nonzero(np.bincount(labels)) < len(labels):
                each = silhouettes_of(scored, labels, spherical=model.metric == "cosine")
                score = device.download(each).mean(dtype=np.float64)
            inertias.append(model.inertia_)
            scores.append(score)
            centers[count] = model.cluster_centers_
    return ClusterSurvey(np.array(counts), np.array(inertias), np.array(scores), centers)
