"""The public face of mini-batch k-means as a scikit-learn estimator."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike, NDArray
from sklearn.callback import with_callbacks
from sklearn.cluster import MiniBatchKMeans
from sklearn.utils import check_random_state

from .._estimator import MAX_MEMORY, Task, adopt, warn
from .._runtime import ceil_div
from .._runtime.interop import to_host
from .._shards import Matrix, WeightedRows, weighted_rows
from . import _sklearn
from ._algorithms.codebook import Codebook
from ._algorithms.minibatch import EarlyStopping, Learner, Sampler
from ._algorithms.runs import Fit, Options, Start
from ._algorithms.setup import fitting
from ._base import BaseKMeans
from ._checks import check_enough_weighted
from ._kmeans import GpuKMeans
from ._launch.distances import unscale_inertia

_RANDOM_RUNS = 3


class GpuMiniBatchKMeans(BaseKMeans):
    """K-means from small batches of rows, with exact labels.

    A drop-in for :class:`sklearn.cluster.MiniBatchKMeans` that also takes CuPy, torch and Dask
    arrays. From the same seed, float64 input follows its steps. Use `partial_fit` for rows that
    arrive over time.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "k-means||", "random"}, callable or array-like, default="k-means++"
        As in `GpuKMeans`, but on a sample of the rows.
    max_iter : int, default=100
        The most rows to draw, in multiples of the number that X has.
    batch_size : int, default=1024
        The rows in a step. A step's launches cost more than a few thousand rows do, so larger
        batches make better use of a GPU.
    verbose : int, default=0
        Print each step's inertia.
    compute_labels : bool, default=True
        Whether to end by labeling every row.
    random_state : int, RandomState or None, default=None
        Seeds the start, the batches and the reassignments.
    tol : float, default=0.0
        If positive, stop once the centers' squared moves add up to at most this share of the
        features' mean variance.
    max_no_improvement : int or None, default=10
        Stop once so many steps in a row have not lowered a running mean of the inertia.
    init_size : int, default=None
        The rows in the sample for the start. By default it is three batches, or three rows for each
        cluster if that would be fewer rows than clusters.
    n_init : "auto" or int, default="auto"
        How many starts to try; the steps go on from the best. ``"auto"`` is 3 for ``"random"`` or a
        callable, and 1 otherwise.
    reassignment_ratio : float, default=0.01
        Centers that have seen less than this share of the heaviest's weight move to random rows.
    metric, max_memory
        As in `GpuKMeans`.

    Attributes
    ----------
    cluster_centers_ : numpy.ndarray of shape (n_clusters, n_features)
        float64 for float64 or integer input, and float32 otherwise.
    labels_ : array of shape (n_samples,)
        With `compute_labels`, those of the latest X, and the same kind of array.
    inertia_ : float
        That of the latest X. Without `compute_labels`, `fit` estimates it from the batches.
    n_iter_ : int
        How many times as many rows `fit` drew as X has, rounded up.
    n_steps_ : int
        The number of batches.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : numpy.ndarray of shape (n_features,)
        Their names, if X had names that are all strings.

    Examples
    --------
    >>> from cukern import GpuMiniBatchKMeans
    >>> model = GpuMiniBatchKMeans(n_clusters=2, random_state=0)
    >>> for batch in [[0.0], [10.0]], [[2.0], [12.0]]:
    ...     model = model.partial_fit(batch)
    >>> model.cluster_centers_.ravel()
    array([11.,  1.])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **MiniBatchKMeans._parameter_constraints,
        **{name: GpuKMeans._parameter_constraints[name] for name in ("init", "n_init", "metric")},
        "max_memory": MAX_MEMORY,
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | Callable[..., ArrayLike] | ArrayLike = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: int | RandomState | None = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: str | int = "auto",
        reassignment_ratio: float = 0.01,
        metric: str = "euclidean",
        max_memory: float | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.max_memory = max_memory

    def partial_fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Take one step, with all of X as its batch. The first call also chooses the start.

        The arguments are those of `fit`. If this fails, the estimator is left as it was.
        """
        is_first = not hasattr(self, "cluster_centers_")
        with self._attempting_fit(X), self._holding(X, reset=is_first) as matrix:
            with weighted_rows(matrix, sample_weight) as kept:
                self._step(X, kept, is_first=is_first)
            if self.compute_labels and kept.rows is not None:
                self.labels_ = self._label_all(X, matrix)
        return self

    def as_sklearn(self) -> Any:
        """Return scikit-learn's equivalent, which can go on learning. See `GpuKMeans`."""
        return _sklearn.to_sklearn(self, MiniBatchKMeans)

    @classmethod
    def from_sklearn(cls, estimator: MiniBatchKMeans) -> Self:
        """Return the equivalent of a MiniBatchKMeans, fitted or not. This needs no GPU."""
        return adopt(cls, estimator, MiniBatchKMeans, _sklearn.FITTED)

    @with_callbacks
    def _fit(self, X: Any, y: object, sample_weight: Any) -> None:
        with self._holding(X, reset=True) as matrix:
            with weighted_rows(matrix, sample_weight) as kept:
                task = self._fit_rows(X, y, sample_weight, kept)
            if self.compute_labels and kept.rows is not None:
                self.labels_ = self._label_all(X, matrix)
            task.end(dict)

    def _fit_rows(self, X: Any, y: object, sample_weight: Any, kept: WeightedRows) -> Task:
        matrix, weights = kept.matrix, _on_host(kept.weights)
        self._begin(kept)
        random = check_random_state(self.random_state)
        self.cluster_centers_ = self._best_start(matrix, weights, random)
        with self._fitting(matrix, weights, self.cluster_centers_, self._batch_size) as fit:
            n_steps = int(self.max_iter) * matrix.n_rows // self._batch_size
            task = self._begin_fit(n_steps, X, y, sample_weight)
            learner, sampler = self._learner(fit, random), Sampler(matrix.n_rows, weights, random)
            mean = self._learn(matrix, fit, learner, sampler, n_steps, task)
            self.n_iter_ = ceil_div(self.n_steps_ * self._batch_size, matrix.n_rows)
            self._finish(X, kept, fit, learner)
        if not self.compute_labels:
            self.inertia_ = mean * (matrix.n_rows if weights is None else float(weights.sum()))
        return task

    def _step(self, X: Any, kept: WeightedRows, *, is_first: bool) -> None:
        matrix, weights = kept.matrix, _on_host(kept.weights)
        if not hasattr(self, "_random_state"):
            self._random_state = check_random_state(self.random_state)
        if is_first:
            self._begin(kept)
            self.cluster_centers_ = self._seed(matrix, weights, self._random_state)
        elif not matrix.n_rows:
            raise ValueError(f"X has shape {0, matrix.n_features}, but needs at least 1 sample.")
        with self._fitting(matrix, weights, self.cluster_centers_) as fit:
            learner = self._learner(fit, self._random_state)
            fit.shard.assign(learner.centers)
            learner.step(fit.shard, fit.new_sums(), fit.weight_scale)
            self.n_steps_: int = self.n_steps_ + 1
            self._finish(X, kept, fit, learner)

    def _begin(self, kept: WeightedRows) -> None:
        check_enough_weighted(kept, self.n_clusters)
        matrix = kept.matrix
        self._n_init = self._count_runs(_RANDOM_RUNS)
        self._batch_size = min(int(self.batch_size), matrix.n_rows)
        size = self.init_size or 3 * self._batch_size
        if self.init_size and size < self.n_clusters:
            warn(
                f"init_size={size} should be larger than n_clusters={self.n_clusters}. Setting it"
                " to min(3*n_clusters, n_samples)",
                RuntimeWarning,
            )
        self._init_size = min(
            size if size >= self.n_clusters else 3 * self.n_clusters, matrix.n_rows
        )
        self._counts: NDArray[Any] = np.zeros(self.n_clusters)
        self._n_since_last_reassign = self.n_steps_ = 0

    def _best_start(self, matrix: Matrix, weights: Any, random: RandomState) -> NDArray[Any]:
        rows, starts = random.randint(0, matrix.n_rows, self._init_size), []
        for run in range(1, self._n_init + 1):
            if self.verbose:
                print(f"Init {run}/{self._n_init} with method {self.init}")
            start, inertia = self._seed(matrix, weights, random), 0.0
            sample = None if weights is None else weights[rows]
            if self._n_init > 1 or self.verbose:
                codebook = Codebook(start, "init", self.metric, self.max_memory)
                inertia = codebook.model(matrix).score(matrix.take(rows), sample)
            if self.verbose:
                print(f"Inertia for init {run}/{self._n_init}: {inertia}")
            starts.append((inertia, start))
        return min(starts, key=lambda pair: pair[0])[1]

    def _seed(self, matrix: Matrix, weights: Any, random: RandomState) -> NDArray[Any]:
        is_sampled = self._init_size < matrix.n_rows
        if is_sampled or callable(self.init):
            count = matrix.n_rows
            rows = random.randint(0, count, self._init_size) if is_sampled else np.arange(count)
            matrix, weights = matrix.take(rows), None if weights is None else weights[rows]
        start = self._start(matrix.values, matrix, random)
        with self._fitting(matrix, weights, start) as fit:
            return fit.starting_centers(start, random).download(matrix.result_dtype)

    def _fitting(
        self, matrix: Matrix, weights: Any, start: Start, batch_rows: int = 0
    ) -> AbstractContextManager[Fit]:
        count = self.n_clusters if isinstance(start, str) else start.shape[0]
        options = Options(
            count, [start], spherical=self.metric == "cosine", max_memory=self.max_memory
        )
        return fitting(matrix, weights, options, batch_rows=batch_rows)

    def _learner(self, fit: Fit, random: RandomState) -> Learner:
        return Learner(
            fit.stats.space.upload(self.cluster_centers_),
            self._counts.astype(np.float64),
            self._n_since_last_reassign,
            self._batch_size,
            self.reassignment_ratio,
            self.cluster_centers_.dtype,
            random,
            bool(self.verbose),
        )

    def _learn(
        self, matrix: Matrix, fit: Fit, learner: Learner, sampler: Sampler, n_steps: int, task: Task
    ) -> float:
        """Take the steps, and return an estimate of the mean inertia of a row."""
        found, size = fit.stats, self._batch_size
        share, max_shift = min(2 * size / (matrix.n_rows + 1), 1), fit.max_shift(self.tol) or None
        stopping = EarlyStopping(
            n_steps, share, max_shift, self.max_no_improvement, bool(self.verbose)
        )

        def attributes() -> dict[str, Any]:
            return {"cluster_centers_": learner.centers.download(learner.dtype)}

        for self.n_steps_ in range(1, n_steps + 1):
            subtask = task.begin("step")
            batch = fit.sample(sampler.draw(size))
            batch.assign(learner.centers)
            inertia = unscale_inertia(batch.inertia(learner.centers), found.space, 1.0) / size
            shifts = learner.step(batch, fit.new_sums())
            del batch
            if subtask.end(attributes) | stopping.is_over(self.n_steps_, inertia, shifts):
                break
        return inertia if stopping.mean is None else stopping.mean

    def _finish(self, X: Any, kept: WeightedRows, fit: Fit, learner: Learner) -> None:
        self.cluster_centers_ = learner.centers.download(learner.dtype)
        self._counts, self._n_since_last_reassign = learner.counts, learner.since_reassigning
        self.__dict__.pop("labels_", None)
        if self.compute_labels:
            labels, self.inertia_ = fit.label(learner.centers)
            if kept.rows is None:
                self.labels_ = self._deliver_labels(X, kept.matrix, labels)


def _on_host(weights: Any) -> NDArray[np.float64] | None:
    """The host draws the rows by their weights."""
    return None if weights is None else np.asarray(to_host(weights), np.float64)
