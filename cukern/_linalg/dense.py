"""Products of a dense matrix, or of its transpose, with factors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._runtime import (
    FLOAT32,
    FLOAT64,
    Array,
    DType,
    Kernel,
    Limits,
    ceil_div,
    compile_together,
    current_device,
)
from .._runtime.signature import c_name
from .factors import LANE_VALUES, REALS, TEAM_LANES, team_lanes
from .magnitudes import Magnitudes, peak_magnitudes
from .products import (
    INVERSE,
    LEAST_BASE,
    UNWEIGHTED,
    WEIGHTS,
    Operator,
    Product,
    plan_slices,
    weight_for,
)
from .stack import Stack
from .tiling import (
    DIVIDED_PANELS,
    FLOAT64_PANELS,
    PANELS,
    PLAIN_THREADS,
    PLAIN_TILE_K,
    TILE_K,
    TILE_THREADS,
    Block,
    DenseProduct,
    UsedColumns,
    batch_slice_k,
    choose_slice_k,
    divided_block,
    divided_bytes,
    is_tiled,
    packed_bytes,
    plain_block,
    tile_block,
    tile_bytes,
)

#: Takes `other`, `own` and the array of partial sums.
_Launch = Callable[[Array, Array | None, Array], None]

#: On the tensor cores, 64 float32 neighbors share a scale, and one under 2^-18 of their largest
#: loses bits. So where the peaks of the rows and columns differ by more, we use plain arithmetic.
MOST_PEAK_RANGE = 18
#: A weight needs a whole row in one team. Without one, square blocks load the least.
_TEAM_LANES = {weight: TEAM_LANES[:3] if weight == UNWEIGHTED else TEAM_LANES for weight in WEIGHTS}


def _team_rows(real: str, weight: str) -> int:
    return 1 if real == "double" and weight != UNWEIGHTED else 2


def _shared_bytes(dtype: DType, limits: Limits, *tiles: int) -> int | None:
    width = math.prod(tiles)
    return tile_bytes(width, dtype) if tile_block(width, dtype, limits).columns == width else None


def _tiled_bytes(limits: Limits, tile_n: int, tiles: int, weight: str) -> int | None:
    if weight == UNWEIGHTED:
        return _shared_bytes(FLOAT32, limits, tile_n, tiles)
    block = divided_block(tile_n * tiles, limits)
    return block and divided_bytes(block.columns)


_PACK = Kernel("linalg/products/pack_factor.cu", "pack_factor")
_PACK_TRANSPOSED = Kernel("linalg/products/pack_factor.cu", "pack_transposed")
_TILED = Kernel(
    "linalg/products/tiled_product.cu",
    "tiled_product",
    [(*tiles, UNWEIGHTED) for tiles in PANELS.values()]
    + [(*tiles, INVERSE) for tiles in DIVIDED_PANELS.values()],
    hot=True,
    shared=_tiled_bytes,
)
_FLOAT64 = Kernel(
    "linalg/products/float64_product.cu",
    "float64_product",
    [(width,) for width in FLOAT64_PANELS],
    hot=True,
    shared=partial(_shared_bytes, FLOAT64),
)
_PLAIN = Kernel(
    "linalg/products/dense_product.cu",
    "dense_product",
    [
        (real, lanes, _team_rows(real, weight), weight)
        for real in REALS
        for weight, teams in _TEAM_LANES.items()
        for lanes in teams
    ],
)


@dataclass(frozen=True)
class Dense(Operator):
    values: Array | None  #: None stands for all ones.
    n_rows: int
    n_columns: int
    dtype: DType
    transposed: bool = False
    #: Whether `values` is a batched stack. Each member then multiplies the same member of `other`.
    stacked: bool = False
    #: Gives the `peak_magnitudes` of float32 values, if they never change.
    peaks: Callable[[], Magnitudes] | None = None
    most_peak_range: int = MOST_PEAK_RANGE

    @classmethod
    def of(cls, values: Array) -> Self:
        """The values must not change afterwards."""
        peaks = cache(partial(peak_magnitudes, values))
        return cls(values, values.shape[0], values.shape[1], values.dtype, peaks=peaks)

    @classmethod
    def of_members(cls, values: Array, stack: Stack) -> Self:
        return cls(values, len(values), stack.pitch, values.dtype, stacked=stack.batched)

    @property
    def T(self) -> Self:
        return replace(
            self, n_rows=self.n_columns, n_columns=self.n_rows, transposed=not self.transposed
        )

    def suits_tiles(self, gram_rows: int = 0) -> bool:
        """Say whether the matrix is large enough for the tensor cores, and even enough."""
        if self.values is None or not is_tiled(self.n_rows + gram_rows, self.n_columns):
            return False
        if self.dtype == FLOAT64:
            return True
        return self.peaks is not None and self.peaks().exponent_range <= self.most_peak_range

    def product(self, stack: Stack, power: float = 0, least_base: float = LEAST_BASE) -> Product:
        return self._plan(stack, power, least_base, gram_rows=0)[0]

    def partial_rows(self, stack: Stack) -> int:
        limits = current_device().limits
        lengths = (
            batch_slice_k(self.n_rows, self.n_columns, tile_k, limits)
            for tile_k in (TILE_K, PLAIN_TILE_K)
        )
        split_k = ceil_div(self.n_columns, min(lengths))
        return split_k * self.n_rows if split_k > 1 else 0

    def product_and_gram(self, stack: Stack) -> Callable[[Array], tuple[Array, Array]]:
        if stack.batched:
            return super().product_and_gram(stack)
        multiply, total = self._plan(stack, 0, 0, gram_rows=stack.width)
        both = total[: self.n_rows], total[self.n_rows :]

        def run(other: Array) -> tuple[Array, Array]:
            multiply(other)
            return both

        return run

    def cut(self, block: Block, stack: Stack, panels: int, gram_rows: int = 0) -> DenseProduct:
        """Cut the product into the tiles and slices of K that blocks take."""
        limits = current_device().limits
        tiles = ceil_div(self.n_rows, block.rows) + ceil_div(gram_rows, block.rows)
        tiles *= panels * stack.members
        if stack.batched:
            length = batch_slice_k(self.n_rows, self.n_columns, block.tile_k, limits)
        else:
            length = choose_slice_k(tiles, self.n_columns, block, limits)
        split_k = ceil_div(self.n_columns, length)
        if self.stacked:
            strides = stack.width, 1, stack.pitch
        else:
            strides = (1, self.n_rows, 0) if self.transposed else (self.n_columns, 1, 0)
        sizes = self.n_rows, gram_rows, self.n_columns, stack.width, stack.pitch, stack.members
        return DenseProduct(*strides, *sizes, panels, length, split_k, tiles * split_k)

    def _plan(
        self, stack: Stack, power: float, least_base: float, gram_rows: int
    ) -> tuple[Product, Array]:
        device, rows = current_device(), self.n_rows + gram_rows
        is_shared = not power and not self.stacked
        divided = (
            power == -1 and self.dtype == FLOAT32 and divided_block(stack.pitch, device.limits)
        )
        if is_shared and self.suits_tiles(gram_rows):
            used = UsedColumns.of(stack)
            block = tile_block(used.columns, self.dtype, device.limits)
            if stack.batched:  # Its members leave as they converge, so narrower panels follow.
                most = max(used.columns, block.columns)
                panels = PANELS if self.dtype == FLOAT32 else FLOAT64_PANELS
                compile_together(*(tiled_name(each, self.dtype) for each in panels if each <= most))
            launch, split_k = self._tiled(stack, block, used, gram_rows)
        elif divided and self.suits_tiles(gram_rows):
            used = UsedColumns(stack.pitch, divided.columns, divided.columns * stack.members)
            launch, split_k = self._tiled(stack, divided, used, 0, least_base)
        else:
            launch, split_k = self._plain(
                stack.merged if is_shared else stack, power, least_base, gram_rows
            )
        # A launch may leave out the padding of a batch.
        partials, total, add_up = plan_slices(
            split_k, rows, stack.width, self.dtype, zeroed=stack.batched
        )

        def run(other: Array, own: Array | None = None) -> Array:
            launch(other, own, partials)
            add_up()
            return total

        return run, total

    def _tiled(
        self,
        stack: Stack,
        block: Block,
        used: UsedColumns,
        gram_rows: int,
        least_base: float | None = None,
    ) -> tuple[_Launch, int]:
        """With a `least_base`, the matrix is divided by its model."""
        shape = self.cut(block, stack.merged, ceil_div(used.columns, block.columns), gram_rows)
        if self.dtype == FLOAT64:
            multiply = _FLOAT64[block.columns,].prepare(shape.blocks, TILE_THREADS, shape, used)
            return (lambda other, own, out: multiply(self.values, other, out)), shape.split_k

        divides = least_base is not None
        tiles = (DIVIDED_PANELS if divides else PANELS)[block.columns]
        kernel = _TILED[*tiles, INVERSE if divides else UNWEIGHTED]
        multiply = kernel.prepare(shape.blocks, TILE_THREADS, shape, used, least_base or 0)
        packing = self.n_columns, stack.width, block.columns, used
        pack = plan_packing(*packing)
        transpose = plan_packing(*packing, transposed=True) if divides else lambda other: None

        def launch(other: Array, own: Array | None, partials: Array) -> None:
            multiply(self.values, own, other, pack(other), transpose(other), partials)

        return launch, shape.split_k

    def _plain(
        self, stack: Stack, power: float, least_base: float, gram_rows: int
    ) -> tuple[_Launch, int]:
        real, weight = c_name(self.dtype), weight_for(power)
        lanes = min(team_lanes(stack.pitch), _TEAM_LANES[weight][-1])
        block = plain_block(lanes * LANE_VALUES, _team_rows(real, weight))
        shape = self.cut(block, stack, ceil_div(stack.pitch, block.columns), gram_rows)
        kernel = _PLAIN[real, lanes, _team_rows(real, weight), weight]
        multiply = kernel.prepare(shape.blocks, PLAIN_THREADS, shape, power, least_base)
        return (lambda other, own, out: multiply(self.values, own, other, out)), shape.split_k


def tiled_name(columns: int, dtype: DType) -> str:
    """Name the tensor cores' product with panels of this width, for `compile_together`."""
    if dtype == FLOAT64:
        return f"float64_product<{columns}>"
    return "tiled_product<{}, {}, {}>".format(*PANELS[columns], UNWEIGHTED)


