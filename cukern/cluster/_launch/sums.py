"""The update step: exact sums of each cluster's rows, and the centers that they give."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._linalg import CsrRows, Weights, add_to, power_of_two_scale
from ..._runtime import Array, Kernel, ceil_div, current_device
from ..._runtime.signature import c_name
from .rows import ROW_TYPES, SCREENED_TYPES, Centers, Rows, Space, threads_for

#: How many lanes may share a row, at four features each.
_LANES = (2, 8, 16, 32)

_MOVE_ROWS = Kernel(
    "kmeans/update/move_rows.cu", "move_rows", product(SCREENED_TYPES, _LANES), hot=True
)
_MOVE_SPARSE_ROWS = Kernel(
    "kmeans/update/move_sparse_rows.cu", "move_sparse_rows", ("float", "double")
)
_RECOUNT = Kernel("kmeans/update/relocate.cu", "recount", ROW_TYPES)
_MOVE_CENTERS = Kernel("kmeans/update/move_centers.cu", "move_centers")

_THREADS = 256
_MIN_BLOCK_ROWS = 32
RESIDENT_BLOCKS = 2
FLOAT64_BITS = 53
_FLOAT64_RANGE = 1074


@dataclass(frozen=True)
class Precision:
    """What sums of some rows must be able to hold."""

    n_rows: int
    greatest: float
    #: How many powers of two lie between the tiniest value and the greatest.
    exponent_range: int
    mantissa: int

    def weighted(self, exponent_range: int | None) -> "Precision":
        """Allow for weights that span so many powers of two, if there are any."""
        if exponent_range is None:
            return self
        return replace(
            self, exponent_range=self.exponent_range + exponent_range + 1, mantissa=FLOAT64_BITS
        )

    @property
    def digit_bits(self) -> int:
        return min(62 - self.n_rows.bit_length(), 50)

    @property
    def limbs(self) -> int:
        # Not zero only where the power of two that scales the values ran out of range.
        unused = -math.frexp(self.greatest * power_of_two_scale(self.greatest))[1]
        return ceil_div(
            min(unused + self.exponent_range + self.mantissa, _FLOAT64_RANGE), self.digit_bits
        )


@dataclass(frozen=True)
class Change:
    """What an iteration did."""

    #: The sum of the centers' squared moves, in scaled units.
    shift: float
    empty_clusters: int
    moved_rows: int


class Sums:
    """The struct of raw_kernels/kmeans/update/sums.cuh."""

    def __init__(
        self, n_clusters: int, n_features: int, space: Space, precision: Precision
    ) -> None:
        device = current_device()
        #: The arguments that make empty sums which can be added to these.
        self.layout = n_clusters, n_features, space, precision
        self.base = 2.0**precision.digit_bits
        self.unit = power_of_two_scale(precision.greatest)
        self.limbs = precision.limbs
        self.n_clusters = n_clusters
        self.n_features = n_features
        self.digits = device.zeros((self.limbs, n_clusters, n_features + 1), np.uint64)
        self.moved = device.zeros(1, np.uint64)
        self.space = space
        #: Each cluster's scaled weight, as of the latest means.
        self.weights = device.empty(n_clusters, np.float64)
        self._report = device.mailbox((device.limits.blocks(n_clusters, 1), 3), np.float64)

    def move_rows(self, rows: Rows, weights: Weights, labels: Array | None, counted: Array) -> None:
        """Move each row from the cluster that it is `counted` in (or -1) to that of its label."""
        limits = current_device().limits
        if isinstance(rows, CsrRows):
            blocks = limits.blocks(rows.n_rows, _THREADS // 32)
            kernel = _MOVE_SPARSE_ROWS[c_name(rows.values.dtype)]
            kernel(blocks, _THREADS, rows, weights, labels, counted, self)
        else:
            # Long blocks merge more atomics, so only enough are made to fill the device.
            block_rows = max(
                ceil_div(rows.n_rows, RESIDENT_BLOCKS * limits.multiprocessors), _MIN_BLOCK_ROWS
            )
            blocks = ceil_div(rows.n_rows, block_rows)
            _MOVE_ROWS[rows.c_type, lanes_for(rows.n_features)](
                blocks, _THREADS, rows, weights, labels, counted, self, block_rows
            )

    def recount(
        self, rows: Rows, weights: Weights, picked: Array, labels: Array, counted: Array
    ) -> None:
        """Move the picked rows to the clusters in `labels`, and leave their old ones there."""
        blocks = current_device().limits.blocks(len(picked), _THREADS // 32)
        arguments = rows, weights, picked, len(picked), labels, counted, self
        _RECOUNT[rows.c_type](blocks, _THREADS, *arguments)

    @property
    def parts(self) -> tuple[Array, Array]:
        return self.digits, self.moved

    def add(self, parts: Sequence[Array]) -> None:
        for total, part in zip(self.parts, parts, strict=True):
            add_to(total, part)

    def means(self, old: Array, dtype: np.dtype[Any], *, unit_length: bool = False) -> Array:
        """Return each cluster's mean, rounded to `dtype`, or its `old` center if it has none."""
        new = current_device().empty(old.shape, np.float64)
        _MOVE_CENTERS(
            len(self._report.array),
            threads_for(max(self.n_features, 1)),
            *(self, old, new, dtype == np.float32, unit_length, self.space.scale),
            *(self.weights, self._report.array),
        )
        self._report.post()
        return new

    def move_centers(self, old: Centers, dtype: np.dtype[Any]) -> Centers:
        space = self.space
        return space.centers(self.means(old.rows.values, dtype, unit_length=space.spherical))

    def change(self) -> Change:
        """Wait for the latest means, and say how they differ from the ones before."""
        shift, empty, moved = self._report.read().sum(axis=0).tolist()
        return Change(shift, int(empty), int(moved))

    def cluster_weights(self) -> NDArray[np.float64]:
        return current_device().download(self.weights)


def lanes_for(n_features: int) -> int:
    return next((lanes for lanes in _LANES if 4 * lanes >= n_features), _LANES[-1])
