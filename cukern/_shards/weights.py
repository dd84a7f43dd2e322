"""Checks users' sample weights, and puts them beside their rows."""

import numbers
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import assert_all_finite

from .._linalg import Magnitudes, Weights, magnitudes, power_of_two_scale
from .._runtime import FLOAT64
from .._runtime.interop import is_cupy, to_device, unwrap
from .matrix import check_device_array, convert_array
from .sharded import Sharded, Shards

_NAME = "sample_weight"
#: A scaled weight under this counts as zero, as in raw_kernels/common/rows.cuh.
LEAST_WEIGHT = 2.0**-500


class ShardedWeights(NamedTuple):
    #: The `Weights` of each block.
    blocks: Sharded | Weights
    scale: float = 1.0
    #: How many powers of two the weights that are not zero span, or None if there are no weights.
    exponent_range: int | None = None


def read_weights(weights: Any, n_rows: int) -> Any:
    """Return None, or a NumPy or CuPy array of the right shape."""
    if weights is None:
        return None
    is_scalar = isinstance(weights, numbers.Number)
    weights = np.full(n_rows, weights) if is_scalar else unwrap(weights, _NAME)
    if is_cupy(weights):
        check_device_array(weights, _NAME, ndim=1)
    else:
        weights = convert_array(weights, _NAME, ensure_2d=False, dtype=np.float64)
    if weights.shape != (n_rows,):
        raise ValueError(f"{_NAME} has shape {weights.shape}, but X needs {(n_rows,)}.")
    return weights if n_rows else None


def measure_weights(weights: Any) -> tuple[float, float]:
    """Check what `read_weights` has given. Return their scale, and the least of them."""
    if is_cupy(weights):
        found = magnitudes(to_device(weights, FLOAT64), _NAME)
    else:
        assert_all_finite(weights, input_name=_NAME)
        found = Magnitudes(np.abs(weights).max(), least_value=weights.min())
    return weight_range([found])[0], found.least_value


def check_weights(weights: Any, n_rows: int) -> Weights:
    """Put `sample_weight` on the device as a whole."""
    if (given := read_weights(weights, n_rows)) is None:
        return Weights()
    values = to_device(given, FLOAT64)
    return Weights(values, *weight_range([magnitudes(values, _NAME)]))


def shard_weights(weights: Any, shards: Shards) -> ShardedWeights:
    if (given := read_weights(weights, shards.matrix.n_rows)) is None:
        return ShardedWeights(Weights())
    values = shards.split(given, FLOAT64)
    found = weight_range(shards.map(magnitudes, values, _NAME))
    return ShardedWeights(shards.derived(Weights, values, *found), *found)


def weight_range(parts: list[Magnitudes]) -> tuple[float, int]:
    """Refuse negative weights, or all zeros. Return their scale and range of exponents."""
    found = Magnitudes.of_all(parts)
    if found.least_value < 0:
        raise ValueError(f"{_NAME} must not be negative, got {found.least_value}.")
    if found.greatest == 0:
        raise ValueError(f"{_NAME} is all zero, but needs at least one positive weight.")
    return power_of_two_scale(found.greatest), found.exponent_range
