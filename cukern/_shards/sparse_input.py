"""A user's sparse matrix as the arrays that it is stored in, and the two ways to make it CSR."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse

from .._linalg import CsrRows
from .._linalg.csr import Csr, by_columns, check_features, narrow_indices, transpose
from .._runtime import FLOAT32, FLOAT64, INT32, Array, DType, cached_property, current_device
from .._runtime.interop import is_cupy, is_tensor, to_device, to_host, unwrap

#: For each format, the names of its index arrays in SciPy and CuPy, and in torch.
_INDICES = {"csr": ("indices", "indptr"), "csc": ("indices", "indptr"), "coo": ("row", "col")}
_TORCH_INDICES = {"csr": ("col_indices", "crow_indices"), "csc": ("row_indices", "ccol_indices")}


def malformed(name: str, problem: object) -> ValueError:
    return ValueError(f"{name} is a malformed sparse matrix: {problem}.")


@dataclass(frozen=True, eq=False)
class SparseInput:
    """Its indices are checked only when it is converted, and may be unsorted or repeated."""

    format: str
    shape: tuple[int, int]
    #: NumPy or CuPy arrays. The starts of a compressed format are always on the host.
    data: Any
    indices: tuple[Any, Any]
    name: str

    @classmethod
    def of(cls, values: Any, name: str) -> Self | None:
        """Take the arrays of a real 2D matrix in CSR, CSC or COO form. Return None for others."""
        form = str(values.layout)[-3:] if is_tensor(values) else values.format
        if form not in _INDICES or len(values.shape) != 2:
            return None
        data, first, second = (unwrap(each, name) for each in _arrays(values, form))
        if data.ndim != 1 or data.dtype.kind == "c":
            return None
        if any(each.ndim != 1 or each.dtype.kind not in "iu" for each in (first, second)):
            raise malformed(name, "its indices must be 1D arrays of integers")
        if len(first) != len(data) or (form == "coo" and len(second) != len(data)):
            raise malformed(name, "it must have as many indices as values")
        if form != "coo":
            second = _checked_starts(to_host(second), values.shape[form == "csc"], len(data), name)
            data, first = data[: second[-1]], first[: second[-1]]
        return cls(form, (values.shape[0], values.shape[1]), data, (first, second), name)

    @property
    def dtype(self) -> DType:
        is_narrow = self.data.dtype.kind not in "biu" and self.data.dtype.itemsize <= 4
        return FLOAT32 if is_narrow else FLOAT64

    @property
    def is_host_csr(self) -> bool:
        return self.format == "csr" and not is_cupy(self.data)

    @property
    def row_starts(self) -> Any:
        return self.indices[1] if self.format == "csr" else self.csr.indptr

    @cached_property
    def csr(self) -> scipy.sparse.csr_array:
        """Convert on the host. The columns of CSR with int32 indices are left for the device."""
        data, first, second = map(to_host, (self.data, *self.indices))
        # Repeated entries are added up, where small integers would wrap around.
        data = data if data.dtype == bool else data.astype(self.dtype, copy=False)
        try:
            if self.format == "coo":
                matrix = scipy.sparse.coo_array((data, (first, second)), self.shape)
            else:
                kind = scipy.sparse.csr_array if self.format == "csr" else scipy.sparse.csc_array
                matrix = kind((data, first, second), self.shape)
                if self.format == "csc" or matrix.indices.dtype != INT32:
                    matrix.check_format(full_check=True)
        except ValueError as error:
            raise malformed(self.name, error) from None
        return matrix.tocsr().astype(self.dtype, copy=False)

    def to_dense(self) -> Any:
        try:
            self.csr.check_format(full_check=True)
        except ValueError as error:
            raise malformed(self.name, error) from None
        return self.csr.toarray()

    def conversion_bytes(self, dtype: DType) -> int:
        """Return the most device memory that `on_device` takes."""
        return len(self.data) * (2 * dtype.itemsize + 16) + 16 * sum(self.shape)

    def on_device(self, dtype: DType) -> Csr | None:
        """Convert on the device, to rows that are sorted. Return None if an entry is repeated.

        The host adds those up, because the order of their sum would vary here.
        """
        matrix = self._compressed(dtype)
        is_outside, is_unsorted = check_features(matrix.rows)
        if is_outside:
            raise self._outside(axis=int(self.format == "csr"))
        if self.format == "csr" and is_unsorted:
            matrix = transpose(matrix)
        if self.format != "csr" or is_unsorted:
            matrix = transpose(matrix)
        return None if is_unsorted and check_features(matrix.rows)[1] else matrix

    def _compressed(self, dtype: DType) -> Csr:
        """Return a CSR matrix as it is stored, and any other as its transpose."""
        first = _indices_on_device(self.indices[0])
        if self.format == "coo":
            columns = _indices_on_device(self.indices[1])
            grouped = by_columns(to_device(self.data, dtype), first, columns, self.shape)
            if grouped is None:
                raise self._outside(axis=1)
            return grouped
        starts = self.indices[1].astype(np.int64)
        arrays = to_device(self.data, dtype), first, current_device().upload(starts)
        return Csr(CsrRows(*arrays, self.shape[self.format == "csr"]), starts)

    def _outside(self, axis: int) -> ValueError:
        return malformed(self.name, f"indices must be from 0 to {self.shape[axis] - 1}")


def _arrays(values: Any, form: str) -> tuple[Any, ...]:
    if not is_tensor(values):
        return values.data, *(getattr(values, name) for name in _INDICES[form])
    tensor = values.detach()
    if form == "coo":  # Its other accessors need a tensor that is coalesced.
        return tensor._values(), tensor._indices()[0], tensor._indices()[-1]
    return tensor.values(), *(getattr(tensor, name)() for name in _TORCH_INDICES[form])


def _checked_starts(starts: Any, count: int, entries: int, name: str) -> Any:
    if len(starts) != count + 1 or starts[0] != 0 or starts[-1] > entries:
        raise malformed(name, f"indptr must be {count + 1} numbers from 0 to at most {entries}")
    if (starts[1:] < starts[:-1]).any():
        raise malformed(name, "indptr must be a non-decreasing sequence")
    return starts


def _indices_on_device(indices: Any) -> Array:
    if indices.dtype == INT32:
        return to_device(indices, INT32)
    return narrow_indices(to_device(indices, np.dtype(np.int64)))
