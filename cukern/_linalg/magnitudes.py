"""The range of an array's values, which also tells whether they are finite."""

import math
from dataclasses import dataclass

import numpy as np

from .._runtime import FLOAT_DTYPES, Array, Kernel, current_device
from .._runtime.signature import c_name

_MAGNITUDES = Kernel("linalg/magnitudes.cu", "magnitudes", map(c_name, FLOAT_DTYPES))


@dataclass(frozen=True)
class Magnitudes:
    greatest: float = 0.0
    #: The least magnitude that is not zero.
    tiniest: float = math.inf
    least_value: float = math.inf

    def __or__(self, other: "Magnitudes") -> "Magnitudes":
        return Magnitudes(
            max(self.greatest, other.greatest),
            min(self.tiniest, other.tiniest),
            min(self.least_value, other.least_value),
        )

    @property
    def binades(self) -> int:
        """How many powers of two lie between the tiniest and the greatest."""
        return math.frexp(self.greatest)[1] - math.frexp(self.tiniest)[1] if self.greatest else 0


def magnitudes(values: Array, name: str) -> Magnitudes:
    """Survey an array, and refuse it under `name` if it holds NaN or infinity."""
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


def power_of_two_scale(magnitude: float, exponent: int = 0) -> float:
    """Return the power of two, at most 2^1000, that takes `magnitude` just under 2^exponent."""
    return math.ldexp(1.0, min(exponent - math.frexp(magnitude)[1], 1000))
