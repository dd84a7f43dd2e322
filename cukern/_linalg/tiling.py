"""Chooses the tiles and the split-K of a dense product, from its shapes and the device's limits."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from .._runtime import FLOAT32, DType, Limits, cached_plan, ceil_div, round_up
from .factors import LANE_VALUES, team_lanes
from .stack import Stack

#: Each width of panel, as the width and number of its tiles.
PANELS = {width: (width, 1) for width in (16, 32, 48, 64, 96, 128)} | {
    144: (48, 3),
    192: (64, 3),
    256: (64, 4),
}
#: The same for a product that is divided by its model, which takes more registers.
DIVIDED_PANELS = {width: (width, 1) for width in (16, 32, 48, 64)} | {96: (48, 2), 128: (64, 2)}
FLOAT64_PANELS = (16, 32, 48, 64, 96, 128)
TILE_THREADS, PLAIN_THREADS = 256, 128
TILE_K, PLAIN_TILE_K = 64, 16

_STAGES = 3
#: A smaller product takes no longer by plain arithmetic, which is more accurate.
_MIN_TILED_VALUES, _MIN_TILED_SIDE = 2**20, 32
#: What a block costs to start and finish, and a second launch, in K tiles.
_BLOCK_COST, _SUM_COST = 2, 3
#: Rounding grows with the number of K tiles in one float32 sum.
_MOST_K_TILES = 512


class Block(NamedTuple):
    """The tile that one thread block computes."""

    rows: int
    columns: int
    tile_k: int
    per_multiprocessor: int


@dataclass(frozen=True)
class DenseProduct:
    """The struct of linalg/products/block_tile.cuh, and the size of its grid."""

    row_stride: int
    k_stride: int
    member_stride: int
    rows: int
    gram_rows: int
    k_size: int
    width: int
    pitch: int
    members: int
    panels: int
    slice_k: int
    split_k: int
    blocks: int


class UsedColumns(NamedTuple):
    pitch: int
    used: int
    columns: int

    @classmethod
    def of(cls, stack: Stack) -> Self:
        """Leave out a batch's padding, which would cost the tensor cores time."""
        used = round_up(stack.rank, 2) if stack.batched else stack.pitch
        return cls(stack.pitch, used, used * stack.members)


def is_tiled(rows: int, k_size: int) -> bool:
    return rows * k_size >= _MIN_TILED_VALUES and min(2 * rows, k_size) >= _MIN_TILED_SIDE


def tile_block(width: int, dtype: DType, limits: Limits) -> Block:
    """Return a block for the tensor cores. Each panel reads the matrix again, so few are best."""
    widths = PANELS if dtype.itemsize == 4 else FLOAT64_PANELS
    fitting = [each for each in widths if tile_bytes(each, dtype) < limits.shared_bytes - 256]
    columns = min(fitting, key=lambda each: ceil_div(width, each))
    return Block(128, columns, TILE_K, 2 if columns <= 32 else 1)


def divided_block(pitch: int, limits: Limits) -> Block | None:
    """Return a block for the tensor cores whose panel holds a whole member, if there is one."""
    columns = next((each for each in DIVIDED_PANELS if each >= pitch), None)
    if not columns or divided_bytes(columns) >= limits.shared_bytes - 256:
        return None
    return Block(128, columns, TILE_K, 2 if columns <= 16 else 1)


def packed_bytes(rows: int, k_size: int) -> int:
    """Return the size of a FactorTile of linalg/products/factor_tile.cuh."""
    return 4 * rows * (k_size + 1)


def tile_bytes(columns: int, dtype: DType) -> int:
    """Return the dynamic shared memory. A float64 K tile is half as long, with padded rows."""
    if dtype == FLOAT32:
        return _STAGES * packed_bytes(columns, TILE_K)
    return _STAGES * TILE_K * 4 * (columns + 2)


def divided_bytes(columns: int) -> int:
    """The same for a product whose stages hold the factor's transpose too."""
    return tile_bytes(columns, FLOAT32) + _STAGES * packed_bytes(TILE_K, columns)


def plain_block(width: int, team_rows: int) -> Block:
    lanes = team_lanes(width)
    return Block(PLAIN_THREADS // lanes * team_rows, lanes * LANE_VALUES, PLAIN_TILE_K, 4)


@cached_plan
def choose_slice_k(tiles: int, k_size: int, block: Block, limits: Limits) -> int:
    """Return the length of a slice of K with which the last wave of blocks ends first."""
    k_tiles = ceil_div(k_size, block.tile_k)
    at_once = block.per_multiprocessor * limits.multiprocessors

    def cost(split_k: int) -> int:
        waves = ceil_div(tiles * split_k, at_once)
        return waves * (ceil_div(k_tiles, split_k) + _BLOCK_COST) + _SUM_COST * (split_k > 1)

    fewest = ceil_div(k_tiles, _MOST_K_TILES)
    choices = range(fewest, min(fewest + 4 * at_once // max(tiles, 1), k_tiles) + 1)
    return ceil_div(k_tiles, min(choices, key=cost)) * block.tile_k


def batch_slice_k(rows: int, k_size: int, tile_k: int, limits: Limits) -> int:
    """Return a slice of K that ignores the stack's width. With it, two panels fill the GPU."""
    k_tiles = ceil_div(k_size, tile_k)
    wanted = min(limits.multiprocessors // 2 // ceil_div(rows, 128), k_tiles // 4)
    return ceil_div(k_tiles, max(wanted, ceil_div(k_tiles, _MOST_K_TILES))) * tile_k
