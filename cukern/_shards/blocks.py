"""Brings a matrix's rows to the device, all at once or a block at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._linalg import CsrRows, DenseRows, with_unit_length
from .._runtime import Array, Origin, current_device
from .._runtime.interop import is_cupy, to_device
from .matrix import Matrix

BLOCK_BYTES = 128 << 20
#: Rows that are on the device already need no room of their own, so their blocks are larger.
_DEVICE_BLOCK_RATIO = 8

#: Blocks start at multiples of this, so that they start on a tile of any kernel.
ROW_ALIGNMENT = 256


@dataclass(frozen=True)
class Block:
    span: slice
    rows: DenseRows | CsrRows


class Blocks:
    """The rows of a matrix, to be walked any number of times. A single block is loaded only once.

    Unless `whole`, a block takes about `BLOCK_BYTES`, counting `result_bytes` more a row. With
    `unit_length`, the rows come with the factors that normalize them.
    """

    def __init__(
        self, matrix: Matrix, *, whole: bool, unit_length: bool, result_bytes: int = 0
    ) -> None:
        self.matrix = matrix
        self.factors = current_device().empty(matrix.n_rows, np.float64) if unit_length else None
        size = matrix.n_rows if whole else _block_rows(matrix, result_bytes)
        starts = range(0, matrix.n_rows, max(size, 1))
        self._spans = [slice(start, min(start + size, matrix.n_rows)) for start in starts]
        self._only = self._load(self._spans[0]) if len(self._spans) == 1 else None

    def __iter__(self) -> Iterator[Block]:
        return iter([self._only]) if self._only else map(self._load, self._spans)

    def collect(
        self, origin: Origin, fill: Callable[..., object], *outputs: tuple[tuple[int, ...], Any]
    ) -> list[Any]:
        """Return arrays of the given row shapes and dtypes, written by ``fill(block, *parts)``."""
        device = current_device()
        on_device = origin.gpu is not None or self._only is not None
        allocate: Any = device.empty if on_device else np.empty
        results = [allocate((self.matrix.n_rows, *shape), dtype) for shape, dtype in outputs]
        for block in self:
            parts = [result[block.span] for result in results]
            if on_device:
                fill(block, *parts)
                continue
            staged = [device.empty(part.shape, part.dtype) for part in parts]
            fill(block, *staged)
            for part, array in zip(parts, staged, strict=True):
                part[...] = device.download(array)
        return [origin.deliver(result) for result in results]

    def _load(self, span: slice) -> Block:
        matrix = self.matrix
        rows: DenseRows | CsrRows
        if matrix.is_sparse:
            rows = _upload_csr(matrix, span)
        else:
            rows = DenseRows(to_device(matrix.values[span], matrix.dtype))
        return Block(
            span, rows if self.factors is None else with_unit_length(rows, self.factors[span])
        )


def _block_rows(matrix: Matrix, result_bytes: int) -> int:
    stored = matrix.values.nnz // max(matrix.n_rows, 1) if matrix.is_sparse else matrix.n_features
    budget = BLOCK_BYTES * (_DEVICE_BLOCK_RATIO if is_cupy(matrix.values) else 1)
    fitting = budget // max(stored * matrix.dtype.itemsize + result_bytes, 1)
    wave = ROW_ALIGNMENT * current_device().limits.multiprocessors  # Leaves no multiprocessor idle.
    unit = wave if fitting >= wave else ROW_ALIGNMENT
    return int(max(fitting // unit, 1) * unit)


def _upload_csr(matrix: Matrix, span: slice) -> CsrRows:
    upload: Callable[..., Array] = current_device().upload
    starts = matrix.values.indptr[span.start : span.stop + 1]
    stored = slice(starts[0], starts[-1])
    return CsrRows(
        values=upload(matrix.values.data[stored], matrix.dtype),
        features=upload(matrix.values.indices[stored], np.int32),
        starts=upload(starts - starts[0], np.int64),
        n_features=matrix.n_features,
    )
