"""Describes matrices for raw_kernels/functional/packing.cuh."""

from dataclasses import dataclass

from .._layers.panels import Panels
from .._runtime import ceil_div


@dataclass(frozen=True, kw_only=True)
class Packing:
    matrices: int
    matrix_stride: int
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

    def packed(self, itemsize: int) -> Panels:
        return Panels(self.matrices * self.panels, self.width, self.taps, self.k_chunks, itemsize)
