"""What a fitted factorization does with its components, however they were found."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._estimator import GpuEstimator, Task
from .._linalg import map_columns, to_factor
from .._runtime import Array, origin_of
from .._runtime.interop import as_one_row, count_axes, is_dask
from .._shards import check_matrix, describe, for_one_pass, map_rows
from ._nmf.setup import fit_w, placed_for, stop_of
from ._nmf.stopping import Stop
from ._nmf.storage import operator_of


class NMFTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, GpuEstimator):
    components_: NDArray[Any]
    max_memory: float | None

    def transform(self, X: Any) -> Any:
        """Return the W that best fits X to `components_`, as the same kind of array as X."""
        check_is_fitted(self)
        self._validate_params()
        with (origin := origin_of(X)).running(), self._holding(X, reset=False) as matrix:
            model, lengths = self._solver()
            H = self.components_ if lengths is None else self.components_ / lengths[:, None]
            if matrix.n_rows == 0:
                if is_dask(X):
                    return map_rows(self.transform, matrix, (len(H),), matrix.result_dtype)
                return origin.deliver(np.empty((0, len(H)), matrix.result_dtype))
            with placed_for(model, matrix, len(H), H) as data:
                fit = fit_w(model, data, H)
                fit.run(self._stop(model), Task())
                if lengths is not None:
                    fit.rescale(lengths)
                return fit.usages(origin)

    def inverse_transform(self, X: Any) -> Any:
        """Return ``X @ components_``, where X is a W, as the same kind of array."""
        check_is_fitted(self)
        rank, n_features = self.components_.shape
        if count_axes(X) == 1:
            return self.inverse_transform(as_one_row(X))[0]
        with origin_of(X).running():
            matrix = describe(X, "X")
        if matrix.n_features != rank:
            raise ValueError(f"X has {matrix.n_features} columns, but needs {rank}: the rank.")
        dtype = np.result_type(matrix.result_dtype, self.components_.dtype)
        multiply = partial(_multiply, self.components_.astype(dtype), self.max_memory)
        return map_rows(multiply, matrix, (n_features,), dtype) if is_dask(X) else multiply(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _solver(self) -> tuple[Any, NDArray[Any] | None]:
        """Return the GpuNMF whose options find W, and what to divide the components by first."""
        raise NotImplementedError

    def _stop(self, model: Any) -> Stop:
        """Return when to stop improving that W."""
        return stop_of(model)


def _multiply(H: NDArray[Any], max_memory: float | None, W: Any) -> Any:
    rank, n_features = H.shape
    with (origin := origin_of(W)).running():
        matrix, factor = replace(check_matrix(W, "X"), dtype=H.dtype), to_factor(H, H.dtype)

        def fill(rows: Any, product: Array) -> None:
            map_columns(operator_of(rows) @ factor, n_features, out=product)

        def footprint(n_rows: int, entries: int) -> int:
            # The product, its copy, a partial sum for every 16 terms, and a sparse W's pieces.
            return int((n_rows * (3 + rank // 16) + 3 * rank + 128) * (n_features + 16) * 8)

        row_bytes = 2 * n_features * H.itemsize
        blocks = for_one_pass(matrix, footprint, max_memory, result_bytes=row_bytes)
        return blocks.collect(origin, fill, ((n_features,), H.dtype))[0]
