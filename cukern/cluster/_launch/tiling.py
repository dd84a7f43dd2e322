"""Chooses the tiles of raw_kernels/kmeans/mainloop.cuh from the shapes and the device's limits."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from ..._runtime import Array, Limits, ceil_div
from ..._runtime.device import SHARED_BYTES


class TileShape(NamedTuple):
    #: Consumer warpgroups.
    consumers: int
    #: MMA atoms of 64 rows, for each consumer.
    atoms_m: int
    #: The centers in a tile, which is its N.
    width: int

    @property
    def rows(self) -> int:
        return self.consumers * self.atoms_m * 64


#: With few centers the time goes into each row's bookkeeping, which more warps hide better.
_SLIM, _NARROW = TileShape(4, 1, 16), TileShape(4, 1, 64)
#: With few features, tall tiles read the centers least often.
_TALL = TileShape(2, 2, 128)
#: Long rows may have to be read again for each tile of centers, which wide tiles do least often.
_WIDE = TileShape(2, 1, 256)
#: For cards without setmaxnreg.
_SMALL = (TileShape(2, 1, 16), TileShape(2, 1, 64), TileShape(2, 1, 128))

_MAX_WHOLE_STEPS = 8
_MAX_TILE_STEPS = 4
_MAX_STAGES = 8
_MIN_STAGES = 3
#: Turing waits for each copy before it starts the next, so it is best off with few, long ones.
_MIN_TURING_STAGES = 2
_STATIC_BYTES = 1024
#: The extras are one Vec8 read twice, but memcheck assumes that a second follows in the last stage.
_TAIL_BYTES = 16 * _WIDE.width

#: The template arguments of a main loop: a tile shape, and its fixed number of K steps or 0.
VARIANTS = (
    *(
        (*shape, k_steps + 1)
        for shape in (_SLIM, _NARROW, _TALL)
        for k_steps in range(_MAX_WHOLE_STEPS)
    ),
    *((*shape, 0) for shape in (_SLIM, _NARROW, _WIDE, *_SMALL)),
)
#: Those that `tiling_for_many` chooses.
VARIANTS_FOR_MANY = tuple(each for each in VARIANTS if TileShape(*each[:3]).width > _NARROW.width)


@dataclass(frozen=True)
class Selection:
    """The struct of raw_kernels/kmeans/mainloop.cuh."""

    splits: int
    split_tiles: int
    rows: Array | None = None
    count: Array | None = None


@dataclass(frozen=True)
class Tiling:
    """A tile shape, and the fields of the struct PipelineShape."""

    shape: TileShape
    tile_k_steps: int
    row_stages: int
    center_stages: int
    ping_pong: bool = False
    #: Whether one K tile holds all the K steps, and their number is compiled in.
    whole: bool = False

    @property
    def variant(self) -> tuple[int, ...]:
        return (*self.shape, self.tile_k_steps if self.whole else 0)

    @property
    def threads(self) -> int:
        return (self.shape.consumers + 1) * 128

    @property
    def shared_bytes(self) -> int:
        points = self.row_stages * self.shape.rows + self.center_stages * self.shape.width
        return points * _point_bytes(self.tile_k_steps) + _TAIL_BYTES

    def blocks(self, n_rows: int, limits: Limits) -> int:
        return limits.blocks(n_rows, self.shape.rows, per_multiprocessor=1)


@functools.cache
def choose_tiling(k_steps: int, n_centers: int, limits: Limits) -> Tiling:
    """Choose the tiles for rows of `k_steps` times 16 features."""
    if not limits.has_setmaxnreg:
        shape = next((shape for shape in _SMALL if n_centers <= shape.width), _SMALL[-1])
        return _in_k_tiles(shape, k_steps, limits)
    if n_centers <= 2 * _NARROW.width:
        shape = _SLIM if n_centers <= _SLIM.width else _NARROW
        return _whole(shape, k_steps, limits) or _in_k_tiles(shape, k_steps, limits)
    return _whole(_TALL, k_steps, limits) or _in_k_tiles(_WIDE, k_steps, limits)


def tiling_for_many(k_steps: int, limits: Limits) -> Tiling:
    """Choose the tiles that many centers would get."""
    return choose_tiling(k_steps, _WIDE.width, limits)


def most_shared_bytes(limits: Limits, *variant: int) -> int | None:
    """Return the most that this variant takes, over rows of any length, if it is ever chosen."""
    width = TileShape(*variant[:3]).width
    chosen = (
        choose_tiling(k_steps, width + extra, limits)
        for k_steps in range(1, 800)
        for extra in (0, 1)
    )
    return max((each.shared_bytes for each in chosen if each.variant == variant), default=None)


def _whole(shape: TileShape, k_steps: int, limits: Limits) -> Tiling | None:
    """Take short rows as one K tile, if there is room for two stages."""
    stages = min(_points_that_fit(k_steps, limits) // (shape.rows + shape.width), _MAX_STAGES)
    if k_steps > _MAX_WHOLE_STEPS or stages < 2:
        return None
    return Tiling(shape, k_steps, stages, stages, ping_pong=shape == _TALL, whole=True)


def _in_k_tiles(shape: TileShape, k_steps: int, limits: Limits) -> Tiling:
    """Take the longest K tiles that leave enough stages. Keep the rows resident if they fit."""
    least = _MIN_STAGES if limits.shared_bytes > SHARED_BYTES[75] else _MIN_TURING_STAGES
    for longest in range(_MAX_TILE_STEPS, 0, -1):
        k_tiles = ceil_div(k_steps, longest)
        tile_k_steps = ceil_div(k_steps, k_tiles)
        points = _points_that_fit(tile_k_steps, limits)
        stages = min(points // (shape.rows + shape.width), _MAX_STAGES)
        beside_rows = (points - k_tiles * shape.rows) // shape.width
        if stages < k_tiles <= _MAX_STAGES and beside_rows >= least:
            return Tiling(shape, tile_k_steps, k_tiles, beside_rows)
        if stages >= least:
            ping_pong = shape == _WIDE and k_tiles <= stages
            return Tiling(shape, tile_k_steps, stages, stages, ping_pong)
    raise ValueError(f"Tiles of {shape} do not fit {limits.shared_bytes} bytes of shared memory.")


def _point_bytes(tile_k_steps: int) -> int:
    return 16 * (2 * tile_k_steps + 1)  # Every stage has room for the extras.


def _points_that_fit(tile_k_steps: int, limits: Limits) -> int:
    return (limits.shared_bytes - _STATIC_BYTES - _TAIL_BYTES) // _point_bytes(tile_k_steps)
