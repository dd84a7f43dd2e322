"""The storages that k-means reads rows from, and the centers that it compares them with."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._linalg import CSR_TYPES, DENSE_TYPES, CsrRows, DenseRows, with_unit_length
from ..._runtime import FLOAT64, Array, Kernel, current_device, round_up
from ..._runtime.signature import c_name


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
_NARROW = Kernel("kmeans/gather.cu", "narrow_values")
_MEASURE_CENTERS = Kernel("kmeans/measure_centers.cu", "measure_centers", ("float", "double"))

#: From so many values on, the device widens them faster than the host.
_LEAST_WIDENED = 2**15


@dataclass(frozen=True)
class Centers:
    """Centers on the device. They are always float64, whatever they were rounded to."""

    rows: DenseRows
    scale: float
    squares: Array | None
    #: The latest float16 copy, by what it was packed for.
    panels: dict[object, object] = field(default_factory=dict, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Centers, (self.rows, self.scale, self.squares)

    def __len__(self) -> int:
        return self.rows.n_rows

    def download(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        values = self.rows.values
        return current_device().download(values if dtype == FLOAT64 else narrowed(values))

    def squared_lengths(self) -> Array:
        return _measure(self.rows, self.scale)

    def transposed(self, origin: Array | None = None, unit: int = 1) -> tuple[Array, Array]:
        """Return the scaled centers, less any origin, and their squared lengths.

        They are (features, centers), with the centers padded to a multiple of `unit`.
        """
        shape = self.rows.n_features, round_up(len(self), unit)
        transposed = current_device().empty(shape, np.float64)
        return transposed, _measure(self.rows, self.scale, origin, transposed)

    def transposed_singles(self) -> Array:
        """Return the centers as (features, centers), unscaled and rounded to float32."""
        transposed = current_device().empty((self.rows.n_features, len(self)), np.float32)
        _measure(self.rows, 1.0, None, transposed)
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
        rows = DenseRows(values)
        return self.measured(with_unit_length(rows) if self.spherical else rows)

    def measured(self, rows: DenseRows) -> Centers:
        """The same for values that have their factors already."""
        return Centers(rows, self.scale, _measure(rows, self.scale) if self.sparse else None)

    def upload(self, values: NDArray[Any]) -> Centers:
        device = current_device()
        if values.dtype == np.float32 and values.size >= _LEAST_WIDENED:
            return self.centers(gather(DenseRows(device.upload(values))))
        return self.centers(device.upload(values, np.float64))


def gather(rows: Rows, picked: Array | None = None) -> Array:
    """Return the picked rows, or all, times their factors, in float64."""
    count = rows.n_rows if picked is None else len(picked)
    gathered = current_device().empty((count, rows.n_features), np.float64)
    _GATHER[rows.c_type](count, threads_for(rows.n_features), rows, picked, gathered)
    return gathered


def narrowed(values: Array) -> Array:
    """Return float64 values rounded to float32."""
    device = current_device()
    result = device.empty(values.shape, np.float32)
    _NARROW(device.limits.blocks(values.size, 256), 256, values, values.size, result)
    return result


def unit_vectors(centers: NDArray[Any]) -> NDArray[np.float64]:
    """Normalize centers on the host."""
    scaled = np.array(centers, np.float64)
    scaled[~scaled.any(axis=1), 0] = 1  # Seeding draws a zero row when no other is left.
    scaled /= np.abs(scaled).max(axis=1, keepdims=True)
    return np.asarray(scaled / np.linalg.norm(scaled, axis=1, keepdims=True))


def threads_for(n_features: int) -> int:
    """Size a block that owns one point."""
    return min(round_up(n_features, 32), 256)


def _measure(
    rows: DenseRows, scale: float, origin: Array | None = None, transposed: Array | None = None
) -> Array:
    device = current_device()
    squares = device.empty(rows.n_rows, np.float64)
    blocks, pitch = device.limits.blocks(rows.n_rows, 1), transposed.shape[1] if transposed else 0
    _MEASURE_CENTERS[c_name(transposed.dtype if transposed else FLOAT64)](
        blocks, threads_for(rows.n_features), rows, scale, origin, squares, transposed, pitch
    )
    return squares
