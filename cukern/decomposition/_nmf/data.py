"""Puts a user's matrix on the device, and checks its values."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from ..._linalg import (
    CsrRows,
    DenseRows,
    Magnitudes,
    Operator,
    Stack,
    column_sums,
    magnitudes,
    to_factor,
)
from ..._runtime import FLOAT32, FLOAT64, DType, cached_property, compile_together, current_device
from ..._shards import Blocks, DaskMatrix, Matrix, Sharded, Shards, total
from .blockwise import ShardedMatrix
from .missing import Masked, without_nan
from .normals import Draw, Normals
from .storage import Form, Size, choose_form, operator_of
from .usual_kernels import usual_kernels

Place = Callable[[Matrix, Form], AbstractContextManager[Shards]]

#: How many powers of two a fit's products may lie from 1, which leaves room for long sums of them.
_GREATEST_EXPONENT = {FLOAT32: 90, FLOAT64: 900}


@dataclass(frozen=True)
class Data:
    matrix: Operator | ShardedMatrix
    has_zeros: bool
    is_zero: bool
    #: What results are given in. The matrix itself may be wider.
    result_dtype: DType
    #: How it is multiplied, if it is sparse.
    form: Form
    #: What draws a start on the device, if the matrix is whole there.
    normals: Normals | None
    #: The number of values that are missing.
    hidden: int = 0

    @property
    def observed_share(self) -> float:
        return 1 - self.hidden / (self.matrix.n_rows * self.matrix.n_columns)

    @property
    def blocks(self) -> Operator | Sharded:
        return self.matrix.blocks if isinstance(self.matrix, ShardedMatrix) else self.matrix

    @cached_property
    def mean(self) -> float:
        observed = self.matrix.n_rows * self.matrix.n_columns - self.hidden
        return float(total(_sum, self.blocks)) / max(observed, 1)


@contextmanager
def loaded(
    matrix: Matrix,
    place: Place,
    rank: int | None,
    beta: float,
    *given: NDArray[Any],
    first_draw: tuple[RandomState, Draw] | None = None,
    allows_nan: bool = False,
) -> Iterator[Data]:
    """Refuse what is negative or not finite, but for NaN that stands for missing.

    Restarts have no `rank`. float32 becomes float64 if it, or one of the `given` factors, has an
    extreme magnitude. The `first_draw` of a start needs no X, so it runs during the upload.
    """
    for dtype in matrix.result_dtype, FLOAT64:
        form = _form(converted := replace(matrix, dtype=dtype), rank, beta)
        with place(converted, form) as shards:
            if shards.is_whole and beta == 2 and not given:
                compile_together(*usual_kernels(converted, form, rank))
            normals = Normals(dtype) if shards.is_whole else None
            if normals and first_draw:
                assert isinstance(shards, Blocks)
                shards.load_beside(partial(normals.begin, *first_draw))
            measured = shards.map(_measure, shards.rows, matrix.name, allows_nan)
            parts, entries, hidden, zeros = zip(*measured, strict=True)
            found = _checked(Magnitudes.of_all(parts), matrix, beta)
            sizes = found.greatest, *(float(factor.max()) for factor in given)
            if dtype == np.float64 or not any(_is_extreme(size, dtype, beta) for size in sizes):
                shape = matrix.n_rows, matrix.n_features
                has_zeros = any(zeros) or sum(entries) < shape[0] * shape[1]
                form = form if shards.is_whole else Form.CSR
                make = Masked.of if any(hidden) else partial(operator_of, form=form)
                blocks = shards.derived(make, shards.rows)
                operator = (
                    shards.only(blocks) if shards.is_whole else ShardedMatrix(blocks, *shape, dtype)
                )
                is_zero = found.greatest == 0
                yield Data(
                    operator, has_zeros, is_zero, matrix.result_dtype, form, normals, sum(hidden)
                )
                return
        del shards, normals


def _form(matrix: Matrix, rank: int | None, beta: float) -> Form:
    if not matrix.is_sparse or isinstance(matrix, DaskMatrix):
        return Form.CSR
    size = Size(matrix.n_rows, matrix.n_features, matrix.entries, matrix.dtype)
    return choose_form(size, rank, beta, current_device().limits)


def _measure(
    rows: DenseRows | CsrRows, name: str, allows_nan: bool
) -> tuple[Magnitudes, int, int, bool]:
    """Also return how many values are stored and how many missing, and whether any is zero."""
    if allows_nan:
        filled, hidden, zeros = without_nan(rows.values)
        return magnitudes(filled, name), filled.size, hidden, bool(zeros)
    found = magnitudes(rows.values, name)
    return found, rows.values.size, 0, found.least_value == 0


def _checked(found: Magnitudes, matrix: Matrix, beta: float) -> Magnitudes:
    if found.least_value < 0:
        raise ValueError(
            f"Negative values in data passed to NMF (input {matrix.name}): the least is"
            f" {found.least_value:g}, but all must be at least 0."
        )
    if _is_extreme(found.greatest, FLOAT64, beta):
        limit = _greatest(FLOAT64, beta)
        raise ValueError(
            f"The greatest value of {matrix.name} is {found.greatest:g}, but it must be between"
            f" {1 / limit:.0e} and {limit:.0e}. Rescale {matrix.name}."
        )
    return found


def _sum(matrix: Operator) -> float:
    row_sums = matrix @ to_factor(np.ones((matrix.n_columns, 1)), matrix.dtype)
    return float(column_sums(row_sums, Stack(1))[0, 0])


def _greatest(dtype: DType, beta: float) -> float:
    """A fit's products grow as the cube of the data, or as a higher power for an extreme beta."""
    return float(2.0 ** (_GREATEST_EXPONENT[dtype] / max(3, beta, 2 - beta)))


def _is_extreme(size: float, dtype: DType, beta: float) -> bool:
    return size != 0 and not 1 / _greatest(dtype, beta) < size < _greatest(dtype, beta)
