"""What a fitted factorization does with its components, however they were found."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._estimator import GpuEstimator
from .._linalg import map_columns, to_factor
from .._runtime import origin_of
from .._shards import Matrix, check_matrix
from ._data import to_operator
from ._fit import Fit


class NMFTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, GpuEstimator):
    components_: NDArray[Any]

    def transform(self, X: Any) -> Any:
        """Return the W that best fits X to `components_`, as the same kind of array as X."""
        check_is_fitted(self)
        self._validate_params()
        with (origin := origin_of(X)).running():
            matrix = self._check_input(X, reset=False)
            if matrix.n_rows == 0:
                return origin.deliver(np.empty((0, len(self.components_)), matrix.result_dtype))
            fit = self._fit_w(matrix)
            return origin.deliver(fit.unpadded(fit.W))

    def inverse_transform(self, X: Any) -> Any:
        """Return ``X @ components_``, where X is a W, as the same kind of array."""
        check_is_fitted(self)
        rank, n_features = self.components_.shape
        if np.ndim(X) == 1:
            return self.inverse_transform(X.reshape(1, -1) if hasattr(X, "reshape") else [X])[0]
        with (origin := origin_of(X)).running():
            matrix = check_matrix(X, "X")
            if matrix.n_features != rank:
                raise ValueError(f"X has {matrix.n_features} columns, but needs {rank}: the rank.")
            dtype = np.result_type(matrix.result_dtype, self.components_.dtype)
            if matrix.n_rows == 0:
                return origin.deliver(np.empty((0, n_features), dtype))
            product = to_operator(matrix, dtype) @ to_factor(self.components_, dtype)
            if product.shape[1] != n_features:
                product = map_columns(product, n_features, width=n_features)
            return origin.deliver(product)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _fit_w(self, matrix: Matrix) -> Fit:
        """Return the finished fit of W to `components_`."""
        raise NotImplementedError
