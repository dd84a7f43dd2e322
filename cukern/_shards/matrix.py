"""Checks the shapes and dtypes of users' matrices. Values are checked on the device."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike, NDArray
from sklearn.utils import check_array

from .._runtime import FLOAT32, FLOAT64, FLOAT_DTYPES
from .._runtime.array import native
from .._runtime.interop import is_cupy, to_host, unwrap

#: Kernels number rows and features with 32 bits, and round their counts up.
MAX_SIDE = 2**31 - 2**16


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
        return self.dtype if self.dtype == FLOAT64 else FLOAT32

    @property
    def longest_row(self) -> int:
        """The most values that a row stores."""
        return (
            int(np.diff(self.values.indptr).max(initial=0)) if self.is_sparse else self.n_features
        )

    def take(self, rows: NDArray[Any]) -> "Matrix":
        """Return a copy of some rows."""
        return replace(self, values=self.values[rows])


def check_matrix(values: Any, name: str) -> Matrix:
    values = unwrap(values, name)
    if is_cupy(values):
        check_device_array(values, name, ndim=2)
    elif not _is_plain_matrix(values):
        if scipy.sparse.issparse(values) and hasattr(values, "check_format"):
            _check_indices(values, name)
        values = convert_array(values, name, accept_sparse="csr", dtype=[np.float64, np.float32])
    if scipy.sparse.issparse(values) and not values.has_canonical_format:
        values = values.copy()
        values.sum_duplicates()
    if values.shape[1] == 0 or max(values.shape) > MAX_SIDE:
        raise ValueError(
            f"{name} has shape {values.shape}, but needs at least 1 feature, and at most"
            f" {MAX_SIDE:,} rows or features."
        )
    return Matrix(values, device_dtype(values.dtype), name)


def finite_on_host(values: Any, name: str, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Return any matrix as a NumPy array of `dtype`, or else of float32 or float64."""
    matrix = check_matrix(values, name)
    given = matrix.values.toarray() if matrix.is_sparse else to_host(matrix.values)
    with np.errstate(over="ignore"):
        array: NDArray[Any] = np.asarray(given, matrix.result_dtype if dtype is None else dtype)
    if not np.isfinite(array).all():
        found = "NaN" if np.isnan(array).any() else "infinity"
        found = f"a value too large for {array.dtype}" if np.isfinite(given).all() else found
        raise ValueError(f"Input {name} contains {found}, but all its values must be finite.")
    return array


def convert_array(values: Any, name: str, **options: Any) -> Any:
    """Convert as scikit-learn does, but name the argument, which most of its errors do not."""
    try:
        return check_array(
            values, ensure_all_finite=False, ensure_min_samples=0, input_name=name, **options
        )
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        axes = 2 if options.get("ensure_2d", True) else 1
        raise kind(f"{name} must be a {axes}D array of real numbers. {error}") from None


def device_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return native(dtype) if native(dtype) in FLOAT_DTYPES else FLOAT64


def _is_real(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu" or native(dtype) in FLOAT_DTYPES


def _is_plain_matrix(values: Any) -> bool:
    """Whether it can be converted on its way to the device, with no copy on the host."""
    plain = type(values) in (np.ndarray, np.memmap)
    return plain and values.ndim == 2 and values.shape[1] > 0 and _is_real(values.dtype)


def check_device_array(values: Any, name: str, *, ndim: int) -> None:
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
