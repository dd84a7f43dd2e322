"""The float16 copies of rows and centers that the tensor cores read."""

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from ..._linalg import DENSE_TYPES, DenseRows, power_of_two_scale
from ..._runtime import FLOAT_DTYPES, Array, Kernel, ceil_div, current_device, round_up
from ..._runtime.signature import c_name
from ..._shards.budget import ROW_ALIGNMENT
from .rows import SCREENED_TYPES, Centers, Rows

_NARROW_TYPES = [name for name in DENSE_TYPES if "double" not in name]
_PACK = Kernel(
    "kmeans/pack.cu",
    "pack",
    [*product(SCREENED_TYPES, ["false"]), *product(_NARROW_TYPES, ["true"])],
    hot=True,
)
_RECENTER = Kernel("kmeans/recenter.cu", "recenter", map(c_name, FLOAT_DTYPES))

_THREADS = 128
#: A quad packs several points in turn, once there are enough to keep each multiprocessor busy.
_MOST_ROUNDS, _BUSY_POINTS = 4, 1024
_ROW_PANEL = 128
_SAMPLED_ROWS = 4096
_MAX_LENGTH_EXPONENT, _INNER_LENGTH_EXPONENT = 14, 9
#: Beyond this the screen would tell apart distances whose squares underflow in float64.
_MAX_ZOOM = 2.0**400
#: To pack in float32, the origin must fit in shared memory, and subnormals be negligible.
_MOST_FLOAT32_FEATURES, _LEAST_FLOAT32_UNIT = 4096, 2.0**-60


def _zoom_for(radius: float) -> float:
    return min(power_of_two_scale(radius * (1 + 2.0**-8), _MAX_LENGTH_EXPONENT), _MAX_ZOOM)


@dataclass(frozen=True)
class Frame:
    """Maps a point to ``(point * scale - origin * scale) * zoom``, where float16 can hold it.

    Packing clamps the points that do not fit. With `wide_zoom` instead, all do.
    """

    origin: Array
    scale: float
    zoom: float
    wide_zoom: float

    @classmethod
    def around(cls, origin: Array, scale: float, radius: float, reach: float = 0.0) -> "Frame":
        """Fit the points within a scaled `radius` of the origin. Others lie within `reach`."""
        return cls(origin, scale, _zoom_for(radius), _zoom_for(max(radius, reach)))

    def centered_on(self, rows: DenseRows) -> "Frame":
        """Move the origin to the mean of the rows that lie well inside the frame."""
        origin = current_device().empty(self.origin.shape, np.float64)
        limit = 2.0**_INNER_LENGTH_EXPONENT / self.zoom
        _RECENTER[c_name(rows.values.dtype)](
            ceil_div(rows.n_features, 32),
            1024,
            *(rows, min(rows.n_rows, _SAMPLED_ROWS), self.origin, self.scale, limit, origin),
        )
        return replace(self, origin=origin)

    @property
    def wide(self) -> "Frame":
        return replace(self, zoom=self.wide_zoom)

    @property
    def unit(self) -> float:
        """What 1 in the panels stands for."""
        return math.ldexp(1.0, -round(math.log2(self.scale) + math.log2(self.zoom)))


@dataclass(frozen=True)
class Scoring:
    """The struct of raw_kernels/kmeans/pack.cu."""

    least_square: float = 0.0
    bounded: bool = True


LOWER_BOUNDS = Scoring()


@dataclass(frozen=True)
class Panels:
    """The struct of raw_kernels/kmeans/panels.cuh. `vec8s` is (panels, Vec8s, points, 8)."""

    vec8s: Array
    n_rows: int
    panel_rows: int
    k_steps: int
    split: bool
    scoring: Scoring

    @classmethod
    def for_rows(
        cls, n_rows: int, n_features: int, *, split: bool = False, scoring: Scoring = LOWER_BOUNDS
    ) -> "Panels":
        return cls._empty(n_rows, n_features, _ROW_PANEL, ROW_ALIGNMENT, split, scoring)

    @classmethod
    def of_centers(
        cls,
        centers: Centers,
        frame: Frame,
        width: int,
        picked: Array | None = None,
        *,
        split: bool = False,
        scoring: Scoring = LOWER_BOUNDS,
    ) -> "Panels":
        """Pack the centers, or the picked ones, for tiles of this width."""
        count = len(centers if picked is None else picked)
        panels = cls._empty(count, centers.rows.n_features, width, width, split, scoring)
        panels._pack(centers.rows, frame, picked, is_center=True)
        return panels

    @classmethod
    def _empty(
        cls, count: int, n_features: int, panel_rows: int, tile: int, split: bool, scoring: Scoring
    ) -> "Panels":
        k_steps = ceil_div(n_features, 16) * (3 if split else 1)
        panels = round_up(count, tile) // panel_rows
        vec8s = current_device().empty((panels, 2 * k_steps + 1, panel_rows, 8), np.float16)
        return cls(vec8s, count, panel_rows, k_steps, split, scoring)

    def __getitem__(self, span: slice) -> "Panels":
        """Return the panels of rows that start at a multiple of `ROW_ALIGNMENT`."""
        end = round_up(span.stop, ROW_ALIGNMENT)
        vec8s = self.vec8s[span.start // self.panel_rows : end // self.panel_rows]
        return replace(self, vec8s=vec8s, n_rows=span.stop - span.start)

    def pack_rows(self, rows: Rows, frame: Frame, picked: Array | None = None) -> None:
        self._pack(rows, frame, picked, is_center=False)

    def _pack(self, rows: Rows, frame: Frame, picked: Array | None, *, is_center: bool) -> None:
        limits, padded = current_device().limits, len(self.vec8s) * self.panel_rows
        rounds = _MOST_ROUNDS if padded >= _BUSY_POINTS * limits.multiprocessors else 1
        in_float32 = (
            packs_in_float32(rows) and _LEAST_FLOAT32_UNIT <= frame.unit <= 1 / _LEAST_FLOAT32_UNIT
        )
        _PACK[rows.c_type, str(in_float32).lower()](
            limits.blocks(padded, rounds * _THREADS // 4, per_multiprocessor=64),
            _THREADS,
            *(rows, picked, frame.origin, frame.scale, frame.zoom),
            *(self, padded, rounds, self.scoring, is_center, self.split),
            shared=8 * rows.n_features * in_float32,
        )


def packs_in_float32(rows: Rows) -> bool:
    """They do where float64 is slow, unless their frame is of an extreme size."""
    is_narrow = rows.c_type in _NARROW_TYPES and rows.n_features <= _MOST_FLOAT32_FEATURES
    return is_narrow and not current_device().limits.has_fast_float64
