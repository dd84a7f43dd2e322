"""Chooses the tiles of raw_kernels/kmeans/sweep.cuh from the shapes and the device's limits."""

import functools
from dataclasses import dataclass

from .._runtime import Limits

#: Warpgroups that multiply, slabs of 64 rows each, and centers a tile.
Shape = tuple[int, int, int]

#: With few centers the time goes into each row's bookkeeping, which more warps hide better.
_NARROW: tuple[Shape, ...] = ((4, 1, 16), (4, 1, 64))
#: While the rows stay in shared memory, tall tiles read the centers least often.
_TALL: Shape = (2, 2, 128)
#: Deeper rows are read again for each tile of centers, so wide tiles read them least often.
_WIDE: Shape = (2, 1, 256)
_SMALL: tuple[Shape, ...] = ((2, 1, 16), (2, 1, 64), (2, 1, 128))
SHAPES = ((2, 2, 16), (2, 2, 64), (4, 1, 128), *_NARROW, _TALL, _WIDE, *_SMALL)

_MAX_SLOTS = 8
_MIN_SLOTS = 3
_MAX_CHUNK_STEPS = 4
_BARRIER_BYTES = 512
_OCTET_BYTES = 16


@dataclass(frozen=True)
class Tiling:
    shape: Shape
    chunk_steps: int
    row_slots: int
    center_slots: int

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
    narrow = _NARROW if limits.lends_registers else _SMALL
    shape = next((shape for shape in narrow if n_centers <= shape[2]), None)
    if shape or not limits.lends_registers:
        return fill_shared_memory(shape or _SMALL[-1], steps, limits)
    tall = fill_shared_memory(_TALL, steps, limits)
    if tall.row_slots * tall.chunk_steps >= steps or n_centers <= _TALL[2]:
        return tall
    return fill_shared_memory(_WIDE, steps, limits)


def fill_shared_memory(shape: Shape, steps: int, limits: Limits) -> Tiling:
    """Take the longest chunks that leave enough slots, and keep the rows in if they fit."""
    block_rows, width = shape[0] * shape[1] * 64, shape[2]
    for longest in range(_MAX_CHUNK_STEPS, 0, -1):
        chunks = -(-steps // longest)
        chunk_steps = -(-steps // chunks)
        points = (limits.shared_bytes - _BARRIER_BYTES) // ((2 * chunk_steps + 1) * _OCTET_BYTES)
        slots = min(points // (block_rows + width), _MAX_SLOTS)
        beside_rows = (points - chunks * block_rows) // width
        if slots < chunks <= _MAX_SLOTS and beside_rows >= _MIN_SLOTS:
            return Tiling(shape, chunk_steps, chunks, min(beside_rows, _MAX_SLOTS))
        if slots >= _MIN_SLOTS:
            return Tiling(shape, chunk_steps, slots, slots)
    raise ValueError(f"Tiles of {shape} do not fit {limits.shared_bytes} bytes of shared memory.")