def plain_name(width: int, dtype: DType) -> str:
    """The same for a plain product with a factor of this width."""
    lanes = min(team_lanes(width), _TEAM_LANES[UNWEIGHTED][-1])
    return f"dense_product<{c_name(dtype)}, {lanes}, *, {UNWEIGHTED}>"


def plan_packing(
    rows: int, width: int, panel_width: int, used: UsedColumns, *, transposed: bool = False
) -> Callable[[Array], Array]:
    """Plan to pack a float32 stack for the tensor cores. Each call overwrites the last result."""
    device = current_device()
    count = ceil_div(used.columns, panel_width) * ceil_div(rows, TILE_K)
    tile = (TILE_K, panel_width) if transposed else (panel_width, TILE_K)
    packed = device.empty((count, packed_bytes(*tile) // 2), np.uint16)
    blocks = device.limits.blocks(packed.size // 32, 256, per_multiprocessor=64)
    kernel = _PACK_TRANSPOSED if transposed else _PACK
    launch = kernel[()].prepare(blocks, 256, rows, width, panel_width, used)

    def pack(factor: Array) -> Array:
        launch(factor, packed)
        return packed

    return pack


def ones(n_rows: int, n_columns: int, dtype: DType) -> Dense:
    return Dense(None, n_rows, n_columns, dtype, transposed=True)


def inner(first: Array, second: Array) -> NDArray[Any]:
    """Return ``first.T @ second`` of two factors, on the host."""
    return current_device().download(Dense.of(first).T @ second)


def column_sums(factor: Array, stack: Stack) -> NDArray[Any]:
    """Return a row of sums for each member, on the host."""
    sums = ones(1, len(factor), factor.dtype).product(stack)(factor)
    return stack.split(current_device().download(sums))[:, 0]
