"""Cuts a dense product into the strips of linalg/products/block_tile.cuh, from the shapes alone."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from .._runtime import DType, Limits, cached_plan, ceil_div, round_up
from .factors import LANE_VALUES, team_lanes
from .stack import Stack

#: Each width of panel, as the width and number of its tiles.
PANELS = {width: (width, 1) for width in (16, 32, 48, 64, 96, 128)} | {
    144: (48, 3),
    192: (64, 3),
    256: (64, 4),
}
FLOAT64_PANELS = (16, 32, 48, 64, 96, 128)
TILE_THREADS, WALK_THREADS = 256, 128
STAGE_DEPTH, WALK_DEPTH = 64, 16

_TILE_SLOTS = 3
#: A smaller product takes no longer by plain arithmetic, which is more accurate.
_MIN_TILED_VALUES, _MIN_TILED_SIDE = 2**20, 32
#: What a block costs to start and finish, and a second launch, in steps along the depth.
_BLOCK_COST, _SUM_COST = 2, 3
#: Rounding grows with the number of steps that one float32 sum takes.
_MOST_STEPS = 512


class Block(NamedTuple):
    rows: int
    columns: int
    step: int  #: Along the depth.
    per_multiprocessor: int


@dataclass(frozen=True)
class DenseProduct:
    row_step: int
    depth_step: int
    member_step: int
    rows: int
    gram_rows: int
    depth: int
    width: int
    pitch: int
    members: int
    panels: int
    range: int
    ranges: int
    blocks: int


class Packing(NamedTuple):
    pitch: int
    used: int
    columns: int

    @classmethod
    def of(cls, stack: Stack) -> Self:
        """Leave out a batch's padding, which would cost the tensor cores time."""
        used = round_up(stack.rank, 2) if stack.batched else stack.pitch
        return cls(stack.pitch, used, used * stack.members)


def is_tiled(rows: int, depth: int) -> bool:
    return rows * depth >= _MIN_TILED_VALUES and min(2 * rows, depth) >= _MIN_TILED_SIDE


def tile_block(width: int, dtype: DType, limits: Limits) -> Block:
    """Return a block for the tensor cores. Each panel reads the matrix again, so few are best."""
    widths = PANELS if dtype.itemsize == 4 else FLOAT64_PANELS
    fitting = [each for each in widths if tile_bytes(each, dtype) < limits.shared_bytes - 256]
    columns = min(fitting, key=lambda each: ceil_div(width, each))
    return Block(128, columns, STAGE_DEPTH, 2 if columns <= 32 else 1)


def tile_bytes(columns: int, dtype: DType) -> int:
    """A stage of float64 is half as deep, and its rows are padded."""
    return _TILE_SLOTS * STAGE_DEPTH * 4 * (columns if dtype.itemsize == 4 else columns + 2)


def walk_block(width: int, team_rows: int) -> Block:
    lanes = team_lanes(width)
    return Block(WALK_THREADS // lanes * team_rows, lanes * LANE_VALUES, WALK_DEPTH, 4)


@cached_plan
def choose_range(tiles: int, depth: int, block: Block, limits: Limits) -> int:
    """Return the range of the depth with which the last wave of blocks ends first."""
    steps, at_once = ceil_div(depth, block.step), block.per_multiprocessor * limits.multiprocessors

    def cost(ranges: int) -> int:
        waves = ceil_div(tiles * ranges, at_once)
        return waves * (ceil_div(steps, ranges) + _BLOCK_COST) + _SUM_COST * (ranges > 1)

    fewest = ceil_div(steps, _MOST_STEPS)
    choices = range(fewest, min(fewest + 4 * at_once // max(tiles, 1), steps) + 1)
    return ceil_div(steps, min(choices, key=cost)) * block.step


def batch_range(rows: int, depth: int, step: int, limits: Limits) -> int:
    """Return a range for stacks of any width, with which two panels fill the multiprocessors."""
    steps = ceil_div(depth, step)
    wanted = min(limits.multiprocessors // 2 // ceil_div(rows, 128), steps // 4)
    return ceil_div(steps, max(wanted, ceil_div(steps, _MOST_STEPS))) * step
