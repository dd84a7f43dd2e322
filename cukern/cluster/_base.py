"""What the k-means estimators share: their starts, and all that fitted centers can do."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

from numpy.random import RandomState
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._estimator import GpuEstimator, warn
from .._runtime import Array, origin_of
from .._runtime.interop import is_tensor
from .._shards import DaskMatrix, Matrix, Sharded, deliver, describe, shard_weights
from .._shards.weights import read_weights
from ._algorithms.codebook import Codebook
from ._algorithms.packed import forget_snapshot
from ._algorithms.runs import Start
from ._checks import check_start


class BaseKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, GpuEstimator):
    n_clusters: int
    init: Any
    n_init: str | int
    metric: str
    max_memory: float | None
    cluster_centers_: NDArray[Any]
    labels_: Any

    def fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X.

        Parameters
        ----------
        X : array-like, sparse matrix, CuPy array, torch tensor or Dask array
            The rows, of shape (n_samples, n_features). They must be finite.
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            A weight for each row, none negative. A row without weight only gets a label.

        Returns
        -------
        self : object
            If fitting fails, the estimator is left as it was.
        """
        forget_snapshot(self)
        with self._attempting_fit(X):
            self._fit(X, y, sample_weight)
        return self

    def fit_predict(self, X: Any, y: object = None, sample_weight: Any = None) -> Any:
        """Cluster the rows of X, and return `labels_`."""
        return self.fit(X, y, sample_weight).labels_

    def fit_transform(self, X: Any, y: object = None, sample_weight: Any = None) -> Any:
        """Cluster the rows of X, and return their distances to every center."""
        with self._attempting_fit(X):
            distances = self.fit(X, y, sample_weight).transform(X)
        forget_snapshot(self)  # A fit leaves nothing of its own on the device.
        return distances

    def predict(self, X: Any) -> Any:
        """Return the index of each row's nearest center, as the same kind of array as X."""
        with self._serving(X) as codebook:
            return codebook.labels(X, self._describe(X))

    def transform(self, X: Any) -> Any:
        """Return each row's distances to every center, as the same kind of array as X."""
        with self._serving(X) as codebook:
            return codebook.distances(X, self._describe(X))

    def score(self, X: Any, y: object = None, sample_weight: Any = None) -> float:
        """Return minus the inertia of X."""
        with self._serving(X) as codebook, self._holding(X, reset=False) as matrix:
            weights = read_weights(sample_weight, matrix.n_rows)
            return -codebook.model(matrix).score(matrix, weights)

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

    def _fit(self, X: Any, y: object, sample_weight: Any) -> None:
        raise NotImplementedError

    def _codebook(self) -> Codebook:
        check_is_fitted(self)
        return Codebook(self.cluster_centers_, "cluster_centers_", self.metric, self.max_memory)

    @contextmanager
    def _serving(self, X: Any) -> Iterator[Codebook]:
        """Run where X is, with centers that stay there unless memory is limited or runs out."""
        codebook = self._codebook()
        try:
            with origin_of(X).running():
                yield replace(codebook, owner=self if self.max_memory is None else None)
        except MemoryError:
            forget_snapshot(self)
            raise

    def _deliver_labels(self, X: Any, matrix: Matrix, labels: Array | Sharded) -> Any:
        if isinstance(matrix, DaskMatrix):  # The model must outlive both X and the workers.
            assert isinstance(labels, Sharded)
            return matrix.snapshot(labels.shards.download(labels))
        return deliver(labels, origin_of(X))

    def _label_all(self, X: Any, matrix: Matrix) -> Any:
        """Return the `labels_` of a fit that left some rows out."""
        if isinstance(matrix, DaskMatrix):
            return self._label_and_score(X, matrix, None)[0]
        return self._codebook().model(matrix).labels(matrix, origin_of(X))

    def _label_and_score(self, X: Any, matrix: Matrix, sample_weight: Any) -> tuple[Any, float]:
        """Return its `inertia_` too, from the same pass."""
        model = self._codebook().model(matrix)
        with model.passing(matrix) as shards:
            labels, inertia = model.label_and_score(shards, shard_weights(sample_weight, shards))
            return self._deliver_labels(X, matrix, labels), inertia

    def _describe(self, X: Any) -> Matrix:
        return self._check_features(X, describe(X, "X"), reset=False)

    def _count_runs(self, random_runs: int) -> int:
        is_named = isinstance(self.init, str)
        if isinstance(self.n_init, str):
            return random_runs if callable(self.init) or (is_named and self.init == "random") else 1
        if is_named or callable(self.init):
            return int(self.n_init)
        if self.n_init != 1:
            warn(
                "Explicit initial center position passed: performing only one init in"
                f" {type(self).__name__} instead of n_init={self.n_init}.",
                RuntimeWarning,
            )
        return 1

    def _start(
        self, X: Any, matrix: Matrix, random: RandomState, rows: NDArray[Any] | None = None
    ) -> Start:
        """`matrix` holds the `rows` of X, or all of them."""
        start = self.init
        if isinstance(start, str):
            return str(start)
        if callable(start):
            start = start(_as_given(X, matrix, rows), self.n_clusters, random_state=random)
        centers = check_start(start, matrix.result_dtype, spherical=self.metric == "cosine")
        mismatch = f"The shape of the initial centers {centers.shape} does not match the number of"
        if centers.shape[0] != self.n_clusters:
            raise ValueError(f"{mismatch} clusters {self.n_clusters}.")
        if centers.shape[1] != matrix.n_features:
            raise ValueError(f"{mismatch} features of the data {matrix.n_features}.")
        return centers


def _as_given(X: Any, matrix: Matrix, rows: NDArray[Any] | None) -> Any:
    """Return a matrix's rows as the kind of array that X is, for a callable `init`."""
    if origin_of(X).library != "numpy" and (rows is None or is_tensor(X)):
        return X if rows is None else X.index_select(0, X.new_tensor(rows, dtype=int))
    if isinstance(matrix, DaskMatrix) and rows is not None:
        return matrix.values[rows]
    return matrix.plain
