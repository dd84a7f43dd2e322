"""Products of a dense matrix, or of its transpose, with factors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._runtime import Array, DType, Kernel, ceil_div, current_device
from .._runtime.signature import c_name
from .factors import REALS, TEAM_LANES, team_lanes
from .products import UNWEIGHTED, WEIGHTS, Operator, Product, plan_sum, weight_for
from .strips import (
    PANELS,
    STAGE_DEPTH,
    TILE_THREADS,
    WALK_THREADS,
    Block,
    DenseProduct,
    choose_range,
    is_tiled,
    tile_block,
    tile_bytes,
    walk_block,
)

#: Takes `other`, `own` and the array of parts.
_Launch = Callable[[Array, Array | None, Array], None]


def _team_rows(real: str, weight: str) -> int:
    return 1 if real == "double" and weight != UNWEIGHTED else 2


_PACK = Kernel("linalg/pack_factor.cu", "pack_factor")
_TILED = Kernel("linalg/tiled_product.cu", "tiled_product", PANELS.values())
_PLAIN = Kernel(
    "linalg/dense_product.cu",
    "dense_product",
    [
        (real, lanes, _team_rows(real, weight), weight)
        for real in REALS
        for lanes in TEAM_LANES
        for weight in WEIGHTS
    ],
)


@dataclass(frozen=True)
class Dense(Operator):
    values: Array | None  #: None stands for all ones.
    n_rows: int
    depth: int
    dtype: DType
    transposed: bool = False

    @classmethod
    def of(cls, values: Array) -> Self:
        return cls(values, values.shape[0], values.shape[1], values.dtype)

    @property
    def T(self) -> Self:
        return replace(self, n_rows=self.depth, depth=self.n_rows, transposed=not self.transposed)

    def product(self, width: int, power: float = 0) -> Product:
        return self._plan(width, power, gram_rows=0)[0]

    def product_and_gram(self, width: int) -> Callable[[Array], tuple[Array, Array]]:
        multiply, stacked = self._plan(width, 0, gram_rows=width)
        both = stacked[: self.n_rows], stacked[self.n_rows :]

        def run(other: Array) -> tuple[Array, Array]:
            multiply(other)
            return both

        return run

    def cut(self, block: Block, width: int, panels: int, gram_rows: int = 0) -> DenseProduct:
        tiles = (ceil_div(self.n_rows, block.rows) + ceil_div(gram_rows, block.rows)) * panels
        length = choose_range(tiles, self.depth, block, current_device().limits)
        ranges = ceil_div(self.depth, length)
        steps = (1, self.n_rows) if self.transposed else (self.depth, 1)
        sizes = self.n_rows, gram_rows, self.depth, width
        return DenseProduct(*steps, *sizes, panels, length, ranges, tiles * ranges)

    def _plan(self, width: int, power: float, gram_rows: int) -> tuple[Product, Array]:
        device, rows = current_device(), self.n_rows + gram_rows
        is_ones = self.values is None and self.n_rows > 0
        if not power and not is_ones and is_tiled(rows, self.depth, self.dtype):
            launch, ranges = self._tiled(width, gram_rows)
        else:
            launch, ranges = self._plain(width, power, gram_rows)
        total = device.empty((rows, width), self.dtype)
        parts = total if ranges == 1 else device.empty((ranges, rows, width), self.dtype)
        add_up = None if ranges == 1 else plan_sum(parts, total, ranges)

        def run(other: Array, own: Array | None = None) -> Array:
            launch(other, own, parts)
            if add_up:
                add_up()
            return total

        return run, total

    def _tiled(self, width: int, gram_rows: int) -> tuple[_Launch, int]:
        device = current_device()
        block = tile_block(width, device.limits)
        shape = self.cut(block, width, ceil_div(width, block.columns), gram_rows)
        depth = ceil_div(self.depth, STAGE_DEPTH) * STAGE_DEPTH
        packed = device.empty((shape.panels, depth, 2 * block.columns), np.uint16)
        blocks = device.limits.blocks(packed.size // 16, 256, per_multiprocessor=64)
        pack = _PACK[()].prepare(blocks, 256, self.depth, width, depth // 16, block.columns)
        shared = tile_bytes(block.columns)
        multiply = _TILED[PANELS[block.columns]].prepare(
            shape.blocks, TILE_THREADS, shape, shared=shared
        )

        def launch(other: Array, own: Array | None, parts: Array) -> None:
            pack(other, packed)
            multiply(self.values, other, packed, parts)

        return launch, shape.ranges

    def _plain(self, width: int, power: float, gram_rows: int) -> tuple[_Launch, int]:
        real, weight = c_name(self.dtype), weight_for(power)
        block = walk_block(width, _team_rows(real, weight))
        shape = self.cut(block, width, ceil_div(width, block.columns), gram_rows)
        kernel = _PLAIN[real, team_lanes(width), _team_rows(real, weight), weight]
        multiply = kernel.prepare(shape.blocks, WALK_THREADS, shape, power)
        return lambda other, own, parts: multiply(self.values, own, other, parts), shape.ranges


def ones(n_rows: int, depth: int, dtype: DType) -> Dense:
    return Dense(None, n_rows, depth, dtype, transposed=True)


def inner(first: Array, second: Array) -> NDArray[Any]:
    """Return ``first.T @ second`` of two factors, on the host."""
    return current_device().download(Dense.of(first).T @ second)


def column_sums(factor: Array) -> NDArray[Any]:
    sums: NDArray[Any] = current_device().download(ones(1, len(factor), factor.dtype) @ factor)[0]
    return sums
