"""Computes what a fit needs to know of its data: the range, the bulk and the variance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._linalg import CsrRows, DenseRows, Magnitudes, Weights, magnitudes, power_of_two_scale
from ..._runtime import FLOAT64, Array, DType, compile_together, current_device
from ..._shards import Sharded, ShardedWeights, Shards, finite_on_host
from .._launch.distances import label_distances
from .._launch.packing import Frame
from .._launch.rows import Centers, Space
from .._launch.sums import FLOAT64_BITS, Precision, Sums
from .bulk import Bulk, sample_of, sampled_rows
from .usual_kernels import usual_kernels

#: Scaled values stay under 2 to this power, so that 2^60 of their squares can be added up.
SCALED_EXPONENT = 480
#: Unit vectors are summed to float64 accuracy for elements down to 2 to the minus this.
_UNIT_EXPONENT_RANGE = 16
_FLOAT32_BITS = 24
#: How far rows of little weight, and rows outside the bulk, may inflate the variance.
_MOST_LIGHT_INFLATION, _MOST_FAR_INFLATION = 4, 1e4

#: Starting centers, on the host or as the user has them on the device.
GivenCenters = NDArray[Any] | DenseRows


@dataclass(frozen=True)
class DataStats:
    space: Space
    frame: Frame
    precision: Precision
    bulk: Bulk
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


def compute_stats(
    shards: Shards, starts: Sequence[GivenCenters] = (), n_clusters: int = 1, is_small: bool = False
) -> DataStats:
    """Refuse data that is not finite, and fit a frame to its bulk.

    The last two arguments only say which `usual_kernels` to compile.
    """
    matrix = shards.matrix
    each = shards.map(_compile_and_measure, shards.rows, matrix.name, n_clusters, is_small)
    found = Magnitudes.of_all(each)
    greatest = max([found.greatest, *map(_greatest, starts)])
    space = space_for(greatest, spherical=shards.unit_length, sparse=matrix.is_sparse)
    precision = precision_for(matrix.n_rows, found, matrix.dtype, spherical=space.spherical)
    bulk = Bulk.of(_sample(shards), space)
    return DataStats(space, bulk.frame(space, greatest), precision, bulk)


def for_float16_storage(found: DataStats, shards: Shards) -> DataStats:
    """Where the float16 copy stands in for the rows, its frame must clamp none of them."""
    space, n_features = found.space, shards.matrix.n_features
    mean, _ = _mean(shards, Weights(), space, found.precision)
    furthest = max(spread.greatest for spread in shards.map(label_distances, shards.rows, mean))
    # Means lie no further out than rows do. Rounding one to float32 moves it by no more than its
    # distance to a row, and weights add a few float64 roundings.
    radius = 3 * math.sqrt(furthest)
    radius += 2.0**-50 * found.precision.greatest * space.scale * math.sqrt(n_features)
    frame = Frame.around(mean.rows.values, space.scale, 2.0 if space.spherical else radius)
    return replace(found, frame=frame, precision=replace(found.precision, mantissa=FLOAT64_BITS))


def tolerance_variance(found: DataStats, shards: Shards, weights: ShardedWeights) -> float:
    """Return the variance that `tol` is relative to, as a mean over the features in scaled units.

    That is scikit-learn's, unless a few far rows have inflated it and so would end a fit early.
    """
    variance = _variance(shards, Weights(), found.space, found.precision)
    # Weights within this ratio of each other cannot change the variance by more than it.
    if 2 ** ((weights.exponent_range or 0) + 1) > _MOST_LIGHT_INFLATION:
        weighted = _variance(shards, weights.blocks, found.space, found.weighted_precision)
        variance = weighted if variance > _MOST_LIGHT_INFLATION * weighted else variance
    of_bulk = found.bulk.ninth_decile**2 / shards.matrix.n_features
    return of_bulk if variance / _MOST_FAR_INFLATION > of_bulk > 0 else variance


def means_by_label(
    shards: Shards, weights: ShardedWeights, labels: Sharded, n_clusters: int
) -> NDArray[Any]:
    """A cluster with no weight gets NaN."""
    device, matrix = current_device(), shards.matrix
    found = Magnitudes.of_all(shards.map(_magnitudes, shards.rows, matrix.name))
    space = space_for(found.greatest, spherical=False, sparse=False)
    precision = precision_for(matrix.n_rows, found, matrix.dtype, spherical=False)
    shape = n_clusters, matrix.n_features
    sums = Sums(*shape, space, precision.weighted(weights.exponent_range))
    sums.add(shards.sum_integers(_add_up, shards.rows, weights.blocks, sums.layout, labels))
    rounded = sums.move_centers(space.centers(device.zeros(shape, FLOAT64)), matrix.result_dtype)
    means = rounded.download(matrix.result_dtype)
    means[sums.cluster_weights() == 0] = np.nan
    return means


def _variance(
    shards: Shards, weights: Sharded | Weights, space: Space, precision: Precision
) -> float:
    mean, sums = _mean(shards, weights, space, precision)
    total = sum(
        spread.total for spread in shards.map(label_distances, shards.rows, mean, None, weights)
    )
    weight = sums.cluster_weights()[0] if isinstance(weights, Sharded) else shards.matrix.n_rows
    return float(total / weight / shards.matrix.n_features)


def _mean(
    shards: Shards, weights: Sharded | Weights, space: Space, precision: Precision
) -> tuple[Centers, Sums]:
    n_features = shards.matrix.n_features
    sums = Sums(1, n_features, space, precision)
    sums.add(shards.sum_integers(_add_up, shards.rows, weights, sums.layout))
    mean = sums.means(current_device().zeros((1, n_features), np.float64), FLOAT64)
    return replace(space, spherical=False).centers(mean), sums


def _greatest(start: GivenCenters) -> float:
    if isinstance(start, DenseRows):
        return magnitudes(start.values, "init").greatest
    return float(max(start.max(), -start.min()))


def _sample(shards: Shards) -> NDArray[Any]:
    matrix = shards.matrix
    if shards.is_whole:
        return sample_of(replace(shards.only(shards.rows), factors=None))
    return finite_on_host(
        matrix.take(sampled_rows(matrix.n_rows, matrix.n_features)).values, matrix.name
    )


def _magnitudes(rows: DenseRows | CsrRows, name: str) -> Magnitudes:
    return magnitudes(rows.values, name)


def _compile_and_measure(
    rows: DenseRows | CsrRows, name: str, n_clusters: int, is_small: bool
) -> Magnitudes:
    """This is a fit's first launch."""
    compile_together(*usual_kernels(rows, n_clusters, is_small))
    return _magnitudes(rows, name)


def _add_up(
    rows: DenseRows | CsrRows, weights: Weights, layout: Any, labels: Array | None = None
) -> tuple[Array, Array]:
    sums = Sums(*layout)
    sums.move_rows(rows, weights, labels, current_device().minus_ones(rows.n_rows))
    return sums.parts
