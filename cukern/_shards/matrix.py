"""Checks the shapes and dtypes of users' matrices and weights. Values are checked on the device."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from .._linalg import Weights, magnitudes, power_of_two_scale
from .._runtime import FLOAT_DTYPES
from .._runtime.interop import is_cupy, to_device, unwrap

#: Kernels number rows and features with 32 bits, and round their counts up.
MAX_SIDE = 2**31 - 2**16

_FLOAT64 = np.dtype(np.float64)


@dataclass(frozen=True)
class Matrix:
    """A NumPy or CuPy array of any strides, or a SciPy CSR array in canonical form."""

    values: Any
    #: What the values become on the device.
    dtype: np.dtype[Any]
    name: str

    @property
    def n_rows(self) -> int:
        return int(self.values.shape[0])

    @property
    def n_features(self) -> int:
        return int(self.values.shape[1])

    @property
    def is_sparse(self) -> bool:
        return bool(scipy.sparse.issparse(self.values))

    @property
    def result_dtype(self) -> np.dtype[Any]:
        """The dtype of the centers or distances that come from it."""
        return self.dtype if self.dtype == _FLOAT64 else np.dtype(np.float32)


def check_matrix(values: Any, name: str) -> Matrix:
    values = unwrap(values, name)
    if is_cupy(values):
        _check_device_array(values, name, ndim=2)
    elif not _is_plain_matrix(values):
        if scipy.sparse.issparse(values) and hasattr(values, "check_format"):
            _check_indices(values, name)
        values = check_array(
            values,
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            ensure_all_finite=False,
            ensure_min_samples=0,
            input_name=name,
        )
    if scipy.sparse.issparse(values) and not values.has_canonical_format:
        values = values.copy()
        values.sum_duplicates()
    if values.shape[1] == 0 or max(values.shape) > MAX_SIDE:
        raise ValueError(
            f"{name} has shape {values.shape}, but needs at least 1 feature, and at most"
            f" {MAX_SIDE:,} rows or features."
        )
    dtype = _native(values.dtype)
    return Matrix(values, dtype if dtype in FLOAT_DTYPES else _FLOAT64, name)


def check_weights(weights: Any, n_rows: int) -> Weights:
    """Put `sample_weight` on the device."""
    name = "sample_weight"
    if weights is None:
        return Weights()
    weights = (
        np.full(n_rows, weights) if isinstance(weights, numbers.Number) else unwrap(weights, name)
    )
    if is_cupy(weights):
        _check_device_array(weights, name, ndim=1)
    else:
        weights = check_array(
            weights, ensure_2d=False, dtype=np.float64, ensure_all_finite=False, input_name=name
        )
    if weights.shape != (n_rows,):
        raise ValueError(f"{name} has shape {weights.shape}, but X needs {(n_rows,)}.")
    values = to_device(weights, _FLOAT64)
    found = magnitudes(values, name)
    if found.least_value < 0:
        raise ValueError(f"{name} must not be negative, got {found.least_value}.")
    if found.greatest == 0:
        raise ValueError(f"{name} is all zero, but needs at least one positive weight.")
    return Weights(values, power_of_two_scale(found.greatest), found.binades)


def _native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def _is_real(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu" or _native(dtype) in FLOAT_DTYPES


def _is_plain_matrix(values: Any) -> bool:
    """Whether it can be converted on its way to the device, with no copy on the host."""
    plain = type(values) in (np.ndarray, np.memmap)
    return plain and values.ndim == 2 and values.shape[1] > 0 and _is_real(values.dtype)


def _check_device_array(values: Any, name: str, *, ndim: int) -> None:
    if not _is_real(values.dtype):
        raise TypeError(f"{name} must hold real numbers, got dtype {values.dtype}.")
    if values.ndim != ndim:
        raise ValueError(f"{name} must be a {ndim}D array, got shape {values.shape}.")


def _check_indices(values: Any, name: str) -> None:
    """Refuse indices that would take SciPy or a kernel out of bounds."""
    try:
        # On a new object, because the check may trim and recast the arrays that it holds.
        parts = (values.data, values.indices, values.indptr)
        type(values)(parts, shape=values.shape).check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"{name} is a malformed sparse matrix: {error}.") from None
