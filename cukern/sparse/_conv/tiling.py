"""Chooses a sparse convolution's kernel and tiles, from its shape and the device's limits alone."""

import functools
import math
from itertools import product
from typing import NamedTuple, Self

from ..._layers.elements import MAX_TRUNCATED_TERMS, full_vector
from ..._layers.panels import scale_bytes
from ..._layers.weights import Filters
from ..._runtime import DType, Limits, ceil_div, round_up
from .._maps.tiled_map import MAP_TILE_ROWS

_LINE_BYTES = 128
#: Stages start at multiples of this, so the swizzle is the same in each.
_STAGE_ALIGNMENT = 8 * _LINE_BYTES
#: Groups with fewer channels and fewer filters than this would leave a tile nearly empty.
_MIN_TILE_SIDE = 8
DIRECT_WIDTHS = (1, 4)

_MAX_STAGES, _MIN_ITEMS, _MAX_ITEMS = 8, 3, 16
#: Barriers, and padding after the last operand, which compute-sanitizer assumes has no gaps.
_BARRIER_BYTES, _TAIL_BYTES = 512, 2048
#: A split-K slice of fewer K tiles than this costs more to store and add than it saves.
_MIN_SLICE_K_TILES = 12
#: The terms of a float32 slice, and how many slices there are. A tile skips the taps that it does
#: not use, so shorter ones would often cost more to add up than they save.
_LEAST_FLOAT32_SLICE, _MOST_FLOAT32_SLICES = 1024, 8
#: Large tiles are worth their longer tail once each multiprocessor gets this many.
_LARGE_TILE_WAVES = 3


