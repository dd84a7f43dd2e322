"""Sizes the packed matrices of raw_kernels/common/panels.cuh, and the launches that pack them."""

from typing import NamedTuple

from .._runtime import Limits, ceil_div
from .elements import K_CHUNK_BYTES, LINE_CHUNKS, PACKED, THREADS

_MOST_THREADS = 1024


def scale_bytes(width: int, itemsize: int) -> int:
    """Return what the scales of one line of a panel take. Only float32 has any."""
    return 128 * (ceil_div(width, 32) + 2) if itemsize == 4 else 0


class Panels(NamedTuple):
    number: int
    width: int
    taps: int
    k_chunks: int
    #: That of the values.
    itemsize: int

    @property
    def panel_bytes(self) -> int:
        """What a product copies into shared memory."""
        return self._lines * scale_bytes(self.width, self.itemsize) + self._items * K_CHUNK_BYTES

    @property
    def size(self) -> int:
        """The number of PACKED values. float32 has as much room again, for its small values."""
        return self.panel_bytes * (2 if self.itemsize == 4 else 1) // PACKED.itemsize

    def blocks(self, limits: Limits) -> int:
        """A thread takes a K chunk at a time, but in float32 a block takes a line."""
        if self.itemsize == 4:
            return limits.blocks(self._lines, 1, per_multiprocessor=32)
        return limits.blocks(self._items, THREADS, per_multiprocessor=32)

    @property
    def threads(self) -> int:
        """A line with several taps is worth a large block."""
        return _MOST_THREADS if self.itemsize == 4 and self.taps > 1 else THREADS

    @property
    def _lines(self) -> int:
        return self.number * ceil_div(self.k_chunks, LINE_CHUNKS)

    @property
    def _items(self) -> int:
        return self.number * self.width * self.k_chunks * self.taps
