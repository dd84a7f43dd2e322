"""Matrices on the device, as the structs of raw_kernels/common/rows.cuh."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from .._runtime import FLOAT_DTYPES, Array, Kernel, current_device
from .._runtime.signature import c_name

DENSE_TYPES = tuple(f"DenseRows<{c_name(dtype)}>" for dtype in FLOAT_DTYPES)
CSR_TYPES = tuple(f"CsrRows<{c_name(dtype)}>" for dtype in FLOAT_DTYPES[:2])

_INVERSE_LENGTHS = Kernel("linalg/inverse_lengths.cu", "inverse_lengths", DENSE_TYPES + CSR_TYPES)
#: The rows that kernels for counts take.
FLOAT64_TYPES = DENSE_TYPES[0], CSR_TYPES[0]
_SCALE_TO_TOTAL = Kernel("linalg/scale_to_total.cu", "scale_to_total", FLOAT64_TYPES)


@dataclass(frozen=True)
class DenseRows:
    values: Array
    factors: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def n_rows(self) -> int:
        return self.values.shape[0]

    @property
    def n_features(self) -> int:
        return self.values.shape[1]

    @property
    def c_type(self) -> str:
        return f"DenseRows<{c_name(self.values.dtype)}>"


@dataclass(frozen=True)
class CsrRows:
    values: Array
    features: Array
    starts: Array
    n_features: int
    factors: Array | None = None

    @property
    def n_rows(self) -> int:
        return len(self.starts) - 1

    @property
    def c_type(self) -> str:
        return f"CsrRows<{c_name(self.values.dtype)}>"


@dataclass(frozen=True)
class Weights:
    values: Array | None = None
    scale: float = 1.0
    #: How many powers of two the weights that are not zero span.
    exponent_range: int = 0


_Rows = TypeVar("_Rows", bound=DenseRows | CsrRows)


def with_unit_length(rows: _Rows, factors: Array | None = None) -> _Rows:
    """Give each row the factor that makes its length 1, or 0 for a zero row."""
    device = current_device()
    factors = device.empty(rows.n_rows, np.float64) if factors is None else factors
    _INVERSE_LENGTHS[rows.c_type](device.limits.blocks(rows.n_rows, 32), 256, rows, factors)
    return replace(rows, factors=factors)


def with_total(rows: _Rows, total: float) -> _Rows:
    """Return a copy of float64 rows, each scaled to this sum. No value may be negative."""
    device = current_device()
    scaled = device.empty(rows.values.shape, np.float64)
    _SCALE_TO_TOTAL[rows.c_type](device.limits.blocks(rows.n_rows, 8), 256, rows, scaled, total)
    return replace(rows, values=scaled)
