"""How far a product of factors is from the data, in float64 and without forming the product."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._linalg import (
    LEAST_BASE,
    Banded,
    Dense,
    Operator,
    Sparse,
    Stack,
    column_sums,
    grams,
    in_float64,
    ones,
)
from ..._linalg.factors import REALS
from ..._linalg.pieces import TEAMS, choose_team
from ..._linalg.tiling import Block
from ..._runtime import Array, Kernel, ceil_div, current_device
from ..._runtime.signature import c_name

_DENSE = Kernel("nmf/dense_divergence.cu", "dense_divergence", REALS)
_SPARSE = Kernel(
    "nmf/csr_divergence.cu", "csr_divergence", [(real, *team) for real in REALS for team in TEAMS]
)

_THREADS = 256
_DENSE_BLOCK = Block(rows=128, columns=0, tile_k=32, per_multiprocessor=2)


def divergences(
    matrix: Operator, W: Array, Ht: Array, stack: Stack, beta: float, unit: float
) -> NDArray[Any]:
    """Return one for each member. `unit` is that of X in which the guards are measured."""
    W, Ht = in_float64(W), in_float64(Ht)
    matrix = matrix.sparse if isinstance(matrix, Banded) else matrix
    if isinstance(matrix, Sparse):
        stored = _where_stored(matrix, W, Ht, stack, beta, LEAST_BASE * unit)
        return np.asarray(stored + _from_zeros(W, Ht, stack, beta))
    assert isinstance(matrix, Dense)
    return _dense(matrix, W, Ht, stack, beta, LEAST_BASE * unit)


def _dense(
    matrix: Dense, W: Array, Ht: Array, stack: Stack, beta: float, least_base: float
) -> NDArray[Any]:
    shape = matrix.cut(_DENSE_BLOCK, stack, panels=1)
    sums = current_device().empty(shape.blocks, np.float64)
    kernel = _DENSE[c_name(matrix.dtype)]
    kernel(shape.blocks, _THREADS, matrix.values, W, Ht, sums, shape, beta, least_base)
    return _totals(sums, stack)


def _where_stored(
    matrix: Sparse, W: Array, Ht: Array, stack: Stack, beta: float, least_base: float
) -> NDArray[Any]:
    pieces, team = matrix.pieces(stack), choose_team(stack.pitch, W.dtype)
    blocks = ceil_div(pieces.count * team[0], _THREADS) * stack.members
    sums = current_device().empty(blocks, np.float64)
    _SPARSE[c_name(matrix.dtype), *team](blocks, _THREADS, W, Ht, sums, pieces, beta, least_base)
    return _totals(sums, stack)


def _from_zeros(W: Array, Ht: Array, stack: Stack, beta: float) -> NDArray[Any]:
    if beta not in (1, 2):
        return _dense(ones(len(W), len(Ht), W.dtype), W, Ht, stack, beta, 0.0)
    reduce = grams if beta == 2 else column_sums
    return _row_sums((reduce(W, stack) * reduce(Ht, stack)).reshape(stack.members, -1) / beta)


def _totals(sums: Array, stack: Stack) -> NDArray[Any]:
    """Add up each member's blocks, of a grid in which the members vary fastest."""
    return _row_sums(current_device().download(sums).reshape(-1, stack.members).T)


def _row_sums(values: NDArray[Any]) -> NDArray[Any]:
    """NumPy adds along a contiguous row in an order that does not depend on the other rows."""
    return np.asarray(np.ascontiguousarray(values).sum(axis=1))
