"""Fixed centers, which label rows on whichever device or Dask worker has them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..._runtime import current_device, origin_of
from ..._runtime.interop import is_dask
from ..._shards import Matrix, check_matrix, map_rows
from .._checks import check_centers, check_same_features
from .model import Model
from .packed import PackedCenters, kept_snapshot, snapshot_in
from .snapshot import Snapshot


@dataclass(frozen=True)
class Codebook:
    """Its results are the same kind of array as X. Those for a Dask array are lazy."""

    centers: Any
    name: str
    metric: str
    max_memory: float | None
    #: The estimator that keeps them on the device between its calls, if any.
    owner: object = None

    @property
    def spherical(self) -> bool:
        return self.metric == "cosine"

    def model(self, matrix: Matrix) -> Model:
        centers, name, spherical = self.centers, self.name, self.spherical
        if not isinstance(centers, PackedCenters):
            centers = check_matrix(centers, name).values
        check_same_features(centers.shape, name, matrix)
        if isinstance(centers, PackedCenters):
            snapshot = snapshot_in(centers)
        elif self.owner is not None and isinstance(centers, np.ndarray):
            dense = not matrix.is_sparse
            snapshot = kept_snapshot(self.owner, centers, name, self.metric, dense=dense)
        else:
            snapshot = Snapshot.of(centers, name, spherical=spherical)
        return Model(snapshot, self.max_memory, by_product=self.metric == "inner_product")

    def unpacked(self) -> Any:
        """Return the centers as some kind of array."""
        if isinstance(self.centers, PackedCenters):
            return current_device().download(snapshot_in(self.centers).rows.values)
        return self.centers

    def labels(self, X: Any, matrix: Matrix) -> Any:
        if is_dask(X):
            return self._lazily("labels", matrix, (), np.int32)
        return self.model(matrix).labels(matrix, origin_of(X))

    def distances(self, X: Any, matrix: Matrix) -> Any:
        if is_dask(X):
            return self._lazily("distances", matrix, self.centers.shape[:1], matrix.result_dtype)
        return self.model(matrix).distances(matrix, origin_of(X))

    def labels_and_distances(self, X: Any, matrix: Matrix) -> tuple[Any, ...]:
        if is_dask(X):
            return self.labels(X, matrix), self._lazily("_nearest", matrix, (), matrix.result_dtype)
        return tuple(self.model(matrix).labels_and_distances(matrix, origin_of(X)))

    def ranked(self, X: Any, matrix: Matrix, count: int, with_values: bool) -> tuple[Any, ...]:
        """Return each row's `count` best centers, and perhaps their distances or products."""
        if not is_dask(X):
            return tuple(
                self.model(matrix).ranked(matrix, origin_of(X), count, with_values=with_values)
            )
        return tuple(
            self._lazily("_ranked_part", matrix, (count,), dtype, count, part)
            for part, dtype in enumerate((np.int32, matrix.result_dtype)[: 1 + with_values])
        )

    def _nearest(self, X: Any, matrix: Matrix) -> Any:
        return self.labels_and_distances(X, matrix)[1]

    def _ranked_part(self, X: Any, matrix: Matrix, count: int, part: int) -> Any:
        return self.ranked(X, matrix, count, bool(part))[part]

    def _lazily(
        self, method: str, matrix: Matrix, row_shape: tuple[int, ...], dtype: Any, *more: int
    ) -> Any:
        centers = check_centers(self.unpacked(), self.name, np.float64, spherical=self.spherical)
        check_same_features(centers.shape, self.name, matrix)
        apply = partial(replace(self, centers=centers.copy(), owner=None)._apply, method, more)
        return map_rows(apply, matrix, row_shape, dtype)

    def _apply(self, method: str, more: tuple[int, ...], chunk: Any) -> Any:
        with origin_of(chunk).running():
            return getattr(self, method)(chunk, check_matrix(chunk, "X"), *more)
