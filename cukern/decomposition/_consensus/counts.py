"""Checks, selects, scales and splits a matrix of counts, a block of rows at a time.

What comes out is CSR on the host, whatever went in, so every format gives the same bits from there.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from ..._linalg import CsrRows, DenseRows, Magnitudes, magnitudes
from ..._linalg.factors import REALS
from ..._linalg.rows import FLOAT64_TYPES
from ..._runtime import FLOAT64, INT32, Array, DType, Kernel, current_device
from ..._runtime.signature import c_name
from ..._shards import Blocks, Matrix, check_matrix, for_one_pass

_MEASURE = Kernel("nmf/counts/measure_counts.cu", "measure_counts", FLOAT64_TYPES)
_TAKE = Kernel("nmf/counts/take_features.cu", "take_features", FLOAT64_TYPES)
_SCALE = Kernel("nmf/counts/scale_counts.cu", "scale_counts", REALS)
_SPLIT = Kernel("nmf/counts/split_counts.cu", "split_counts")

#: Splitting a count takes a time in proportion to it.
MAX_SPLIT_COUNT = 2**26
_THREADS, _ROWS_A_BLOCK = 256, 8


class Counts(NamedTuple):
    """Some features of a matrix, with no zeros stored, and what is known of all of it."""

    values: scipy.sparse.csr_array
    #: Each row's sum over all the features.
    totals: NDArray[np.float64]
    range: Magnitudes
    has_fractions: bool

    @property
    def matrix(self) -> Matrix:
        return check_matrix(self.values, "counts")


def read_counts(matrix: Matrix, features: NDArray[Any] | None, max_memory: float | None) -> Counts:
    """Take these features in this order, or all. Refuse values that are not finite."""
    places, width = None, matrix.n_features
    if features is not None:
        numbers, width = np.full(matrix.n_features, -1), len(features)
        numbers[features] = np.arange(width)
        places = current_device().upload(numbers, INT32)

    def read(rows: DenseRows | CsrRows) -> tuple[Any, ...]:
        device, found = current_device(), magnitudes(rows.values, matrix.name)
        totals, lengths = device.empty(rows.n_rows, FLOAT64), device.empty(rows.n_rows, INT32)
        has_fraction = device.zeros(1, INT32)
        _MEASURE[rows.c_type](*_grid(rows), rows, places, totals, lengths, has_fraction)
        starts = np.append(0, np.cumsum(device.download(lengths), dtype=np.int64))
        values, columns = (device.empty(int(starts[-1]), dtype) for dtype in (FLOAT64, INT32))
        _TAKE[rows.c_type](*_grid(rows), rows, places, device.upload(starts), values, columns)
        arrays = device.download(values), device.download(columns), starts
        part = scipy.sparse.csr_array(arrays, (rows.n_rows, width))
        return part, device.download(totals), found, device.download(has_fraction).item()

    blocks = _blocks(matrix, max_memory)
    parts, totals, ranges, fractions = zip(*blocks.map(read, blocks.rows), strict=True)
    values = scipy.sparse.vstack(parts, "csr")
    values.sort_indices()
    return Counts(values, np.concatenate(totals), Magnitudes.of_all(ranges), any(fractions))


def scaled(
    counts: Counts,
    by_feature: NDArray[Any],
    dtype: DType,
    max_memory: float | None,
    by_row: NDArray[Any] | None = None,
) -> scipy.sparse.csr_array:
    device = current_device()
    factors = device.upload(by_feature, FLOAT64)

    def scale(rows: CsrRows, span: slice) -> list[Array]:
        own = None if by_row is None else device.upload(by_row[span], FLOAT64)
        result = device.empty(rows.values.shape, dtype)
        _SCALE[c_name(dtype)](*_grid(rows), replace(rows, factors=own), factors, result)
        return [result]

    return _mapped(counts, scale, max_memory)[0]


def split(counts: Counts, share: float, random: Any, max_memory: float | None) -> list[Counts]:
    """Hold each unit out with this chance. Return the rest, and those that are held out."""
    if counts.has_fractions or counts.range.least_value < 0:
        raise ValueError(
            "holdout splits counts, so it needs whole numbers from 0 up, before any scaling. For"
            " counts of genes, GpuGenePrograms.survey splits them and then scales them."
        )
    if (greatest := counts.range.greatest) > MAX_SPLIT_COUNT:
        raise ValueError(f"holdout takes counts up to {MAX_SPLIT_COUNT:,}, got {greatest:,.0f}.")
    seed = int.from_bytes(random.bytes(8), "little", signed=True)

    def draw(rows: CsrRows, span: slice) -> list[Array]:
        halves = [current_device().empty(rows.values.shape, FLOAT64) for _ in range(2)]
        _SPLIT(*_grid(rows), rows, *halves, share, seed, span.start)
        return halves

    return [counts._replace(values=half) for half in _mapped(counts, draw, max_memory)]


def _mapped(
    counts: Counts, step: Callable[[CsrRows, slice], list[Array]], max_memory: float | None
) -> list[scipy.sparse.csr_array]:
    """Return matrices of the same pattern, whose values `step` makes for each block."""

    def on_host(rows: CsrRows, span: slice) -> list[NDArray[Any]]:
        return [current_device().download(each) for each in step(rows, span)]

    blocks, pattern = _blocks(counts.matrix, max_memory), counts.values
    results = zip(*blocks.map(on_host, blocks.rows, blocks.own_spans), strict=True)
    indices = pattern.indices, pattern.indptr
    return [
        scipy.sparse.csr_array((np.concatenate(each), *indices), pattern.shape) for each in results
    ]


def _blocks(matrix: Matrix, max_memory: float | None) -> Blocks:
    def footprint(n_rows: int, entries: int) -> int:
        return 16 * entries + 32 * n_rows + 8 * matrix.n_features + 2**16

    return for_one_pass(replace(matrix, dtype=FLOAT64), footprint, max_memory)


def _grid(rows: DenseRows | CsrRows) -> tuple[int, int]:
    return current_device().limits.blocks(rows.n_rows, _ROWS_A_BLOCK), _THREADS
