"""Chooses a convolution's kernel and tiles, from its shape and the device's limits alone."""

import math
from dataclasses import dataclass, replace

from ..._layers.elements import K_CHUNK_BYTES, LINE_CHUNKS, MAX_TRUNCATED_TERMS, count_k_chunks
from ..._layers.panels import scale_bytes
from ..._runtime import DType, Limits, Shape, ceil_div, round_up
from .geometry import Convolution

#: The windows of raw_kernels/functional/conv/windows.cuh.
GATHER, TAP_ROWS = "kGather", "kTapRows"
HALO, FOLDED_HALO, WIDE_HALO = "kHalo", "kFoldedHalo", "kWideHalo"
#: The side of the kernels that each halo serves.
_SIDES = {HALO: 3, FOLDED_HALO: 3, WIDE_HALO: 5}
NARROW = 16
#: How many filters a tile of the tensor-core kernel can take, and a thread of the direct one.
WIDTHS = (NARROW, 64, 96, 128)
DIRECT_WIDTHS = (1, 4)
ATOMS_M = (1, 2)

_MIN_TILE_CHANNELS = 8
#: With fewer channels, a filter needs this many terms to be worth the tensor cores.
_MIN_TAP_ROW_TERMS = 48
_MAX_STAGES = 8
#: A float32 product needs more registers, which leaves room for this many atoms times filters,
#: with and without setmaxnreg.
_MOST_FLOAT32_SIZE = {True: 192, False: 128}
#: Barriers, and padding after the last operand, which compute-sanitizer assumes has no gaps.
_BARRIER_BYTES, _TAIL_BYTES = 256, 2048
#: A tile's cost for each pixel, relative to that of the large halo tile.
_SMALL_TILE_COST, _GATHER_COST = 1.15, 1.5
#: The cost of split-K's reduction, in K tiles: its launch, and a tile on each multiprocessor.
_LAUNCH_K_TILES, _REDUCTION_K_TILES = 6, 8
#: The terms of a float32 slice. With fewer, a large batch would spend too long adding slices up,
#: and with more, one small image would leave most multiprocessors idle.
_LEAST_FLOAT32_SLICE = 512
#: Enough images to fill any card many times over.
_LARGE_BATCH = 2**20


def is_direct(channels: int, filters: int, taps: int, dtype: DType) -> bool:
    """Say whether a group of this size is left to plain multiply-adds."""
    terms = channels * taps
    if dtype.itemsize > 2:  # Filters of gray and RGB images keep all of float32's bits.
        return dtype.itemsize == 8 or has_few(channels)
    is_small = has_few(channels) and (filters <= NARROW or terms < _MIN_TAP_ROW_TERMS)
    return is_small or terms > MAX_TRUNCATED_TERMS


def has_few(channels: int) -> bool:
    """Say whether a tile would take these channels through the window `TAP_ROWS`."""
    return channels < _MIN_TILE_CHANNELS


def tap_row_shape(channels: int, taps: Shape) -> tuple[int, int]:
    """Return that window's passes, and the K of each."""
    return ceil_div(taps[1], 8), 8 * channels * taps[0]


def choose_width(filters: int, direct: bool, dtype: DType, limits: Limits) -> int:
    """Return how many filters make a panel. A packed weight depends on nothing else."""
    if direct:
        return DIRECT_WIDTHS[filters > 1]
    if filters <= NARROW:
        return NARROW
    fitting = [
        width
        for width in WIDTHS[1:]
        if ConvTile(halo_for(width), 1, width).shared_bytes(dtype.itemsize, limits)
    ]
    # Each panel loads the input again, which costs about as much as 32 more filters would.
    return min(fitting, key=lambda width: ceil_div(filters, width) * (width + 32))


def halo_for(width: int) -> str:
    return FOLDED_HALO if width == NARROW else HALO


