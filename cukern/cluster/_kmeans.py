"""The public face of k-means as a scikit-learn estimator."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike
from sklearn.callback import with_callbacks
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, RealNotInt, StrOptions
from sklearn.utils.random import sample_without_replacement

from .._estimator import MAX_MEMORY, MAX_RUNS, Task, adopt, warn
from .._runtime.interop import take_rows
from .._shards import DaskMatrix, Matrix, WeightedRows, weighted_rows
from . import _sklearn
from ._algorithms.runs import Options
from ._algorithms.setup import fitting
from ._base import BaseKMeans
from ._checks import METRICS, check_enough_weighted
from ._launch.labels import count_clusters

_RANDOM_RUNS = 10


class GpuKMeans(BaseKMeans):
    """K-means clustering on the GPU, with exact labels.

    A drop-in for :class:`sklearn.cluster.KMeans` that also takes CuPy, torch and Dask arrays.
    A row's label is always the center at the least float64 distance, with ties going to the lowest
    index, and two fits from the same seed give the same bits.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    init : {"k-means++", "k-means||", "random"}, callable or array-like, default="k-means++"
        How to choose the starting centers. ``"k-means||"`` needs the fewest passes over the data.
        ``"k-means++"`` makes scikit-learn's draws on up to 131,072 rows. An array has shape
        (n_clusters, n_features), and a callable gets ``(X, n_clusters, random_state=...)`` and
        returns one.
    n_init : "auto" or int, default="auto"
        How many runs to make, up to 100,000; the one with the least inertia is kept. ``"auto"`` is
        10 for ``"random"`` or a callable, and 1 otherwise.
    max_iter : int, default=300
        The most iterations in a run.
    tol : float, default=1e-4
        Stop once the centers' squared moves add up to at most this share of the features' mean
        variance.
    verbose : int, default=0
        Print each iteration's inertia.
    random_state : int, RandomState or None, default=None
        Seeds the choice of starting centers.
    copy_x : bool, default=True
        Accepted for compatibility. X is never changed.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Accepted for compatibility. Both give the same result by the same kernels.
    metric : {"euclidean", "cosine"}, default="euclidean"
        With ``"cosine"``, rows count by their direction, centers have unit length, and a distance
        is 1 - cosine. A zero row is at distance 1 from every center.
    storage_dtype : {None, "float16"}, default=None
        With ``"float16"``, the iterations see only a centered, scaled float16 copy of dense X, and
        a host array is never on the device as a whole. `labels_` and `inertia_` still come from
        the original rows.
    label_tol : float or None, default=0.0
        Stop once at most this share of the labels changes in an iteration. ``None`` with ``tol=0``
        runs exactly `max_iter` iterations.
    max_memory : int, default=None
        The bytes of device memory that a call may allocate, on each Dask worker if there are any.
        Rows that do not fit in that, or in the free memory, are streamed from the host.
    max_samples : int or float, default=None
        Train on at most this many rows, or this share of them, drawn without replacement. All rows
        still get labels and count in `inertia_`. 256 rows for each cluster are usually enough.
    min_cluster_share : float, default=0.0
        Up to 0.5. A cluster with less than this share of the mean weight has its center moved into
        a large one. That evens the sizes out at some cost in inertia, but guarantees no size.

    Attributes
    ----------
    cluster_centers_ : numpy.ndarray of shape (n_clusters, n_features)
        float64 for float64 or integer input, and float32 otherwise.
    labels_ : array of shape (n_samples,)
        The same as ``predict(X)``, and the same kind of array as X.
    inertia_ : float
        The weighted sum of squared distances to the nearest centers, or of 1 - cosine.
    n_iter_ : int
        The number of iterations in the run that was kept.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : numpy.ndarray of shape (n_features,)
        Their names, if X had names that are all strings.

    Examples
    --------
    >>> from cukern import GpuKMeans
    >>> X = [[1, 2], [1, 4], [1, 0], [10, 2], [10, 4], [10, 0]]
    >>> model = GpuKMeans(n_clusters=2, random_state=0).fit(X)
    >>> model.cluster_centers_
    array([[10.,  2.],
           [ 1.,  2.]])
    >>> model.predict([[0, 0], [12, 3]])
    array([1, 0], dtype=int32)
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **KMeans._parameter_constraints,
        "init": [StrOptions({"k-means++", "k-means||", "random"}), callable, "array-like"],
        "n_init": [StrOptions({"auto"}), Interval(Integral, 1, MAX_RUNS, closed="both")],
        "metric": [StrOptions(set(METRICS))],
        "storage_dtype": [StrOptions({"float16"}), None],
        "label_tol": [Interval(Real, 0, 1, closed="both"), None],
        "max_memory": MAX_MEMORY,
        "max_samples": [
            Interval(Integral, 1, None, closed="left"),
            Interval(RealNotInt, 0, 1, closed="right"),
            None,
        ],
        "min_cluster_share": [Interval(Real, 0, 0.5, closed="both")],
    }
    _gained: ClassVar[dict[str, Any]] = {
        **BaseKMeans._gained,
        "max_samples": None,
        "min_cluster_share": 0.0,
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | Callable[..., ArrayLike] | ArrayLike = "k-means++",
        n_init: str | int = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: int | RandomState | None = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        storage_dtype: str | None = None,
        label_tol: float | None = 0.0,
        max_memory: float | None = None,
        max_samples: float | None = None,
        min_cluster_share: float = 0.0,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.storage_dtype = storage_dtype
        self.label_tol = label_tol
        self.max_memory = max_memory
        self.max_samples = max_samples
        self.min_cluster_share = min_cluster_share

    def as_sklearn(self) -> Any:
        """Return scikit-learn's equivalent, which needs neither cukern nor a GPU.

        Returns
        -------
        KMeans or Pipeline
            A KMeans. A Normalizer comes before it for ``metric="cosine"``, and a conversion to
            float64 where scikit-learn's float32 arithmetic would predict other labels.

        Raises
        ------
        ValueError
            If the centers are so far from the origin that it would do so in float64 too.
        """
        return _sklearn.to_sklearn(self)

    @classmethod
    def from_sklearn(cls, estimator: KMeans) -> Self:
        """Return the equivalent of a KMeans, fitted or not. This needs no GPU."""
        return adopt(cls, estimator, KMeans, _sklearn.FITTED)

    @with_callbacks
    def _fit(self, X: Any, y: object, sample_weight: Any) -> None:
        random = check_random_state(self.random_state)
        with self._holding(X, reset=True) as matrix:
            with weighted_rows(matrix, sample_weight) as kept:
                self._check_against(kept)
                with self._sampled(matrix, kept, random) as sample:
                    task = self._fit_rows(X, y, sample_weight, sample, random)
                    is_partial, is_sampled = sample.rows is not None, sample is not kept
            if is_sampled:
                self.labels_, self.inertia_ = self._label_and_score(X, matrix, sample_weight)
            elif is_partial:
                self.labels_ = self._label_all(X, matrix)
            task.end(dict)

    @contextmanager
    def _sampled(
        self, matrix: Matrix, kept: WeightedRows, random: RandomState
    ) -> Iterator[WeightedRows]:
        """Give the rows to train on. A sample is copied, so that no pass reads a file again."""
        n_rows, most = kept.matrix.n_rows, self.max_samples or kept.matrix.n_rows
        count = int(most) if isinstance(most, Integral) else round(most * n_rows)
        if count >= n_rows:
            yield kept
            return
        if count < self.n_clusters:
            raise ValueError(
                f"max_samples gives {count:,} rows, but n_clusters={self.n_clusters} needs as many."
            )
        drawn = np.sort(sample_without_replacement(n_rows, count, random_state=random))
        rows = drawn if kept.rows is None else kept.rows[drawn]
        weights = None if kept.weights is None else take_rows(kept.weights, drawn)
        is_remote = isinstance(matrix, DaskMatrix)
        with matrix.viewing(rows) if is_remote else nullcontext(matrix.take(rows)) as sample:
            yield WeightedRows(sample, weights, rows)

    def _fit_rows(
        self, X: Any, y: object, sample_weight: Any, kept: WeightedRows, random: RandomState
    ) -> Task:
        matrix = kept.matrix
        self._n_init = self._count_runs(_RANDOM_RUNS)
        options = Options(
            n_clusters=int(self.n_clusters),
            starts=[self._start(X, matrix, random, kept.rows) for _ in range(self._n_init)],
            max_iter=int(self.max_iter),
            tol=self.tol,
            label_tol=self.label_tol,
            spherical=self.metric == "cosine",
            packed_only=self.storage_dtype is not None,
            verbose=bool(self.verbose),
            max_memory=self.max_memory,
            min_cluster_share=float(self.min_cluster_share),
        )
        with fitting(matrix, kept.weights, options) as fit:
            task = self._begin_fit(self._n_init, X, y, sample_weight)
            run = fit.best_run(random, task)
            if (distinct := count_clusters(run.labels, options.n_clusters)) < self.n_clusters:
                warn(
                    f"Number of distinct clusters ({distinct}) found smaller than n_clusters"
                    f" ({self.n_clusters}). Possibly due to duplicate points in X.",
                    ConvergenceWarning,
                )
            self.cluster_centers_ = run.centers
            if kept.rows is None:
                self.labels_ = self._deliver_labels(X, matrix, run.labels)
        self.inertia_ = run.inertia
        self.n_iter_ = run.n_iter
        return task

    def _check_against(self, kept: WeightedRows) -> None:
        check_enough_weighted(kept, self.n_clusters)
        if self.storage_dtype is not None and kept.matrix.is_sparse:
            raise ValueError("storage_dtype='float16' needs a dense X, got a sparse matrix.")
        if self.algorithm == "elkan" and self.n_clusters == 1:
            warn(
                "algorithm='elkan' doesn't make sense for a single cluster. Using 'lloyd' instead.",
                RuntimeWarning,
            )
