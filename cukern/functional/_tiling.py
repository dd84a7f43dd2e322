"""Chooses a convolution's kernel and tiles, from its shape and the device's limits alone."""

from dataclasses import dataclass

from .._layers.units import MAX_TRUNCATED_TERMS, SEGMENT_STEPS, UNIT_BYTES, count_units
from .._runtime import DType, Limits, ceil_div, round_up
from ._geometry import Convolution

#: The windows of raw_kernels/functional/windows.cuh.
GATHER, HALO, FOLDED_HALO = "kGather", "kHalo", "kFoldedHalo"
NARROW = 16
#: How many filters a tile of the tensor-core kernel can take, and a thread of the direct one.
WIDTHS = (NARROW, 64, 96, 128)
DIRECT_WIDTHS = (1, 4)
SLABS = (1, 2)

_MIN_TILE_CHANNELS = 8
#: A stage this deep takes whole cache lines, which load the fastest.
_LINE_UNITS = 4
_MAX_SLOTS = 8
#: Barriers, and room after the last operand, all of which compute-sanitizer takes to be dense.
_BARRIER_BYTES, _TAIL_BYTES = 256, 2048
#: What a tile costs a pixel, against the large halo tile.
_SMALL_TILE_COST, _GATHER_COST = 1.15, 1.5


def is_direct(channels: int, taps: int, dtype: DType) -> bool:
    """Say whether a group with this many channels is left to plain multiply-adds."""
    too_long = dtype.itemsize == 2 and channels * taps > MAX_TRUNCATED_TERMS
    return dtype.itemsize == 8 or channels < _MIN_TILE_CHANNELS or too_long


def choose_width(filters: int, direct: bool, limits: Limits) -> int:
    """Return how many filters make a panel. A packed weight depends on nothing else."""
    if direct:
        return DIRECT_WIDTHS[filters > 1]
    if filters <= NARROW:
        return NARROW
    fitting = [width for width in WIDTHS[1:] if Tile(halo_for(width), 1, width).slots(limits) > 1]
    # Each panel loads the input again, which costs about as much as 32 more filters would.
    return min(fitting, key=lambda width: ceil_div(filters, width) * (width + 32))


def halo_for(width: int) -> str:
    return FOLDED_HALO if width == NARROW else HALO


@dataclass(frozen=True)
class Tile:
    """The template arguments of raw_kernels/functional/conv.cu, and the memory that they take."""

    window: str
    slabs: int
    width: int

    @property
    def units(self) -> int:
        return 1 if self.window == HALO else _LINE_UNITS

    @property
    def taps(self) -> int:
        return 1 if self.window == GATHER else 9

    @property
    def rectangle(self) -> tuple[int, int]:
        """The rows and columns of a halo's outputs."""
        return 8 * self.slabs, 16 if self.window == HALO else 14

    @property
    def pixels(self) -> int:
        rows, columns = self.rectangle
        return 128 * self.slabs if self.window == GATHER else (rows + 2) * (columns + 2)

    @property
    def slot_bytes(self) -> int:
        plane = round_up(self.pixels, 8) + 4 // self.units
        return self.units * (plane + self.taps * self.width) * UNIT_BYTES

    def slots(self, limits: Limits) -> int:
        room = limits.shared_bytes - _BARRIER_BYTES - _TAIL_BYTES
        return min(room // self.slot_bytes, _MAX_SLOTS)

    def shared_bytes(self, limits: Limits) -> int:
        return self.slots(limits) * self.slot_bytes + _TAIL_BYTES

    def count(self, conv: Convolution) -> int:
        """Return how many of these tiles cover the output."""
        rows, columns = conv.down.outputs, conv.across.outputs
        if self.window == GATHER:
            places = ceil_div(conv.images * rows * columns, 128 * self.slabs)
        else:
            height, width = self.rectangle
            places = conv.images * ceil_div(rows, height) * ceil_div(columns, width)
        return places * conv.groups * ceil_div(conv.filters, self.width)


TILES = tuple(
    Tile(window, slabs, width)
    for width in WIDTHS
    for window in (halo_for(width), GATHER)
    for slabs in SLABS
)


@dataclass(frozen=True)
class Schedule:
    tiles: int
    slots: int
    segment_stages: int


def choose_tile(conv: Convolution, width: int, limits: Limits) -> Tile:
    """Return the tile with which the busiest multiprocessor finishes first."""
    has_halo = all(
        (axis.taps, axis.stride, axis.dilation) == (3, 1, 1) for axis in (conv.down, conv.across)
    )

    def cost(tile: Tile) -> float:
        waves = ceil_div(tile.count(conv), limits.multiprocessors)
        size = _SMALL_TILE_COST if tile.slabs == 1 else tile.slabs
        return waves * size * (_GATHER_COST if tile.window == GATHER else 1)

    usable = (tile for tile in TILES if tile.width == width and (has_halo or tile.window == GATHER))
    return min((tile for tile in usable if tile.slots(limits) > 1), key=cost)


def schedule(conv: Convolution, tile: Tile, dtype: DType, limits: Limits) -> Schedule:
    stages = conv.taps // tile.taps * ceil_div(count_units(conv.channels, dtype), tile.units)
    segments = ceil_div(stages, SEGMENT_STEPS // ceil_div(3 * tile.units * tile.taps, 2))
    return Schedule(tile.count(conv), tile.slots(limits), ceil_div(stages, segments))
