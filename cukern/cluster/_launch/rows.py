"""The storages that k-means reads rows from, and the centers that it compares them with."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._linalg import CSR_TYPES, DENSE_TYPES, CsrRows, DenseRows, with_unit_length
from ..._runtime import Array, Kernel, current_device, round_up


@dataclass(frozen=True)
class PackedRows:
    """The float16 panels, read back as rows."""

    vec8s: Array
    origin: Array
    factors: Array | None
    unit: float
    n_rows: int
    n_features: int
    c_type = "PackedRows"


Rows = DenseRows | CsrRows | PackedRows
SCREENED_TYPES = (*DENSE_TYPES, PackedRows.c_type)
ROW_TYPES = SCREENED_TYPES + CSR_TYPES

_GATHER = Kernel("kmeans/gather.cu", "gather", ROW_TYPES)
_MEASURE_CENTERS = Kernel("kmeans/measure_centers.cu", "measure_centers")


@dataclass(frozen=True)
class Centers:
    """Centers on the device. They are always float64, whatever they were rounded to."""

    rows: DenseRows
    scale: float
    squares: Array | None

    def __len__(self) -> int:
        return self.rows.n_rows

    def __getitem__(self, span: slice) -> "Centers":
        factors, squares = (x if x is None else x[span] for x in (self.rows.factors, self.squares))
        return Centers(DenseRows(self.rows.values[span], factors), self.scale, squares)

    def download(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        return current_device().download(self.rows.values).astype(dtype, copy=False)

    def transposed(self) -> Array:
        """Return the scaled centers as (features, centers)."""
        transposed = current_device().empty(self.rows.values.shape[::-1], np.float64)
        _measure(self.rows, self.scale, transposed)
        return transposed


@dataclass(frozen=True)
class Space:
    """How the distances of one call are measured."""

    #: A power of two that values are multiplied by, so that squares neither overflow nor vanish.
    scale: float
    #: Whether points count only by their direction.
    spherical: bool
    sparse: bool

    def centers(self, values: Array) -> Centers:
        rows = with_unit_length(DenseRows(values)) if self.spherical else DenseRows(values)
        return Centers(rows, self.scale, _measure(rows, self.scale) if self.sparse else None)

    def upload(self, values: NDArray[Any]) -> Centers:
        return self.centers(current_device().upload(values, np.float64))


def gather(rows: Rows, picked: Array) -> Array:
    """Return the picked rows, times their factors, in float64."""
    gathered = current_device().empty((len(picked), rows.n_features), np.float64)
    _GATHER[rows.c_type](len(picked), threads_for(rows.n_features), rows, picked, gathered)
    return gathered


def unit_vectors(centers: NDArray[Any]) -> NDArray[np.float64]:
    """Normalize centers on the host."""
    scaled = np.array(centers, np.float64)
    scaled[~scaled.any(axis=1), 0] = 1  # Seeding draws a zero row when no other is left.
    scaled /= np.abs(scaled).max(axis=1, keepdims=True)
    return np.asarray(scaled / np.linalg.norm(scaled, axis=1, keepdims=True))


def threads_for(n_features: int) -> int:
    """Size a block that owns one point."""
    return min(round_up(n_features, 32), 256)


def _measure(rows: DenseRows, scale: float, transposed: Array | None = None) -> Array:
    device = current_device()
    squares = device.empty(rows.n_rows, np.float64)
    blocks = device.limits.blocks(rows.n_rows, 1)
    _MEASURE_CENTERS(blocks, threads_for(rows.n_features), rows, scale, squares, transposed)
    return squares
