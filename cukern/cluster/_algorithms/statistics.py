"""Computes what a fit needs to know of its data: the range, the mean and the variance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._linalg import CsrRows, DenseRows, Magnitudes, Weights, magnitudes, power_of_two_scale
from ..._runtime import FLOAT64, Array, DType, compile_together, current_device
from ..._shards import Sharded, ShardedWeights, Shards
from .._launch.distances import label_distances, scaled_inertia
from .._launch.packing import Frame
from .._launch.rows import Space
from .._launch.sums import FLOAT64_BITS, Precision, Sums

#: Scaled values stay under 2 to this power, so that 2^60 of their squares can be added up.
SCALED_EXPONENT = 480
#: Unit vectors are summed to float64 accuracy for elements down to 2 to the minus this.
_UNIT_EXPONENT_RANGE = 16
_FLOAT32_BITS = 24
_MOST_INFLATION = 4


@dataclass(frozen=True)
class DataStats:
    space: Space
    frame: Frame
    precision: Precision
    #: The mean of the features' variances, in scaled units.
    variance: float
    #: How many powers of two the weights span, if there are any.
    weight_exponent_range: int | None = None

    @property
    def weighted_precision(self) -> Precision:
        return self.precision.weighted(self.weight_exponent_range)


def space_for(greatest: float, *, spherical: bool, sparse: bool) -> Space:
    scale = 1.0 if spherical else power_of_two_scale(greatest, SCALED_EXPONENT)
    return Space(scale, spherical, sparse)


def precision_for(n_rows: int, found: Magnitudes, dtype: DType, *, spherical: bool) -> Precision:
    if spherical:
        return Precision(n_rows, 1.0, _UNIT_EXPONENT_RANGE, FLOAT64_BITS)
    mantissa = FLOAT64_BITS if dtype == np.float64 else _FLOAT32_BITS
    return Precision(n_rows, found.greatest, found.exponent_range, mantissa)


def frame_for(space: Space, origin: Array, radius: float) -> Frame:
    """Fit the points within a scaled `radius` of the origin, or all unit vectors if spherical."""
    return Frame.around(origin, space.scale, 2.0 if space.spherical else radius)


def compute_stats(shards: Shards, starts: Sequence[NDArray[Any]] = ()) -> DataStats:
    """Refuse data that is not finite, and fit a frame to it and to any given starting centers."""
    device, matrix = current_device(), shards.matrix
    found = Magnitudes.of_all(shards.map(_magnitudes, shards.rows, matrix.name))
    greatest = max([found.greatest, *(float(np.abs(start).max()) for start in starts)])
    space = space_for(greatest, spherical=shards.unit_length, sparse=matrix.is_sparse)
    precision = precision_for(matrix.n_rows, found, matrix.dtype, spherical=space.spherical)

    origin, _ = _mean(shards, Weights(), space, precision)
    mean = Space(space.scale, spherical=False, sparse=space.sparse).centers(origin)
    spreads = shards.map(label_distances, shards.rows, mean)
    variance = sum(spread.total for spread in spreads) / matrix.n_rows / matrix.n_features
    spreads += [
        label_distances(DenseRows(device.upload(start, np.float64)), mean) for start in starts
    ]
    # Means lie no further out than rows do. Rounding one to float32 moves it by no more than its
    # distance to a row, and weights add a few float64 roundings.
    radius = 3 * math.sqrt(max(spread.greatest for spread in spreads))
    radius += 2.0**-50 * greatest * space.scale * math.sqrt(matrix.n_features)
    return DataStats(space, frame_for(space, origin, radius), precision, variance)


def discount_light_rows(found: DataStats, shards: Shards, weights: ShardedWeights) -> DataStats:
    """Keep far rows of little weight from inflating the variance, and so ending a fit early.

    scikit-learn's variance ignores the weights. It stays, unless it is far above the weighted one.
    """
    # Weights within this ratio of each other cannot change the variance by more than it.
    if weights.exponent_range is None or 2 ** (weights.exponent_range + 1) <= _MOST_INFLATION:
        return found
    space = found.space
    origin, sums = _mean(shards, weights.blocks, space, found.weighted_precision)
    mean = Space(space.scale, spherical=False, sparse=space.sparse).centers(origin)
    total = sum(shards.map(scaled_inertia, shards.rows, mean, None, weights.blocks))
    variance = total / sums.cluster_weights()[0] / shards.matrix.n_features
    is_inflated = found.variance > _MOST_INFLATION * variance
    return replace(found, variance=variance) if is_inflated else found


def _mean(
    shards: Shards, weights: Sharded | Weights, space: Space, precision: Precision
) -> tuple[Array, Sums]:
    n_features = shards.matrix.n_features
    sums = Sums(1, n_features, space, precision)
    sums.add(shards.sum_integers(_add_up, shards.rows, weights, sums.layout))
    return sums.means(current_device().zeros((1, n_features), np.float64), FLOAT64), sums


def _magnitudes(rows: DenseRows | CsrRows, name: str) -> Magnitudes:
    compile_together(("kmeans", "kmeans/seeding", "kmeans/update"), rows.c_type)
    return magnitudes(rows.values, name)


def _add_up(rows: DenseRows | CsrRows, weights: Weights, layout: Any) -> tuple[Array, Array]:
    sums = Sums(*layout)
    sums.move_rows(rows, weights, None, current_device().minus_ones(rows.n_rows))
    return sums.parts