class SparseTile(NamedTuple):
    """The template arguments of sparse/conv/gather_conv.cu, and the memory they take."""

    atoms_m: int
    width: int
    #: The warps that gather rows.
    gatherers: int

    @classmethod
    def of(cls, atoms_m: int, width: int, itemsize: int, has_setmaxnreg: bool) -> Self | None:
        """Return None if the card lacks the registers.

        A warp has only a few copies in flight, so four gather, unless the consumers need their
        registers. A float32 product also needs accumulators of its own, and each atom's rows.
        """
        size, is_float32 = atoms_m * width, itemsize == 4
        most_float32 = (256 if atoms_m == 1 else 192) if has_setmaxnreg else 128
        if size > (most_float32 if is_float32 else 256):
            return None
        if has_setmaxnreg:
            return cls(atoms_m, width, 2 if width > 128 else 4)
        if width > 128:
            return None
        return cls(atoms_m, width, 2 if size + is_float32 * width > 64 else 4)

    @property
    def rows(self) -> int:
        return 128 * self.atoms_m

    @property
    def threads(self) -> int:
        return 128 * (3 if self.gatherers == 2 else 4)

    def stages(self, itemsize: int, limits: Limits) -> int:
        """Leave room for enough work items. With mma.sync, each of them lasts longer."""
        items = self._items_bytes(12 if limits.has_setmaxnreg else 2)
        room = limits.shared_bytes - _BARRIER_BYTES - items
        return min(room // self._stage_bytes(itemsize), _MAX_STAGES)

    def items(self, itemsize: int, limits: Limits) -> int:
        left = limits.shared_bytes - _BARRIER_BYTES - self._stages_bytes(itemsize, limits)
        return max(count for count in range(_MAX_ITEMS + 1) if self._items_bytes(count) <= left)

    def shared_bytes(self, itemsize: int, limits: Limits) -> int | None:
        """Return None if the card has no use for this tile, or no room for two stages."""
        usual = self.of(self.atoms_m, self.width, itemsize, limits.has_setmaxnreg)
        if self != usual or self.stages(itemsize, limits) < 2:
            return None
        return self._stages_bytes(itemsize, limits) + self._items_bytes(
            self.items(itemsize, limits)
        )

    def _stage_bytes(self, itemsize: int) -> int:
        lines = (self.rows + self.width) * _LINE_BYTES
        return round_up(lines + scale_bytes(self.width, itemsize), _STAGE_ALIGNMENT)

    def _stages_bytes(self, itemsize: int, limits: Limits) -> int:
        return self.stages(itemsize, limits) * self._stage_bytes(itemsize)

    def _items_bytes(self, count: int) -> int:
        return max(count * (32 + 4 * self.rows), _TAIL_BYTES)


@functools.cache
def compiled_tiles(itemsize: int) -> tuple[SparseTile, ...]:
    """Return the tiles that some card may take."""
    shapes = product((32, 64, 96, 128, 256), (1, 2), (True, False))
    tiles = (SparseTile.of(atoms_m, width, itemsize, moves) for width, atoms_m, moves in shapes)
    return tuple(dict.fromkeys(filter(None, tiles)))


@functools.cache
def usable_tiles(itemsize: int, limits: Limits) -> tuple[SparseTile, ...]:
    return tuple(tile for tile in compiled_tiles(itemsize) if tile.shared_bytes(itemsize, limits))


class Schedule(NamedTuple):
    taps: int
    panels: int
    split_k: int
    serial_slices: int
    lines: int
    items: int
    stages: int
    panel_by_panel: bool


class Choice(NamedTuple):
    """All of a launch that depends on the number of outputs. Many numbers share one."""

    tile: SparseTile
    split_k: int
    serial_slices: int
    panel_by_panel: bool
    #: Whether there are more tasks than blocks.
    takes_turns: bool


def is_direct(channels: int, filters: int, dtype: DType) -> bool:
    """Say whether groups of this size are left to plain multiply-adds."""
    return dtype.itemsize == 8 or not channels or max(channels, filters) < _MIN_TILE_SIDE


def is_depthwise(weight: Filters) -> bool:
    """Say whether the direct kernel can take a vector of groups at a time."""
    return weight.channels == weight.filters == 1 and weight.groups % full_vector(weight.dtype) == 0


def choose_width(filters: int, direct: bool, dtype: DType, limits: Limits) -> int:
    """Return how many filters make a panel. A packed weight depends on nothing else."""
    if direct:
        return DIRECT_WIDTHS[filters > 1]
    fitting = [tile.width for tile in usable_tiles(dtype.itemsize, limits)]
    # Each panel gathers the input again, which costs about as much as 64 more filters would.
    return min(fitting, key=lambda width: ceil_div(filters, width) * (width + 64))


def choose(map_tiles: int, weight: Filters, split_k: int | None, limits: Limits) -> Choice:
    """Choose the tile, and cut K into slices. `split_k` may be a request.

    float32 slices depend on the weight alone. On a full card, one block takes them all.
    """
    taps, (panels, lines, line_channels) = math.prod(weight.taps), _cut(weight)
    usable = usable_tiles(weight.dtype.itemsize, limits)
    is_plenty = map_tiles * panels >= _LARGE_TILE_WAVES * limits.multiprocessors
    tile = (max if is_plenty else min)(each for each in usable if each.width == weight.width)
    tasks, k_tiles = map_tiles * MAP_TILE_ROWS // tile.rows * panels, taps * lines
    serial_slices = 1
    if split_k is None and weight.dtype.itemsize == 4:
        most = min(limits.multiprocessors // max(panels, 1), _MOST_FLOAT32_SLICES)
        split_k = max(min(taps * weight.channels // _LEAST_FLOAT32_SLICE, most), 1)
        if 2 * tasks > limits.multiprocessors:
            split_k, serial_slices = 1, split_k
    elif split_k is None:
        split_k = min(limits.multiprocessors // max(tasks, 1), k_tiles // _MIN_SLICE_K_TILES)
    is_half = weight.dtype.itemsize == 2
    least = ceil_div(k_tiles, MAX_TRUNCATED_TERMS // line_channels) if is_half else 1
    split_k = max(min(split_k, k_tiles), least)
    # Whichever is larger, the weight or the features, is read from memory only once.
    panel_by_panel = taps * weight.filters > map_tiles * MAP_TILE_ROWS
    takes_turns = tasks * split_k > limits.multiprocessors
    return Choice(tile, split_k, serial_slices, panel_by_panel, takes_turns)


def schedule(choice: Choice, weight: Filters, limits: Limits) -> Schedule:
    """Size the pipelines."""
    taps, (panels, lines, _) = math.prod(weight.taps), _cut(weight)
    (tile, split_k, serial_slices, panel_by_panel, _), itemsize = choice, weight.dtype.itemsize
    # A block that schedules further ahead than it must takes work from blocks that may be idle.
    items = min(max(_MAX_ITEMS // lines, _MIN_ITEMS), tile.items(itemsize, limits))
    stages = tile.stages(itemsize, limits)
    return Schedule(taps, panels, split_k, serial_slices, lines, items, stages, panel_by_panel)


def _cut(weight: Filters) -> tuple[int, int, int]:
    """Return the panels of all groups, the lines of a tap, and the channels in a line."""
    channels = _LINE_BYTES // weight.dtype.itemsize
    panels = weight.groups * ceil_div(weight.filters, weight.width)
    return panels, ceil_div(weight.channels, channels), min(channels, weight.channels)
