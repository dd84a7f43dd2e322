"""Chooses the tiles of raw_kernels/kmeans/mainloop.cuh from the shapes and the device's limits."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from ..._runtime import Limits, ceil_div


class Shape(NamedTuple):
    #: Warpgroups that multiply.
    consumers: int
    #: Of 64 rows, for each consumer.
    slabs: int
    #: Centers a tile.
    width: int

    @property
    def rows(self) -> int:
        return self.consumers * self.slabs * 64


#: With few centers the time goes into each row's bookkeeping, which more warps hide better.
_SLIM, _NARROW = Shape(4, 1, 16), Shape(4, 1, 64)
#: For shallow rows, tall tiles read the centers least often.
_TALL = Shape(2, 2, 128)
#: Deep rows may have to be read again for each tile of centers, which wide tiles do least often.
_WIDE = Shape(2, 1, 256)
#: For cards whose warpgroups cannot share out their registers.
_SMALL = (Shape(2, 1, 16), Shape(2, 1, 64), Shape(2, 1, 128))

_MAX_WHOLE_STEPS = 8
_MAX_CHUNK_STEPS = 4
_MAX_SLOTS = 8
_MIN_CHUNKED_SLOTS = 3
_STATIC_BYTES = 1024
#: The extras are one Vec8 read twice, but memcheck assumes that a second follows the last slot's.
_TAIL_BYTES = 16 * _WIDE.width

#: The template arguments of a sweep: a shape, and its fixed number of steps or 0.
VARIANTS = (
    *(
        (*shape, steps + 1)
        for shape in (_SLIM, _NARROW, _TALL)
        for steps in range(_MAX_WHOLE_STEPS)
    ),
    *((*shape, 0) for shape in (_SLIM, _NARROW, _WIDE, *_SMALL)),
)


@dataclass(frozen=True)
class Tiling:
    """A shape, and the fields of the struct Pipeline."""

    shape: Shape
    chunk_steps: int
    row_slots: int
    center_slots: int
    ping_pong: bool = False
    #: Whether one chunk holds all the steps, and their number is compiled in.
    whole: bool = False

    @property
    def variant(self) -> tuple[int, ...]:
        return (*self.shape, self.chunk_steps if self.whole else 0)

    @property
    def threads(self) -> int:
        return (self.shape.consumers + 1) * 128

    @property
    def shared_bytes(self) -> int:
        points = self.row_slots * self.shape.rows + self.center_slots * self.shape.width
        return points * _point_bytes(self.chunk_steps) + _TAIL_BYTES

    def blocks(self, n_rows: int, limits: Limits) -> int:
        return limits.blocks(n_rows, self.shape.rows, per_multiprocessor=1)


@functools.cache
def choose_tiling(steps: int, n_centers: int, limits: Limits) -> Tiling:
    """Tile rows that are `steps` times 16 features deep."""
    if not limits.has_setmaxnreg:
        shape = next((shape for shape in _SMALL if n_centers <= shape.width), _SMALL[-1])
        return _chunked(shape, steps, limits)
    if n_centers <= 2 * _NARROW.width:
        shape = _SLIM if n_centers <= _SLIM.width else _NARROW
        return _whole(shape, steps, limits) or _chunked(shape, steps, limits)
    return _whole(_TALL, steps, limits) or _chunked(_WIDE, steps, limits)


def _whole(shape: Shape, steps: int, limits: Limits) -> Tiling | None:
    """Take shallow rows as one chunk, if two of each kind of tile fit."""
    slots = min(_points_that_fit(steps, limits) // (shape.rows + shape.width), _MAX_SLOTS)
    if steps > _MAX_WHOLE_STEPS or slots < 2:
        return None
    return Tiling(shape, steps, slots, slots, ping_pong=shape == _TALL, whole=True)


def _chunked(shape: Shape, steps: int, limits: Limits) -> Tiling:
    """Take the longest chunks that leave enough slots, and keep the rows in if they fit."""
    for longest in range(_MAX_CHUNK_STEPS, 0, -1):
        chunks = ceil_div(steps, longest)
        chunk_steps = ceil_div(steps, chunks)
        points = _points_that_fit(chunk_steps, limits)
        slots = min(points // (shape.rows + shape.width), _MAX_SLOTS)
        beside_rows = (points - chunks * shape.rows) // shape.width
        if slots < chunks <= _MAX_SLOTS and beside_rows >= _MIN_CHUNKED_SLOTS:
            return Tiling(shape, chunk_steps, chunks, beside_rows)
        if slots >= _MIN_CHUNKED_SLOTS:
            ping_pong = shape == _WIDE and chunks <= slots
            return Tiling(shape, chunk_steps, slots, slots, ping_pong)
    raise ValueError(f"Tiles of {shape} do not fit {limits.shared_bytes} bytes of shared memory.")


def _point_bytes(chunk_steps: int) -> int:
    return 16 * (2 * chunk_steps + 1)  # Every slot has room for the extras.


def _points_that_fit(chunk_steps: int, limits: Limits) -> int:
    return (limits.shared_bytes - _STATIC_BYTES - _TAIL_BYTES) // _point_bytes(chunk_steps)
