"""How far a product of factors is from the data, in float64 and without forming the product."""

from typing import Any

import numpy as np

from .._linalg import Dense, Operator, Sparse, column_sums, in_float64, inner, ones
from .._linalg.factors import REALS, TEAM_LANES, team_lanes
from .._linalg.pieces import TEAMS, choose_team
from .._linalg.strips import WALK_THREADS, walk_block
from .._runtime import Array, Kernel, ceil_div, current_device
from .._runtime.kernel import Specialization
from .._runtime.signature import c_name

_DENSE = Kernel(
    "nmf/dense_divergence.cu",
    "dense_divergence",
    [(real, lanes) for real in REALS for lanes in TEAM_LANES],
)
_SPARSE = Kernel(
    "nmf/csr_divergence.cu", "csr_divergence", [(real, *team) for real in REALS for team in TEAMS]
)

_SPARSE_THREADS = 256


def divergence(matrix: Operator, W: Array, Ht: Array, beta: float) -> float:
    W, Ht = in_float64(W), in_float64(Ht)
    if isinstance(matrix, Sparse):
        return _where_stored(matrix, W, Ht, beta) + _from_zeros(W, Ht, beta)
    assert isinstance(matrix, Dense)
    return _dense(matrix, W, Ht, beta)


def _dense(matrix: Dense, W: Array, Ht: Array, beta: float) -> float:
    width = W.shape[1]
    shape = matrix.cut(walk_block(width, team_rows=2), width, panels=1)
    kernel = _DENSE[c_name(matrix.dtype), team_lanes(width)]
    return _total(kernel, shape.blocks, WALK_THREADS, (matrix.values, W, Ht), shape, beta)


def _where_stored(matrix: Sparse, W: Array, Ht: Array, beta: float) -> float:
    pieces, team = matrix.pieces(W.shape[1]), choose_team(W.shape[1], W.dtype)
    blocks = ceil_div(pieces.count * team[0], _SPARSE_THREADS)
    return _total(
        _SPARSE[c_name(matrix.dtype), *team], blocks, _SPARSE_THREADS, (W, Ht), pieces, beta
    )


def _from_zeros(W: Array, Ht: Array, beta: float) -> float:
    if beta == 2:
        return float(np.vdot(inner(W, W), inner(Ht, Ht))) / 2
    if beta == 1:
        return float(column_sums(W) @ column_sums(Ht))
    return _dense(ones(len(W), len(Ht), W.dtype), W, Ht, beta)


def _total(
    kernel: Specialization, blocks: int, threads: int, arrays: tuple[Any, ...], *rest: Any
) -> float:
    sums = current_device().empty(blocks, np.float64)
    kernel(blocks, threads, *arrays, sums, *rest)
    return float(current_device().download(sums).sum())
