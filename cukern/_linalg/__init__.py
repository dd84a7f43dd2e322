"""Launches that more than one family of ops needs."""

from .banded import Banded
from .dense import Dense, column_sums, inner, ones
from .factors import add_to, in_float64, map_columns, padded, to_factor
from .magnitudes import Magnitudes, magnitudes, power_of_two_scale
from .products import LEAST_BASE, Operator, grams
from .rows import (
    CSR_TYPES,
    DENSE_TYPES,
    CsrRows,
    DenseRows,
    Weights,
    with_unit_length,
)
from .sort import sort_order
from .sparse import Sparse
from .stack import Stack

__all__ = [
    "CSR_TYPES",
    "DENSE_TYPES",
    "LEAST_BASE",
    "Banded",
    "CsrRows",
    "Dense",
    "DenseRows",
    "Magnitudes",
    "Operator",
    "Sparse",
    "Stack",
    "Weights",
    "add_to",
    "column_sums",
    "grams",
    "in_float64",
    "inner",
    "magnitudes",
    "map_columns",
    "ones",
    "padded",
    "power_of_two_scale",
    "sort_order",
    "to_factor",
    "with_unit_length",
]
