"""Puts a user's matrix on the device, and checks its values."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._linalg import CsrRows, Dense, Operator, Sparse, Stack, column_sums, magnitudes, to_factor
from .._runtime import DType
from .._runtime.interop import is_cupy
from .._shards import Blocks, Matrix

#: A fit's sums grow as high as the cube of the data. Beyond these magnitudes they leave the range.
_GREATEST = {np.dtype(np.float32): 2.0**30, np.dtype(np.float64): 2.0**300}


@dataclass(frozen=True)
class Data:
    matrix: Operator
    has_zeros: bool
    is_zero: bool
    #: What results are given in. The matrix itself may be wider.
    result_dtype: DType
    #: At most what the matrix takes of the call's device memory.
    nbytes: int = 0

    @functools.cached_property
    def mean(self) -> float:
        matrix = self.matrix
        row_sums = matrix @ to_factor(np.ones((matrix.depth, 1)), matrix.dtype)
        return float(column_sums(row_sums, Stack(1))[0, 0]) / (matrix.n_rows * matrix.depth)


def to_operator(matrix: Matrix, dtype: DType) -> Dense | Sparse:
    (block,) = Blocks(replace(matrix, dtype=dtype), whole=True, unit_length=False)
    return Sparse(block.rows) if isinstance(block.rows, CsrRows) else Dense.of(block.rows.values)


def load(matrix: Matrix, *given: NDArray[Any]) -> Data:
    """Refuse what is negative or not finite.

    float32 becomes float64 if it, or one of the `given` factors, has an extreme magnitude.
    """
    dtype = matrix.result_dtype
    operator = to_operator(matrix, dtype)
    assert operator.values is not None
    found = magnitudes(operator.values, matrix.name)
    if found.least_value < 0:
        raise ValueError(
            f"Negative values in data passed to NMF (input {matrix.name}): the least is"
            f" {found.least_value:g}, but all must be at least 0."
        )
    has_zeros = found.least_value == 0 or operator.values.size < math.prod(matrix.values.shape)
    if dtype == np.float64 and _is_extreme(found.greatest, dtype):
        limit = _GREATEST[dtype]
        raise ValueError(
            f"The greatest value of {matrix.name} is {found.greatest:g}, but it must be between"
            f" {1 / limit:.0e} and {limit:.0e}. Rescale {matrix.name}."
        )
    sizes = found.greatest, *(float(factor.max()) for factor in given)
    if dtype == np.float32 and any(_is_extreme(size, dtype) for size in sizes):
        del operator
        operator = to_operator(matrix, np.dtype(np.float64))
    return Data(operator, has_zeros, found.greatest == 0, dtype, _own_bytes(matrix, operator))


def _own_bytes(matrix: Matrix, operator: Dense | Sparse) -> int:
    if isinstance(operator, Sparse):
        return operator.most_bytes
    assert operator.values is not None
    is_users = is_cupy(matrix.values) and matrix.values.data.ptr == operator.values.pointer
    return 0 if is_users else operator.values.nbytes


def _is_extreme(size: float, dtype: DType) -> bool:
    return size != 0 and not 1 / _GREATEST[dtype] < size < _GREATEST[dtype]
