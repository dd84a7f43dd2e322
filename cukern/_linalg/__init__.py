"""Launches that more than one family of ops needs."""

from .magnitudes import Magnitudes, magnitudes, power_of_two_scale
from .rows import (
    CSR_TYPES,
    DENSE_TYPES,
    CsrRows,
    DenseRows,
    Weights,
    with_unit_length,
)

__all__ = [
    "CSR_TYPES",
    "DENSE_TYPES",
    "CsrRows",
    "DenseRows",
    "Magnitudes",
    "Weights",
    "magnitudes",
    "power_of_two_scale",
    "with_unit_length",
]
