"""Checks the shapes and dtypes of users' matrices. Values are checked on the device."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from sklearn.utils import check_array

from .._runtime import FLOAT32, FLOAT64, FLOAT_DTYPES
from .._runtime.array import native
from .._runtime.interop import is_cupy, is_sparse, take_rows, to_host, unwrap
from .sparse_input import SparseInput, malformed

#: Kernels number rows and features with 32 bits, and round their counts up.
MAX_SIDE = 2**31 - 2**16


@dataclass(frozen=True)
class SomeRows:
    """Some rows of a NumPy or CuPy array, which are copied only as they are read."""

    whole: Any
    rows: NDArray[np.intp]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.whole.shape[1]

    def __getitem__(self, some: Any) -> Any:
        return take_rows(self.whole, self.rows[some])


@dataclass(frozen=True)
class Matrix:
    """A NumPy or CuPy array of any strides, `SomeRows` of one, or a `SparseInput`."""

    values: Any
    #: What the values become on the device.
    dtype: np.dtype[Any]
    name: str
    #: What each row is scaled to sum to as it is loaded, if anything. That needs float64.
    row_total: float | None = field(default=None, kw_only=True)

    @property
    def n_rows(self) -> int:
        return int(self.values.shape[0])

    @property
    def n_features(self) -> int:
        return int(self.values.shape[1])

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.values, SparseInput)

    @property
    def entries(self) -> int:
        """The number of values that it stores."""
        return len(self.values.data) if self.is_sparse else self.n_rows * self.n_features

    @property
    def plain(self) -> Any:
        """The values as a NumPy or CuPy array, or as a SciPy CSR array."""
        if isinstance(self.values, SomeRows):
            return self.values[:]
        return self.values.csr if self.is_sparse else self.values

    @property
    def result_dtype(self) -> np.dtype[Any]:
        """The dtype of the centers or distances that come from it."""
        return self.dtype if self.dtype == FLOAT64 else FLOAT32

    @property
    def longest_row(self) -> int:
        """The most values that a row stores."""
        if self.is_sparse:
            return int(np.diff(self.values.row_starts).max(initial=0))
        return self.n_features

    def take(self, rows: NDArray[Any]) -> "Matrix":
        """Return a copy of some rows."""
        if self.is_sparse:
            return replace(self, values=SparseInput.of(self.values.csr[rows], self.name))
        return replace(self, values=take_rows(self.values, rows))

    def view(self, rows: NDArray[np.intp]) -> "Matrix":
        """Return some rows. Dense ones are not copied, since they may be a file larger than RAM."""
        if self.is_sparse:
            return self.take(rows)
        return replace(self, values=SomeRows(self.values, rows))

    def viewing(self, rows: NDArray[np.intp]) -> AbstractContextManager["Matrix"]:
        """Give a `view` of rows in rising order, wherever they are."""
        return nullcontext(self.view(rows))


def check_matrix(values: Any, name: str) -> Matrix:
    values = unwrap(values, name)
    if is_cupy(values):
        check_device_array(values, name, ndim=2)
    elif is_sparse(values):
        values = SparseInput.of(values, name) or SparseInput.of(_as_csr(values, name), name)
    elif not _is_plain_matrix(values) and not isinstance(values, SparseInput):
        values = convert_array(values, name, dtype=[np.float64, np.float32])
    if values.shape[1] == 0 or max(values.shape) > MAX_SIDE:
        raise ValueError(
            f"{name} has shape {values.shape}, but needs at least 1 feature, and at most"
            f" {MAX_SIDE:,} rows or features."
        )
    return Matrix(values, device_dtype(values.dtype), name)


def finite_on_host(values: Any, name: str, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Return any matrix as a NumPy array of `dtype`, or else of float32 or float64."""
    matrix = check_matrix(values, name)
    given = matrix.values.to_dense() if matrix.is_sparse else to_host(matrix.values)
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


def _as_csr(values: Any, name: str) -> Any:
    """Convert a sparse matrix of a rare format on the host, or say what is wrong with it."""
    values = to_host(values)
    if values.format == "bsr":  # SciPy would follow its indices out of bounds.
        try:
            values.copy().check_format(full_check=True)
        except ValueError as error:
            raise malformed(name, error) from None
    return convert_array(values, name, accept_sparse="csr", dtype=[np.float64, np.float32])
