"""The randomized SVD of Halko, Martinsson and Tropp, with scikit-learn's draws and step counts."""

from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
from numpy.random import RandomState
from numpy.typing import NDArray

from ..._linalg import Dense, Operator, in_float64, inner, map_columns, to_factor
from ..._runtime import Array
from ..._shards import each, total
from .blockwise import ShardedMatrix, Tall, upload_for
from .normals import Draw, Normals

OVERSAMPLES = 10
_EPSILON = float(np.finfo(np.float64).eps)


def randomized_svd(
    matrix: Operator | ShardedMatrix, rank: int, random: RandomState, normals: Normals | None
) -> tuple[Tall, NDArray[Any], Tall]:
    """Return U and V as float64 factors, with the singular values between. Signs are arbitrary."""
    is_wide = matrix.n_rows < matrix.n_columns
    tall, wide = (matrix.T, matrix) if is_wide else (matrix, matrix.T)

    def narrowed(factor: Tall) -> Any:
        return each(partial(map_columns, dtype=matrix.dtype), factor)

    sketch = tall @ narrowed(_normals(wide, rank, random, normals))
    for _ in range(7 if rank < 0.1 * tall.n_columns else 4):
        sketch = tall @ narrowed(_whiten(wide @ narrowed(_whiten(sketch))))
    left = _orthonormalize(sketch)
    projected = each(in_float64, wide @ narrowed(left))
    right = _orthonormalize(projected)

    left_turn, values, right_turn = np.linalg.svd(total(inner, projected, right))
    u, v = each(_times, left, left_turn[:, :rank]), each(_times, right, right_turn[:rank].T)
    return (v, values[:rank], u) if is_wide else (u, values[:rank], v)


def sketch_draw(n_rows: int, n_columns: int, rank: int) -> Draw | None:
    """Return None if the sketch would have more columns than rows."""
    rows, width = min(n_rows, n_columns), rank + OVERSAMPLES
    return Draw(rows, 0, width) if width <= rows else None


def _normals(
    wide: Operator | ShardedMatrix, rank: int, random: RandomState, normals: Normals | None
) -> Tall:
    """Draw a factor with the rows of `wide`, and keep no more columns than that has rows."""
    rows, draw = wide.n_rows, sketch_draw(wide.n_rows, wide.n_columns, rank)
    if normals and draw and draw.suits_device(random):
        return normals.take(random, draw)[0]
    return upload_for(wide, random.normal(size=(rows, rank + OVERSAMPLES))[:, :rows])


def _whiten(factor: Tall, dropped: float = 0.0) -> Any:
    """Return a better conditioned basis of the same columns, through their Gram matrix.

    A direction too faint for that to resolve is strengthened, and the next call resolves it. One
    that is fainter than `dropped` becomes zero.
    """
    factor = each(in_float64, factor)
    # NumPy's routine would wake the BLAS threads, which then spin for 0.1 s and slow an upload.
    squares, directions = scipy.linalg.eigh(total(inner, factor, factor))
    strongest = squares[-1] or 1.0
    kept = squares > dropped * strongest if dropped else True
    return each(
        _times, factor, directions * kept / np.sqrt(np.maximum(squares, _EPSILON * strongest))
    )


def _orthonormalize(factor: Tall) -> Any:
    return _whiten(_whiten(_whiten(factor)), dropped=1e-3)


def _times(factor: Array, small: NDArray[Any]) -> Array:
    return Dense.of(factor) @ to_factor(small, np.float64)
