"""Chooses a sparse convolution's kernel and tiles, from its shape and the device's limits alone."""

import math
from typing import NamedTuple

from ..._layers.elements import MAX_TRUNCATED_TERMS, SEGMENT_STEPS, full_vector
from ..._layers.weights import Filters
from ..._runtime import DType, Limits, ceil_div
from .._maps.tiled_map import MAP_TILE_ROWS

ATOM_K = 16
_LINE_BYTES = 128
#: Groups with fewer channels and fewer filters than this would leave a tile nearly empty.
_MIN_TILE_SIDE = 8
DIRECT_WIDTHS = (1, 4)

_MAX_STAGES, _MIN_ITEMS, _MAX_ITEMS = 8, 3, 16
#: Barriers, and padding after the last operand, which compute-sanitizer assumes has no gaps.
_BARRIER_BYTES, _TAIL_BYTES = 512, 2048
#: A split-K slice of fewer K tiles than this costs more to store and add than it saves.
_MIN_SLICE_K_TILES = 12
#: Large tiles are worth their longer tail once each multiprocessor gets this many.
_LARGE_TILE_WAVES = 3


class SparseTile(NamedTuple):
    """The template arguments of sparse/conv/gather_conv.cu, and the memory they take."""

    atoms_m: int
    width: int

    @property
    def rows(self) -> int:
        return 128 * self.atoms_m

    @property
    def threads(self) -> int:
        return 128 * (3 if self.width > 128 else 4)

    def stages(self, limits: Limits) -> int:
        """Return 0 if the card lacks the registers."""
        if self.atoms_m * self.width > 128 and not limits.has_setmaxnreg:
            return 0
        return min((self._room(limits) - self._item_bytes(8)) // self._stage_bytes, _MAX_STAGES)

    def items(self, limits: Limits) -> int:
        left = self._room(limits) - self.stages(limits) * self._stage_bytes
        return max(count for count in range(_MAX_ITEMS + 1) if self._item_bytes(count) <= left)

    def shared_bytes(self, limits: Limits) -> int | None:
        """Return None if the card has no room for two stages."""
        if self.stages(limits) < 2:
            return None
        stages = self.stages(limits) * self._stage_bytes
        return self._item_bytes(self.items(limits)) + stages + _TAIL_BYTES

    @property
    def _stage_bytes(self) -> int:
        return (self.rows + self.width) * _LINE_BYTES

    def _item_bytes(self, count: int) -> int:
        return ceil_div(count * (32 + 4 * self.rows), 1024) * 1024

    def _room(self, limits: Limits) -> int:
        return limits.shared_bytes - _BARRIER_BYTES - _TAIL_BYTES


TILES = (
    *(SparseTile(atoms_m, width) for width in (32, 64, 96, 128) for atoms_m in (1, 2)),
    SparseTile(1, 256),
)


class Schedule(NamedTuple):
    taps: int
    panels: int
    split_k: int
    lines: int
    segment_k_tiles: int
    items: int
    stages: int
    panel_by_panel: bool


class Choice(NamedTuple):
    """All of a launch that depends on the number of outputs. Many numbers share one."""

    tile: SparseTile
    split_k: int
    panel_by_panel: bool
    #: Whether there are more tasks than blocks.
    takes_turns: bool


def is_direct(channels: int, filters: int, dtype: DType) -> bool:
    """Say whether groups of this size are left to plain multiply-adds."""
    return dtype.itemsize == 8 or not channels or max(channels, filters) < _MIN_TILE_SIDE


def is_depthwise(weight: Filters) -> bool:
    """Say whether the direct kernel can take a vector of groups at a time."""
    return weight.channels == weight.filters == 1 and weight.groups % full_vector(weight.dtype) == 0


def choose_width(filters: int, direct: bool, limits: Limits) -> int:
    """Return how many filters make a panel. A packed weight depends on nothing else."""
    if direct:
        return DIRECT_WIDTHS[filters > 1]
    fitting = [tile.width for tile in TILES if tile.stages(limits) > 1]
    # Each panel gathers the input again, which costs about as much as 64 more filters would.
    return min(fitting, key=lambda width: ceil_div(filters, width) * (width + 64))


def choose(map_tiles: int, weight: Filters, split_k: int | None, limits: Limits) -> Choice:
    """Choose the tile, and cut K into split-K slices. `split_k` may be a request."""
    taps, (panels, lines, line_channels) = math.prod(weight.taps), _cut(weight)
    tile = SparseTile(2, weight.width)
    is_plenty = map_tiles * panels >= _LARGE_TILE_WAVES * limits.multiprocessors
    if not (is_plenty and tile in TILES and tile.stages(limits) > 1):
        tile = SparseTile(1, weight.width)
    tasks, k_tiles = map_tiles * MAP_TILE_ROWS // tile.rows * panels, taps * lines
    if split_k is None:
        split_k = min(limits.multiprocessors // max(tasks, 1), k_tiles // _MIN_SLICE_K_TILES)
    is_half = weight.dtype.itemsize == 2
    least = ceil_div(k_tiles, MAX_TRUNCATED_TERMS // line_channels) if is_half else 1
    split_k = max(min(split_k, k_tiles), least)
    # Whichever is larger, the weight or the features, is read from memory only once.
    panel_by_panel = taps * weight.filters > map_tiles * MAP_TILE_ROWS
    return Choice(tile, split_k, panel_by_panel, tasks * split_k > limits.multiprocessors)


def schedule(choice: Choice, weight: Filters, limits: Limits) -> Schedule:
    """Cut each slice into segments, and size the pipelines."""
    taps, (panels, lines, line_channels) = math.prod(weight.taps), _cut(weight)
    tile, split_k, panel_by_panel, _ = choice
    segment_k_tiles = taps * lines
    if weight.dtype.itemsize > 2:
        slice_k_tiles = ceil_div(taps * lines, split_k)
        most = SEGMENT_STEPS // (3 * ceil_div(line_channels, ATOM_K))
        segment_k_tiles = ceil_div(slice_k_tiles, ceil_div(slice_k_tiles, most))
    # A block that schedules further ahead than it must takes work from blocks that may be idle.
    items = min(max(_MAX_ITEMS // lines, _MIN_ITEMS), tile.items(limits))
    return Schedule(
        taps, panels, split_k, lines, segment_k_tiles, items, tile.stages(limits), panel_by_panel
    )


def _cut(weight: Filters) -> tuple[int, int, int]:
    """Return the panels of all groups, the lines of a tap, and the channels in a line."""
    channels = _LINE_BYTES // weight.dtype.itemsize
    panels = weight.groups * ceil_div(weight.filters, weight.width)
    return panels, ceil_div(weight.channels, channels), min(channels, weight.channels)
