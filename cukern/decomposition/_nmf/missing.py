"""A matrix with missing values, and coordinate descent on the values that are observed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np

from ..._linalg import LEAST_BASE, CsrRows, Dense, DenseRows, Operator, Stack, padded
from ..._linalg.csr import expand
from ..._linalg.factors import REALS
from ..._linalg.products import Product
from ..._runtime import Array, Kernel, current_device
from ..._runtime.signature import c_name
from .solvers import Factor, Improve, Shuffler, Sums, Update, places

#: Each row's Gram matrix takes the square of the rank.
MAX_MASKED_RANK = 128
_TEAM_LANES, _LANE_VALUES, _THREADS = (4, 8, 32), 4, 256

_SEPARATE = Kernel("nmf/missing/separate_hidden.cu", "separate_hidden", REALS)
_MULTIPLY_PAIRS = Kernel("nmf/missing/multiply_pairs.cu", "multiply_pairs", REALS)
_SWEEP = Kernel("nmf/missing/masked_sweep.cu", "masked_sweep", product(REALS, _TEAM_LANES))


@dataclass(frozen=True)
class Masked(Operator):
    """It multiplies as the matrix with zeros for its missing values does."""

    #: With NaN, with zeros in their place, and with ones at all other places.
    given: Dense
    filled: Dense
    mask: Dense

    def __post_init__(self) -> None:
        for name in ("n_rows", "n_columns", "dtype"):
            object.__setattr__(self, name, getattr(self.given, name))

    @classmethod
    def of(cls, rows: DenseRows | CsrRows) -> Self:
        values = rows.values if isinstance(rows, DenseRows) else expand(rows)
        filled, observed = (current_device().empty(values.shape, values.dtype) for _ in range(2))
        _separate(values, filled, observed, None)
        return cls(*map(Dense.of, (values, filled, observed)))

    @property
    def observed(self) -> Dense:
        return self.mask

    @property
    def T(self) -> Self:
        return replace(self, given=self.given.T, filled=self.filled.T, mask=self.mask.T)

    def product(self, stack: Stack, power: float = 0, least_base: float = LEAST_BASE) -> Product:
        return self.filled.product(stack, power, least_base)

    def partial_rows(self, stack: Stack) -> int:
        return self.filled.partial_rows(stack)

    def product_and_gram(self, stack: Stack) -> Callable[[Array], Sums]:
        """Each row has its own Gram matrix: that of the other factor's rows which it observes."""
        device, width = current_device(), pairs_width(stack.rank)
        pairs = device.empty((self.n_columns, width), self.dtype)
        sizes = self.n_columns, stack.width, stack.rank, width
        blocks = device.limits.blocks(pairs.size, _THREADS, per_multiprocessor=64)
        multiply_pairs = _MULTIPLY_PAIRS[c_name(self.dtype)].prepare(blocks, _THREADS, *sizes)
        times_filled, times_mask = self.product(stack), self.mask.product(Stack(width))

        def run(other: Array) -> Sums:
            multiply_pairs(other, pairs)
            return times_filled(other), times_mask(pairs)

        return run


def pairs_width(rank: int) -> int:
    return padded(rank * (rank + 1) // 2)


def without_nan(values: Array) -> tuple[Array, int, int]:
    """Return a copy with zeros for NaN, the number of those, and the number of real zeros."""
    device = current_device()
    filled, counts = device.empty(values.shape, values.dtype), device.zeros(2, np.uint64)
    _separate(values, filled, None, counts)
    hidden, zeros = device.download(counts).tolist()
    return filled, hidden, zeros


def masked_descent(update: Update, shufflers: Sequence[Shuffler]) -> Improve:
    """Do as `coordinate_descent` does, for a single factor with the sums of a `Masked`."""
    device = current_device()
    lanes = next(each for each in _TEAM_LANES if each * _LANE_VALUES >= update.pitch)
    blocks = device.limits.blocks(update.rows, _THREADS // lanes, per_multiprocessor=32)
    kernel = _SWEEP[c_name(update.dtype), lanes]
    sweep = kernel.prepare(blocks, _THREADS, update, pairs_width(update.rank))
    targets = places(update, blocks)

    def improve(factor: Array, sums: Sums) -> Factor:
        order = (
            device.upload(shufflers[0].permutation(update.rank), np.int32) if shufflers else None
        )
        swept, violations = next(targets)
        sweep(factor, *sums, order, swept.values, violations)
        return swept

    return improve


def _separate(values: Array, filled: Array, observed: Array | None, counts: Array | None) -> None:
    blocks = current_device().limits.blocks(values.size, _THREADS)
    _SEPARATE[c_name(values.dtype)](blocks, _THREADS, values, filled, observed, counts, values.size)
