"""The range of an array's values, which also tells whether they are finite."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._runtime import FLOAT_DTYPES, Array, Kernel, ceil_div, current_device
from .._runtime.signature import c_name

_MAGNITUDES = Kernel("linalg/magnitudes.cu", "magnitudes", map(c_name, FLOAT_DTYPES))
_PEAKS = Kernel("linalg/peaks.cu", "find_peaks")
_BAND_COLUMNS = 2048


@dataclass(frozen=True)
class Magnitudes:
    greatest: float = 0.0
    #: The least magnitude that is not zero.
    tiniest: float = math.inf
    least_value: float = math.inf

    @staticmethod
    def of_all(parts: Sequence["Magnitudes"]) -> "Magnitudes":
        return Magnitudes(
            max((part.greatest for part in parts), default=0.0),
            min((part.tiniest for part in parts), default=math.inf),
            min((part.least_value for part in parts), default=math.inf),
        )

    @property
    def exponent_range(self) -> int:
        """How many powers of two lie between the tiniest and the greatest."""
        return math.frexp(self.greatest)[1] - math.frexp(self.tiniest)[1] if self.greatest else 0


def magnitudes(values: Array, name: str) -> Magnitudes:
    """Measure an array's range, and refuse it under `name` if it holds NaN or infinity."""
    if values.size == 0:
        return Magnitudes()
    device = current_device()
    blocks = device.limits.blocks(values.size, 4096)
    report = device.mailbox((blocks, 3), np.float64)
    _MAGNITUDES[c_name(values.dtype)](blocks, 256, values, values.size, report.array)
    report.post()
    greatest, tiniest, least = report.read().T
    if not np.isfinite(greatest).all():
        found = "NaN" if np.isnan(greatest).any() else "infinity"
        raise ValueError(f"Input {name} contains {found}, but all its values must be finite.")
    return Magnitudes(float(greatest.max()), float(tiniest.min()), float(least.min()))


def peak_magnitudes(matrix: Array) -> Magnitudes:
    """Return the range of the greatest magnitudes in each row and column of a float32 matrix."""
    device, (rows, columns) = current_device(), matrix.shape
    peaks, bands = device.zeros(columns + rows, np.float32), ceil_div(columns, _BAND_COLUMNS)
    blocks = bands * ceil_div(device.limits.blocks(bands * rows, 8), max(bands, 1))
    _PEAKS(blocks, 256, matrix, peaks, rows, columns)
    return magnitudes(peaks, "X")


def power_of_two_scale(magnitude: float, exponent: int = 0) -> float:
    """Return the power of two, at most 2^1000, that takes `magnitude` just under 2^exponent."""
    return math.ldexp(1.0, min(exponent - math.frexp(magnitude)[1], 1000))
