"""Describes matrices for raw_kernels/functional/panels.cuh to pack."""

from dataclasses import dataclass

from .._layers.elements import PACKED, UNIT_BYTES
from .._runtime import ceil_div


@dataclass(frozen=True, kw_only=True)
class Packing:
    matrices: int
    rows: int
    row_step: int
    depth: int
    depth_step: int
    width: int
    units: int
    taps: int = 1
    tap_step: int = 0
    run: int = 2

    @property
    def panels(self) -> int:
        return ceil_div(self.rows, self.width)

    @property
    def items(self) -> int:
        """The number of units in all rows, padding included."""
        return self.matrices * self.panels * self.width * self.units * self.taps

    @property
    def size(self) -> int:
        return self.items * UNIT_BYTES // PACKED.itemsize
