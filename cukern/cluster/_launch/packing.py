"""The float16 copies of rows and centers that the tensor cores read."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..._linalg import power_of_two_scale
from ..._runtime import Array, Kernel, ceil_div, current_device, round_up
from ..._shards.budget import ROW_ALIGNMENT
from .rows import SCREENED_TYPES, Centers, Rows

_PACK = Kernel("kmeans/pack.cu", "pack", SCREENED_TYPES, hot=True)

_ROW_PANEL = 128
_MAX_LENGTH_EXPONENT = 14
#: Beyond this the screen would tell apart distances whose squares underflow in float64.
_MAX_ZOOM = 2.0**400


@dataclass(frozen=True)
class Frame:
    """Maps a point to ``(point * scale - origin * scale) * zoom``, where float16 can hold it."""

    origin: Array
    scale: float
    zoom: float

    @classmethod
    def around(cls, origin: Array, scale: float, radius: float) -> "Frame":
        """Fit the points that lie within `radius` of the origin, in scaled units."""
        zoom = power_of_two_scale(radius * (1 + 2.0**-10), _MAX_LENGTH_EXPONENT)
        return cls(origin, scale, min(zoom, _MAX_ZOOM))

    @property
    def unit(self) -> float:
        """What 1 in the panels stands for."""
        return math.ldexp(1.0, -round(math.log2(self.scale) + math.log2(self.zoom)))


@dataclass(frozen=True)
class Panels:
    """The struct of raw_kernels/kmeans/panels.cuh. `vec8s` is (panels, Vec8s, points, 8)."""

    vec8s: Array
    n_rows: int
    panel_rows: int
    k_steps: int
    split: bool

    @classmethod
    def for_rows(cls, n_rows: int, n_features: int, *, split: bool = False) -> "Panels":
        return cls._empty(n_rows, n_features, _ROW_PANEL, ROW_ALIGNMENT, split)

    @classmethod
    def _empty(
        cls, count: int, n_features: int, panel_rows: int, tile: int, split: bool
    ) -> "Panels":
        k_steps = ceil_div(n_features, 16) * (3 if split else 1)
        panels = round_up(count, tile) // panel_rows
        vec8s = current_device().empty((panels, 2 * k_steps + 1, panel_rows, 8), np.float16)
        return cls(vec8s, count, panel_rows, k_steps, split)

    def __getitem__(self, span: slice) -> "Panels":
        """Return the panels of rows that start at a multiple of `ROW_ALIGNMENT`."""
        end = round_up(span.stop, ROW_ALIGNMENT)
        vec8s = self.vec8s[span.start // self.panel_rows : end // self.panel_rows]
        return replace(self, vec8s=vec8s, n_rows=span.stop - span.start)

    def pack_rows(self, rows: Rows, frame: Frame, picked: Array | None = None) -> None:
        self._pack(rows, frame, picked, is_center=False)

    def pack_centers(self, centers: Centers, frame: Frame, width: int) -> "Panels":
        """Return the centers as panels that can be multiplied with these."""
        panels = self._empty(len(centers), centers.rows.n_features, width, width, self.split)
        panels._pack(centers.rows, frame, None, is_center=True)
        return panels

    def _pack(self, rows: Rows, frame: Frame, picked: Array | None, *, is_center: bool) -> None:
        padded = len(self.vec8s) * self.panel_rows
        _PACK[rows.c_type](
            current_device().limits.blocks(padded, 16, per_multiprocessor=16),
            128,
            *(rows, picked, frame.origin, frame.scale, frame.zoom),
            *(self, padded, is_center, self.split),
        )
