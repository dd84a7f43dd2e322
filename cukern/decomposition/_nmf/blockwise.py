"""An NMF iteration for streamed and Dask fits, where X and W are held in blocks of rows."""

import operator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..._linalg import Operator, map_columns
from ..._linalg.products import plan_gram
from ..._runtime import Array, DType, Mailbox, current_device
from ..._shards import Changed, Sharded, each, results
from .iterate import Method, Rows, shard_of
from .solvers import Factor, Sums

#: A factor. Only one that has X's rows can be sharded.
Tall = Array | Sharded


@dataclass(frozen=True)
class ShardedMatrix:
    #: An `Operator` for each block of X.
    blocks: Sharded
    n_rows: int
    n_columns: int
    dtype: DType
    transposed: bool = False

    @property
    def T(self) -> Self:
        return replace(
            self, n_rows=self.n_columns, n_columns=self.n_rows, transposed=not self.transposed
        )

    def __matmul__(self, other: Any) -> Any:
        if not self.transposed:
            return each(operator.matmul, self.blocks, other)
        (total,) = self.blocks.shards.sum(_transposed_product, self.blocks, other)
        return map_columns(total, dtype=self.dtype)


def upload_for(matrix: Operator | ShardedMatrix, values: NDArray[Any]) -> Tall:
    """Put an array that has a row for each of the matrix's where those are, in its dtype."""
    if isinstance(matrix, ShardedMatrix) and not matrix.transposed:
        return matrix.blocks.shards.split(values, matrix.dtype)
    return current_device().upload(values, matrix.dtype)


def on_host(factor: Tall) -> NDArray[Any]:
    return np.vstack(results(_download, factor))


def _download(factor: Array) -> NDArray[Any]:
    return current_device().download(factor)


class BlockwiseShard:
    """Improves W in place, and takes the sums for H in the same pass."""

    def __init__(self, matrix: ShardedMatrix, W: Sharded, method: Method) -> None:
        self._matrix, self._W, self._method = matrix, W, method
        self._fixed_sums: tuple[Sharded, Array] | None = None
        self._sums_for_h: list[Array] = []

    def improve_w(self, Ht: Array) -> Factor:
        matrix, method, shards = self._matrix, self._method, self._W.shards
        if not method.update_w and method.loss.takes_grams and self._sums_for_h:
            return Factor(self._W)  # The sums depend on W alone, so X is read once.
        shufflers = method.shufflers if method.update_w else ()
        orders = (_Order(random.permutation(method.stack.rank)) for random in shufflers)
        method = method._replace(shufflers=tuple(orders))
        if method.update_h or method.loss.beta != 2 or method.loss.is_masked:
            totals = shards.sum(_iterate, matrix.blocks, Changed(self._W), Ht, method)
        else:  # The sums depend on H alone, so X is read once.
            if self._fixed_sums is None:
                self._fixed_sums = matrix @ Ht, plan_gram(len(Ht), method.stack, Ht.dtype)(Ht)
            totals = shards.sum(_improve, Changed(self._W), *self._fixed_sums, method)
        violations, *self._sums_for_h = totals
        return Factor(self._W, Mailbox(violations, current_device().download(violations)))

    def sums_for_h(self, Ht: Array) -> Sums:
        first, second = (map_columns(total, dtype=Ht.dtype) for total in self._sums_for_h)
        if self._method.update_w:
            self._sums_for_h = []
        return first, second


def rows_of(matrix: Operator | ShardedMatrix, W: Any, method: Method) -> Rows:
    if isinstance(matrix, ShardedMatrix):
        return BlockwiseShard(matrix, W, method)
    return shard_of(matrix, W, method)


class _Order(NamedTuple):
    """Stands for a shuffler, so that every block has the same draw."""

    drawn: NDArray[Any]

    def permutation(self, rank: int, /) -> NDArray[Any]:
        return self.drawn


def _transposed_product(matrix: Operator, other: Array) -> tuple[Array]:
    return (matrix.T @ other,)


def _iterate(matrix: Operator, W: Array, Ht: Array, method: Method) -> tuple[Array, ...]:
    shard = shard_of(matrix, W, method)
    improved = shard.improve_w(Ht)
    sums = shard.sums_for_h(Ht) if method.update_h else ()
    return _write_back(improved, W, method), *sums


def _improve(W: Array, product: Array, gram: Array, method: Method) -> tuple[Array]:
    return (_write_back(method.improver(W, is_w=True)(W, (product, gram)), W, method),)


def _write_back(improved: Factor, W: Array, method: Method) -> Array:
    """Return the sweep's violation, in the shape of a report."""
    if improved.values is not W:
        method.stack.copy([0], [0], (improved.values, W))
    violation = 0.0
    if improved.report:
        improved.report.post()
        violation = improved.report.read().sum()
    return current_device().upload(np.full((1, 1, 1), violation))
