"""The randomized SVD of Halko, Martinsson and Tropp, with scikit-learn's draws and step counts."""

from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from .._runtime import Array
from .dense import Dense, inner
from .factors import in_float64, map_columns, to_factor
from .products import Operator
from .stack import Stack

_OVERSAMPLES = 10
_EPSILON = float(np.finfo(np.float64).eps)


def randomized_svd(
    matrix: Operator, rank: int, random: RandomState
) -> tuple[Array, NDArray[Any], Array]:
    """Return U and V as float64 factors, with the singular values between. Signs are arbitrary."""
    is_wide = matrix.n_rows < matrix.depth
    tall, wide = (matrix.T, matrix) if is_wide else (matrix, matrix.T)
    draws = random.normal(size=(tall.depth, rank + _OVERSAMPLES))[:, : tall.depth]
    forward, backward = (each.product(Stack(draws.shape[1])) for each in (tall, wide))

    def narrowed(factor: Array) -> Array:
        return map_columns(factor, dtype=matrix.dtype)

    sketch = forward(to_factor(draws, matrix.dtype))
    for _ in range(7 if rank < 0.1 * tall.depth else 4):
        sketch = forward(narrowed(_whiten(backward(narrowed(_whiten(sketch))))))
    left = _orthonormalize(sketch)
    projected = in_float64(backward(narrowed(left)))
    right = _orthonormalize(projected)

    left_turn, values, right_turn = np.linalg.svd(inner(projected, right))
    u, v = _times(left, left_turn[:, :rank]), _times(right, right_turn[:rank].T)
    return (v, values[:rank], u) if is_wide else (u, values[:rank], v)


def _whiten(factor: Array, dropped: float = 0.0) -> Array:
    """Return a better conditioned basis of the same columns, through their Gram matrix.

    A direction too faint for that to resolve is strengthened, and the next call resolves it. One
    that is fainter than `dropped` becomes zero.
    """
    factor = in_float64(factor)
    squares, directions = np.linalg.eigh(inner(factor, factor))
    strongest = squares[-1] or 1.0
    kept = squares > dropped * strongest if dropped else True
    return _times(factor, directions * kept / np.sqrt(np.maximum(squares, _EPSILON * strongest)))


def _orthonormalize(factor: Array) -> Array:
    return _whiten(_whiten(_whiten(factor)), dropped=1e-3)


def _times(factor: Array, small: NDArray[Any]) -> Array:
    return Dense.of(factor) @ to_factor(small, np.float64)
