"""Leaves out the rows that have no weight, so that they can influence nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._runtime.interop import to_host
from .matrix import Matrix
from .weights import LEAST_WEIGHT, measure_weights, read_weights


class WeightedRows(NamedTuple):
    matrix: Matrix
    weights: Any
    #: Their numbers in the whole matrix, or None if they are all of its rows.
    rows: NDArray[np.intp] | None = None


@contextmanager
def weighted_rows(matrix: Matrix, sample_weight: Any) -> Iterator[WeightedRows]:
    """Check the weights, and give the rows that have any."""
    weights = read_weights(sample_weight, matrix.n_rows)
    if weights is not None:
        scale, least = measure_weights(weights)
        if least * scale < LEAST_WEIGHT:
            weights = np.asarray(to_host(weights), np.float64)
            rows = np.flatnonzero(weights * scale >= LEAST_WEIGHT)
            with matrix.viewing(rows) as view:
                yield WeightedRows(view, weights[rows], rows)
            return
    yield WeightedRows(matrix, weights)