@dataclass(frozen=True)
class ConvTile:
    """The template arguments of functional/conv/conv.cu, and the memory that they take."""

    window: str
    atoms_m: int
    width: int
    axes: int = 2

    @property
    def k_chunks(self) -> int:
        return 1 if self.window in (HALO, WIDE_HALO) else LINE_CHUNKS

    @property
    def has_halo(self) -> bool:
        return self.window in _SIDES

    @property
    def taps(self) -> int:
        return _SIDES.get(self.window, 1) ** 2

    @property
    def rectangle(self) -> tuple[int, int]:
        """The rows and columns of a halo's outputs."""
        return 8 * self.atoms_m, 14 if self.window == FOLDED_HALO else 16

    @property
    def pixels(self) -> int:
        if not self.has_halo:
            return 128 * self.atoms_m
        return math.prod(size + _SIDES[self.window] - 1 for size in self.rectangle)

    def suits(self, itemsize: int, has_setmaxnreg: bool = True) -> bool:
        """Say whether there are registers for this tile."""
        if itemsize < 4:
            return True
        fits = self.atoms_m * self.width <= _MOST_FLOAT32_SIZE[has_setmaxnreg]
        return fits and (self.axes == 2 or self.atoms_m == 1)

    def stages(self, itemsize: int, limits: Limits) -> int:
        room = limits.shared_bytes - _BARRIER_BYTES - _TAIL_BYTES
        return min(room // self._stage_bytes(itemsize), _MAX_STAGES)

    def shared_bytes(self, itemsize: int, limits: Limits) -> int | None:
        """Return None if the card lacks the registers, or room for two stages."""
        stages = self.stages(itemsize, limits)
        if stages < 2 or not self.suits(itemsize, limits.has_setmaxnreg):
            return None
        return stages * self._stage_bytes(itemsize) + _TAIL_BYTES

    def _stage_bytes(self, itemsize: int) -> int:
        plane = round_up(self.pixels, 8) + 4 // self.k_chunks
        operands = self.k_chunks * (plane + self.taps * self.width) * K_CHUNK_BYTES
        return operands + scale_bytes(self.width, itemsize)

    def serves(self, conv: Convolution) -> bool:
        axes = {(axis.taps, axis.stride, axis.dilation) for axis in (conv.height, conv.width)}
        return not self.has_halo or axes == {(_SIDES[self.window], 1, 1)}

    def count(self, conv: Convolution) -> int:
        """Return how many of these tiles cover the output."""
        rows, columns = conv.height.outputs, conv.width.outputs
        if self.has_halo:
            height, width = self.rectangle
            pixel_tiles = conv.frames * ceil_div(rows, height) * ceil_div(columns, width)
        else:
            pixel_tiles = ceil_div(conv.frames * rows * columns, 128 * self.atoms_m)
        return pixel_tiles * conv.groups * ceil_div(conv.filters, self.width)


#: No card has room for two stages of a wide halo's weights at the greatest width.
TILES = tuple(
    ConvTile(window, atoms_m, width)
    for width in WIDTHS
    for window in (halo_for(width), GATHER, WIDE_HALO)
    if window != WIDE_HALO or width < WIDTHS[-1]
    for atoms_m in ATOMS_M
)
TAP_ROW_TILES = tuple(ConvTile(TAP_ROWS, 1, width) for width in WIDTHS[1:])


@dataclass(frozen=True)
class Schedule:
    tiles: int
    stages: int
    split_k: int = 1
    slice_k_chunks: int = 0
    serial_slices: int = 1


def choose_tile(conv: Convolution, width: int, dtype: DType, limits: Limits) -> ConvTile:
    """Return the tile with which the busiest multiprocessor finishes first.

    The window sets the order of a sum. So in float32, every batch takes that of a large one.
    """
    axes = len(conv.result.sides)
    if has_few(conv.channels):
        return ConvTile(TAP_ROWS, 1, width, axes)

    def cost(tile: ConvTile, conv: Convolution) -> float:
        waves = ceil_div(tile.count(conv), limits.multiprocessors)
        size = _SMALL_TILE_COST if tile.atoms_m == 1 else tile.atoms_m
        return waves * size * (_GATHER_COST if tile.window == GATHER else 1)

    shaped = (replace(tile, axes=axes) for tile in TILES if tile.width == width)
    usable = [
        tile for tile in shaped if tile.serves(conv) and tile.shared_bytes(dtype.itemsize, limits)
    ]
    if dtype.itemsize == 4:
        large = replace(conv, images=_LARGE_BATCH)
        window = min(usable, key=lambda tile: cost(tile, large)).window
        usable = [tile for tile in usable if tile.window == window]
    return min(usable, key=lambda tile: cost(tile, conv))


def schedule(conv: Convolution, tile: ConvTile, dtype: DType, limits: Limits) -> Schedule:
    """Cut K into slices, and size the pipeline. In float32, they are those of a single image."""
    passes, k_size = conv.taps // tile.taps, conv.channels
    if tile.window == TAP_ROWS:
        passes, k_size = tap_row_shape(conv.channels, (conv.height.taps, conv.width.taps))
    passes *= conv.depth.taps
    tiles, pass_k_tiles = tile.count(conv), ceil_div(count_k_chunks(k_size, dtype), tile.k_chunks)
    if dtype.itemsize == 4:
        of_image = replace(tile, atoms_m=1).count(replace(conv, images=1))
        most = max(conv.depth.taps * conv.taps * conv.channels // _LEAST_FLOAT32_SLICE, 1)
        slices = min(choose_split_k(of_image, passes, pass_k_tiles, limits), most)
    else:
        slices = choose_split_k(tiles, passes, pass_k_tiles, limits) if tile.atoms_m == 1 else 1
    slice_k_tiles = ceil_div(pass_k_tiles, slices)
    slices, stages = ceil_div(pass_k_tiles, slice_k_tiles), tile.stages(dtype.itemsize, limits)
    fills_card = tile.atoms_m > 1 or 2 * tiles > limits.multiprocessors
    split_k = 1 if dtype.itemsize == 4 and fills_card else slices
    slice_k_chunks = slice_k_tiles * tile.k_chunks
    return Schedule(tiles * split_k, stages, split_k, slice_k_chunks, slices // split_k)


def choose_split_k(tiles: int, passes: int, pass_k_tiles: int, limits: Limits) -> int:
    """Return how many slices of K finish first, when the tiles leave multiprocessors idle."""

    def cost(split_k: int) -> float:
        reduction = _LAUNCH_K_TILES + _REDUCTION_K_TILES * split_k * tiles / limits.multiprocessors
        return passes * ceil_div(pass_k_tiles, split_k) + reduction * (split_k > 1)

    return min(range(1, max(limits.multiprocessors // max(tiles, 1), 1) + 1), key=cost)
