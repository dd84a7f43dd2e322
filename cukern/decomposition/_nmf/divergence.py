"""How far a product of factors is from the data, without forming the product."""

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
from ..._linalg.factors import LANE_VALUES, REALS, TEAM_LANES, team_lanes
from ..._linalg.pieces import TEAMS, choose_team
from ..._linalg.tiling import PLAIN_THREADS, Block, plain_block
from ..._runtime import FLOAT32, Array, Kernel, ceil_div, current_device
from ..._runtime.signature import c_name
from .missing import Masked

_DENSE = Kernel("nmf/dense_divergence.cu", "dense_divergence", REALS)
_QUICK_ROWS = 2
_QUICK = Kernel(
    "nmf/quick_divergence.cu", "quick_divergence", [(lanes, _QUICK_ROWS) for lanes in TEAM_LANES]
)
_SPARSE = Kernel(
    "nmf/csr_divergence.cu",
    "csr_divergence",
    [
        (*reals, *team)
        for reals in (("float", "float"), ("float", "double"), ("double", "double"))
        for team in TEAMS
    ],
)

_THREADS = 256
_DENSE_BLOCK = Block(rows=128, columns=0, tile_k=32, per_multiprocessor=2)
#: The roundings of float32 terms average out over this many. Fewer take no time in float64.
LEAST_QUICK_VALUES = 2**18
#: float32 keeps six digits of a divergence that is at least this share of the model's from zeros.
#: A sparse matrix's needs more, because it is a difference of two such sums.
_LEAST_DENSE_SHARE, _LEAST_SPARSE_SHARE = 2.0**-20, 2.0**-4


def divergences(
    matrix: Operator, W: Array, Ht: Array, stack: Stack, beta: float, unit: float
) -> NDArray[Any]:
    """Return one for each member. `unit` is that of X in which the guards are measured.

    They are computed in float64. A card that is slow at that tries float32 first.
    """
    matrix = matrix.sparse if isinstance(matrix, Banded) else matrix
    loss = stack, beta, LEAST_BASE * unit
    matrix = matrix.given if isinstance(matrix, Masked) else matrix
    is_quick = W.dtype == FLOAT32 and len(W) * len(Ht) >= LEAST_QUICK_VALUES
    if not is_quick or current_device().limits.has_fast_float64:
        return _measure(matrix, in_float64(W), in_float64(Ht), *loss)
    quick = _measure(matrix, W, Ht, *loss)
    share = _LEAST_SPARSE_SHARE if isinstance(matrix, Sparse) else _LEAST_DENSE_SHARE
    if isinstance(matrix, Sparse) and beta != 1:  # Its two sums grow as beta nears 1.
        share /= min(abs(beta - 1), 1)
    is_sure = np.isfinite(quick) & (quick > share * abs(_from_zeros(W, Ht, stack, beta)))
    if is_sure.all():
        return quick
    return np.where(is_sure, quick, _measure(matrix, in_float64(W), in_float64(Ht), *loss))


def _measure(
    matrix: Operator, W: Array, Ht: Array, stack: Stack, beta: float, least_base: float
) -> NDArray[Any]:
    """Compute the terms in the factors' dtype."""
    if isinstance(matrix, Sparse):
        stored = _where_stored(matrix, W, Ht, stack, beta, least_base)
        if beta in (1, 2):  # The rest then takes only the factors, and so little time.
            W, Ht = in_float64(W), in_float64(Ht)
        return np.asarray(stored + _from_zeros(W, Ht, stack, beta))
    assert isinstance(matrix, Dense)
    return _dense(matrix, W, Ht, stack, beta, least_base)


def _dense(
    matrix: Dense, W: Array, Ht: Array, stack: Stack, beta: float, least_base: float
) -> NDArray[Any]:
    kernel, block, threads = _DENSE[c_name(matrix.dtype)], _DENSE_BLOCK, _THREADS
    if W.dtype == FLOAT32:
        lanes = team_lanes(stack.pitch)
        kernel, threads = _QUICK[lanes, _QUICK_ROWS], PLAIN_THREADS
        block = plain_block(lanes * LANE_VALUES, _QUICK_ROWS)
    shape = matrix.cut(block, stack, panels=1)
    sums = current_device().empty(shape.blocks, np.float64)
    kernel(shape.blocks, threads, matrix.values, W, Ht, sums, shape, beta, least_base)
    return _totals(sums, stack)


def _where_stored(
    matrix: Sparse, W: Array, Ht: Array, stack: Stack, beta: float, least_base: float
) -> NDArray[Any]:
    pieces, team = matrix.pieces(stack), choose_team(stack.pitch, W.dtype)
    blocks = ceil_div(pieces.count * team[0], _THREADS) * stack.members
    sums = current_device().empty(blocks, np.float64)
    kernel = _SPARSE[c_name(matrix.dtype), c_name(W.dtype), *team]
    kernel(blocks, _THREADS, W, Ht, sums, pieces, beta, least_base)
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
