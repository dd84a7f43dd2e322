"""Describes matrices for raw_kernels/functional/panels.cuh to pack."""

from dataclasses import dataclass

from .._layers.elements import K_CHUNK_BYTES, PACKED
from .._runtime import ceil_div


@dataclass(frozen=True, kw_only=True)
class Packing:
    matrices: int
    rows: int
    row_stride: int
    k_size: int
    k_stride: int
    width: int
    k_chunks: int
    taps: int = 1
    tap_stride: int = 0
    vector_length: int = 2

    @property
    def panels(self) -> int:
        return ceil_div(self.rows, self.width)

    @property
    def items(self) -> int:
        """The number of K chunks in all rows, padding included."""
        return self.matrices * self.panels * self.width * self.k_chunks * self.taps

    @property
    def size(self) -> int:
        return self.items * K_CHUNK_BYTES // PACKED.itemsize
