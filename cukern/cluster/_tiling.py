"""Chooses the tiles of raw_kernels/kmeans/sweep.cuh from the shapes and the device's limits."""

import functools
from dataclasses import dataclass

from .._runtime import Limits

#: Warpgroups that multiply, slabs of 64 rows each, and centers a tile.
Shape = tuple[int, int, int]

#: With few centers the time goes into each row's bookkeeping, which more warps hide better.
_SLIM: Shape = (4, 1, 16)
_NARROW: Shape = (4, 1, 64)
#: While the rows stay in shared memory, tall tiles read the centers least often.
_TALL: Shape = (2, 2, 128)
#: Deeper rows are read again for each tile of centers, so wide tiles read them least often.
_WIDE: Shape = (2, 1, 256)
#: For cards whose warpgroups cannot share out their registers.
_SMALL: tuple[Shape, ...] = ((2, 1, 16), (2, 1, 64), (2, 1, 128))

_MAX_FIXED_STEPS = 8
#: The template arguments of a sweep: a shape, and its fixed number of steps or 0.
VARIANTS = (
    *(
        (*shape, steps)
        for shape in (_SLIM, _NARROW, _TALL)
        for steps in range(_MAX_FIXED_STEPS + 1)
    ),
    *((*shape, 0) for shape in (_WIDE, *_SMALL)),
)

_MAX_SLOTS = 8
_MIN_SLOTS = 3
_MAX_CHUNK_STEPS = 4
_STATIC_BYTES = 1024
_OCTET_BYTES = 16


@dataclass(frozen=True)
class Tiling:
    shape: Shape
    chunk_steps: int
    row_slots: int
    center_slots: int
    take_turns: bool = False
    fixed_depth: bool = False

    @property
    def variant(self) -> tuple[int, ...]:
        return (*self.shape, self.chunk_steps if self.fixed_depth else 0)

    @property
    def width(self) -> int:
        return self.shape[2]

    @property
    def block_rows(self) -> int:
        return self.shape[0] * self.shape[1] * 64

    @property
    def threads(self) -> int:
        return (self.shape[0] + 1) * 128

    @property
    def shared_bytes(self) -> int:
        points = self.row_slots * self.block_rows + self.center_slots * self.width
        return points * (2 * self.chunk_steps + 1) * _OCTET_BYTES

    def blocks(self, n_rows: int, limits: Limits) -> int:
        return limits.blocks(n_rows, self.block_rows, per_multiprocessor=1)


@functools.cache
def choose_tiling(steps: int, n_centers: int, limits: Limits) -> Tiling:
    """Tile rows that are `steps` times 16 features deep."""
    if not limits.lends_registers:
        shape = next((shape for shape in _SMALL if n_centers <= shape[2]), _SMALL[-1])
        return chunked(shape, steps, limits)
    shape = _SLIM if n_centers <= _SLIM[2] else _NARROW if n_centers <= 2 * _NARROW[2] else _TALL
    tiling = whole(shape, steps, limits) or chunked(shape, steps, limits)
    if shape == _TALL and tiling.row_slots * tiling.chunk_steps < steps:
        return chunked(_WIDE, steps, limits)
    return tiling


def whole(shape: Shape, steps: int, limits: Limits) -> Tiling | None:
    """Take shallow rows as one chunk, if two of each kind of tile fit."""
    slot_bytes = Tiling(shape, steps, 1, 1).shared_bytes
    slots = min((limits.shared_bytes - _STATIC_BYTES) // slot_bytes, _MAX_SLOTS)
    if steps > _MAX_FIXED_STEPS or slots < 2:
        return None
    return Tiling(shape, steps, slots, slots, take_turns=shape[0] == 2, fixed_depth=True)


def chunked(shape: Shape, steps: int, limits: Limits) -> Tiling:
    """Take the longest chunks that leave enough slots, and keep the rows in if they fit."""
    block_rows, width = shape[0] * shape[1] * 64, shape[2]
    for longest in range(_MAX_CHUNK_STEPS, 0, -1):
        chunks = -(-steps // longest)
        chunk_steps = -(-steps // chunks)
        points = (limits.shared_bytes - _STATIC_BYTES) // ((2 * chunk_steps + 1) * _OCTET_BYTES)
        slots = min(points // (block_rows + width), _MAX_SLOTS)
        beside_rows = (points - chunks * block_rows) // width
        if slots < chunks <= _MAX_SLOTS and beside_rows >= _MIN_SLOTS:
            return Tiling(shape, chunk_steps, chunks, min(beside_rows, _MAX_SLOTS))
        if slots >= _MIN_SLOTS:
            return Tiling(
                shape, chunk_steps, slots, slots, take_turns=shape == _TALL and chunks < slots
            )
    raise ValueError(f"Tiles of {shape} do not fit {limits.shared_bytes} bytes of shared memory.")
