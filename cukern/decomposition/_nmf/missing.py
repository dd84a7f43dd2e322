"""A matrix with missing values, and coordinate descent on the values that are observed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np

from ..._linalg import LEAST_BASE, CsrRows, Dense, DenseRows, Operator, Stack, padded
from ..._linalg.csr import expand
from ..._linalg.dense import MOST_PEAK_RANGE, plan_packing
from ..._linalg.factors import REALS
from ..._linalg.products import Product, plan_slices
from ..._linalg.tiling import TILE_K, TILE_THREADS, Block, UsedColumns, tile_bytes
from ..._runtime import FLOAT32, Array, Kernel, Limits, ceil_div, current_device
from ..._runtime.signature import c_name
from .solvers import Factor, Improve, Shuffler, Sums, Update, places

#: Each row's Gram matrix takes the square of the rank.
MAX_MASKED_RANK = 128
_TEAM_LANES, _LANE_VALUES, _THREADS = (4, 8, 32), 4, 256
_FACTOR_TILE_N, _PAIR_TILE_N, _PAIR_TILES = 16, 48, (1, 2, 3)


def _stages_bytes(pair_tiles: int) -> int:
    return tile_bytes(_FACTOR_TILE_N + pair_tiles * _PAIR_TILE_N, FLOAT32)


def _count_pair_tiles(limits: Limits) -> int:
    return max(each for each in _PAIR_TILES if _stages_bytes(each) < limits.shared_bytes - 256)


_PRODUCT = Kernel(
    "nmf/missing/masked_product.cu",
    "masked_product",
    product(_PAIR_TILES),
    hot=True,
    shared=lambda limits, tiles: (
        _stages_bytes(tiles) if tiles == _count_pair_tiles(limits) else None
    ),
)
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
        matrix = Dense.of(filled)
        # The mask multiplies products of two components, which span twice as many powers of two.
        mask = replace(matrix, values=observed, most_peak_range=MOST_PEAK_RANGE // 2 + 1)
        return cls(replace(matrix, values=values), matrix, mask)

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
        in_one_read = self.dtype == FLOAT32 and self.mask.suits_tiles()
        multiply = (self._plan_one_read if in_one_read else self._plan_two_reads)(stack, width)

        def run(other: Array) -> Sums:
            multiply_pairs(other, pairs)
            return multiply(other, pairs)

        return run

    def _plan_two_reads(self, stack: Stack, width: int) -> Callable[[Array, Array], Sums]:
        times_filled, times_mask = self.product(stack), self.mask.product(Stack(width))
        return lambda other, pairs: (times_filled(other), times_mask(pairs))

    def _plan_one_read(self, stack: Stack, width: int) -> Callable[[Array, Array], Sums]:
        tiles = _count_pair_tiles(current_device().limits)
        block = Block(128, tiles * _PAIR_TILE_N, TILE_K, 1)
        shape = self.given.cut(block, Stack(width), ceil_div(width, block.columns))
        launch = _PRODUCT[tiles,].prepare(shape.blocks, TILE_THREADS, shape, stack.width)
        pack_factor, pack_pairs = (
            plan_packing(self.n_columns, columns, panel, UsedColumns(columns, columns, columns))
            for columns, panel in ((stack.width, _FACTOR_TILE_N), (width, block.columns))
        )
        (products, total, add_products), (grams, total_grams, add_grams) = (
            plan_slices(shape.split_k, self.n_rows, each, FLOAT32) for each in (stack.width, width)
        )

        def multiply(other: Array, pairs: Array) -> Sums:
            launch(self.given.values, pack_factor(other), pack_pairs(pairs), products, grams)
            add_products()
            add_grams()
            return total, total_grams

        return multiply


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
