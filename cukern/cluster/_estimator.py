"""The public face of k-means as a scikit-learn estimator."""

from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar, Self

from numpy.random import RandomState
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.callback import with_callbacks
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from .._estimator import GpuEstimator, warn
from .._runtime import origin_of
from .._shards import Matrix, check_weights
from . import _sklearn
from ._checks import METRICS, check_centers, check_enough_rows
from ._fit import Fit, Options
from ._labels import count_clusters
from ._model import Model

_RANDOM_RUNS = 10


class GpuKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, GpuEstimator):
    """K-means clustering on the GPU, with exact labels.

    A drop-in for :class:`sklearn.cluster.KMeans` that also takes CuPy arrays and torch tensors.
    A row's label is always the center at the least float64 distance, with ties going to the lowest
    index, and two fits from the same seed give the same bits.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    init : {"k-means++", "k-means||", "random"}, callable or array-like, default="k-means++"
        How to choose the starting centers. ``"k-means||"`` needs a few passes over the data where
        ``"k-means++"`` needs one a cluster. An array has shape (n_clusters, n_features), and a
        callable gets ``(X, n_clusters, random_state=...)`` and returns one.
    n_init : "auto" or int, default="auto"
        How many runs to make; the one with the least inertia is kept. ``"auto"`` is 10 for
        ``"random"`` or a callable, and 1 otherwise.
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
        "metric": [StrOptions(set(METRICS))],
        "storage_dtype": [StrOptions({"float16"}), None],
        "label_tol": [Interval(Real, 0, 1, closed="both"), None],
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

    def fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X.

        Parameters
        ----------
        X : array-like, sparse matrix, CuPy array or torch tensor of shape (n_samples, n_features)
            The rows. They must be finite.
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            A weight for each row, none negative.

        Returns
        -------
        self : GpuKMeans
            If fitting fails, the estimator is left as it was.
        """
        self._validate_params()
        with self._all_or_nothing(), origin_of(X).running():
            self._fit(X, sample_weight)
        return self

    def fit_predict(self, X: Any, y: object = None, sample_weight: Any = None) -> Any:
        """Cluster the rows of X, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: object = None, sample_weight: Any = None) -> Any:
        """Cluster the rows of X, and return their distances to every center."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: Any) -> Any:
        """Return the index of each row's nearest center, as the same kind of array as X."""
        check_is_fitted(self)
        with (origin := origin_of(X)).running():
            return self._model().labels(self._check_input(X, reset=False), origin)

    def transform(self, X: Any) -> Any:
        """Return each row's distances to every center, as the same kind of array as X."""
        check_is_fitted(self)
        with (origin := origin_of(X)).running():
            return self._model().distances(self._check_input(X, reset=False), origin)

    def score(self, X: Any, y: object = None, sample_weight: Any = None) -> float:
        """Return minus the inertia of X."""
        check_is_fitted(self)
        with origin_of(X).running():
            matrix = self._check_input(X, reset=False)
            return -self._model().score(matrix, check_weights(sample_weight, matrix.n_rows))[1]

    def as_sklearn(self) -> Any:
        """Return scikit-learn's equivalent, which needs neither cukern nor a GPU.

        Returns
        -------
        KMeans or Pipeline
            With ``metric="cosine"``, a Normalizer followed by a KMeans.

        Raises
        ------
        ValueError
            If the centers are so far from the origin that scikit-learn cannot tell them apart.
        """
        return _sklearn.to_sklearn(self)

    @classmethod
    def from_sklearn(cls, estimator: KMeans) -> Self:
        """Return the equivalent of a KMeans, fitted or not. This needs no GPU."""
        return _sklearn.from_sklearn(cls, estimator)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _sklearn_transforms_alike(self) -> bool:
        return self.metric != "cosine"

    def _model(self) -> Model:
        return Model(self.cluster_centers_, "cluster_centers_", spherical=self.metric == "cosine")

    @with_callbacks
    def _fit(self, X: Any, sample_weight: Any) -> None:
        matrix = self._check_input(X, reset=True)
        self._check_against(matrix)
        weights = check_weights(sample_weight, matrix.n_rows)
        random = check_random_state(self.random_state)
        self._n_init = self._count_runs()
        options = Options(
            n_clusters=int(self.n_clusters),
            starts=[self._start(X, matrix, random) for _ in range(self._n_init)],
            max_iter=self.max_iter,
            tol=self.tol,
            label_tol=self.label_tol,
            spherical=self.metric == "cosine",
            packed_only=self.storage_dtype is not None,
            verbose=bool(self.verbose),
        )
        task = self._begin_fit(self._n_init, X, sample_weight)
        run = Fit(matrix, weights, options).best_run(random, task)
        if (distinct := count_clusters(run.labels, options.n_clusters)) < self.n_clusters:
            warn(
                f"Number of distinct clusters ({distinct}) found smaller than n_clusters"
                f" ({self.n_clusters}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
            )
        self.cluster_centers_: NDArray[Any] = run.centers
        self.labels_ = origin_of(X).deliver(run.labels)
        self.inertia_ = run.inertia
        self.n_iter_ = run.n_iter
        task.end(dict)

    def _check_against(self, matrix: Matrix) -> None:
        check_enough_rows(matrix, self.n_clusters)
        if self.storage_dtype is not None and matrix.is_sparse:
            raise ValueError("storage_dtype='float16' needs a dense X, got a sparse matrix.")
        if self.algorithm == "elkan" and self.n_clusters == 1:
            warn(
                "algorithm='elkan' doesn't make sense for a single cluster. Using 'lloyd' instead.",
                RuntimeWarning,
            )

    def _count_runs(self) -> int:
        is_named = isinstance(self.init, str)
        if isinstance(self.n_init, str):
            return (
                _RANDOM_RUNS if callable(self.init) or (is_named and self.init == "random") else 1
            )
        if is_named or callable(self.init):
            return int(self.n_init)
        if self.n_init != 1:
            warn(
                "Explicit initial center position passed: performing only one init in"
                f" {type(self).__name__} instead of n_init={self.n_init}.",
                RuntimeWarning,
            )
        return 1

    def _start(self, X: Any, matrix: Matrix, random: RandomState) -> str | NDArray[Any]:
        start = self.init
        if isinstance(start, str):
            return str(start)
        if callable(start):
            rows = matrix.values if origin_of(X).library == "numpy" else X
            start = start(rows, self.n_clusters, random_state=random)
        centers = check_centers(
            start, "init", matrix.result_dtype, spherical=self.metric == "cosine"
        )
        mismatch = f"The shape of the initial centers {centers.shape} does not match the number of"
        if len(centers) != self.n_clusters:
            raise ValueError(f"{mismatch} clusters {self.n_clusters}.")
        if centers.shape[1] != matrix.n_features:
            raise ValueError(f"{mismatch} features of the data {matrix.n_features}.")
        return centers
