"""Puts a user's matrix on the device, and checks its values."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._linalg import (
    CsrRows,
    Dense,
    DenseRows,
    Magnitudes,
    Operator,
    Sparse,
    Stack,
    column_sums,
    magnitudes,
    to_factor,
)
from .._runtime import FLOAT32, FLOAT64, DType
from .._shards import Blocks, Matrix, Shards, Spread, total
from ._spread import SpreadMatrix

Place = Callable[[Matrix], AbstractContextManager[Shards]]

#: A fit's sums grow as high as the cube of the data. Beyond these magnitudes they leave the range.
_GREATEST = {FLOAT32: 2.0**30, FLOAT64: 2.0**300}


@dataclass(frozen=True)
class Data:
    matrix: Operator | SpreadMatrix
    has_zeros: bool
    is_zero: bool
    #: What results are given in. The matrix itself may be wider.
    result_dtype: DType

    @property
    def pieces(self) -> Operator | Spread:
        return self.matrix.pieces if isinstance(self.matrix, SpreadMatrix) else self.matrix

    @functools.cached_property
    def mean(self) -> float:
        return float(total(_sum, self.pieces)) / (self.matrix.n_rows * self.matrix.depth)


def whole(matrix: Matrix) -> AbstractContextManager[Shards]:
    return nullcontext(Blocks(matrix))


def operator_of(rows: DenseRows | CsrRows) -> Dense | Sparse:
    return Sparse(rows) if isinstance(rows, CsrRows) else Dense.of(rows.values)


@contextmanager
def loaded(matrix: Matrix, place: Place, *given: NDArray[Any]) -> Iterator[Data]:
    """Refuse what is negative or not finite.

    float32 becomes float64 if it, or one of the `given` factors, has an extreme magnitude.
    """
    for dtype in matrix.result_dtype, FLOAT64:
        with place(replace(matrix, dtype=dtype)) as shards:
            parts, entries = zip(*shards.map(_survey, shards.rows, matrix.name), strict=True)
            found = _checked(Magnitudes.of_all(parts), matrix)
            sizes = found.greatest, *(float(factor.max()) for factor in given)
            if dtype == np.float64 or not any(_is_extreme(size, dtype) for size in sizes):
                shape = matrix.n_rows, matrix.n_features
                has_zeros = found.least_value == 0 or sum(entries) < shape[0] * shape[1]
                pieces = shards.derived(operator_of, shards.rows)
                operator = (
                    shards.only(pieces) if shards.is_whole else SpreadMatrix(pieces, *shape, dtype)
                )
                yield Data(operator, has_zeros, found.greatest == 0, matrix.result_dtype)
                return
        del shards


def _survey(rows: DenseRows | CsrRows, name: str) -> tuple[Magnitudes, int]:
    return magnitudes(rows.values, name), rows.values.size


def _checked(found: Magnitudes, matrix: Matrix) -> Magnitudes:
    dtype = matrix.result_dtype
    if found.least_value < 0:
        raise ValueError(
            f"Negative values in data passed to NMF (input {matrix.name}): the least is"
            f" {found.least_value:g}, but all must be at least 0."
        )
    if dtype == np.float64 and _is_extreme(found.greatest, dtype):
        limit = _GREATEST[dtype]
        raise ValueError(
            f"The greatest value of {matrix.name} is {found.greatest:g}, but it must be between"
            f" {1 / limit:.0e} and {limit:.0e}. Rescale {matrix.name}."
        )
    return found


def _sum(matrix: Operator) -> float:
    row_sums = matrix @ to_factor(np.ones((matrix.depth, 1)), matrix.dtype)
    return float(column_sums(row_sums, Stack(1))[0, 0])


def _is_extreme(size: float, dtype: DType) -> bool:
    return size != 0 and not 1 / _GREATEST[dtype] < size < _GREATEST[dtype]
