"""The ways to choose starting centers. The host draws the random numbers, as scikit-learn would."""

import math
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray


from .._runtime import Array, current_device
from .._shards import check_weights
from ._lloyd import lloyd
from ._masses import Masses
from ._rows import gather
from ._shard import Shard
from ._sums import FLOAT64_BITS, Sums
from ._survey import Survey

_PARALLEL_ROUNDS = 5
_PARALLEL_ITERATIONS = 10
_FLOAT64 = np.dtype(np.float64)


def seed(method: str, shard: Shard, found: Survey, count: int, random: RandomState) -> NDArray[Any]:
    device = current_device()
    if method == "k-means||":
        return _parallel_centers(shard, found, count, random)
    if method == "k-means++":
        return device.download(gather(shard.rows, plusplus_rows(shard, found, count, random)))
    return device.download(gather(shard.rows, _random_rows(shard, count, random)))


def plusplus_rows(
    shard: Shard, found: Survey, count: int, random: RandomState, n_trials: int | None = None
) -> Array:
    """Greedy k-means++: each step draws a few trial rows, and keeps the one that helps most."""
    device, space = current_device(), found.space
    n_trials = n_trials or 2 + int(math.log(count))
    uniforms = device.upload(random.uniform(size=1 + (count - 1) * n_trials))
    seeds, trial_rows = device.empty(count, np.int32), device.empty(n_trials, np.int32)
    masses = Masses(shard)
    masses.draw(uniforms[:1], seeds[:1])
    masses.add_centers(space.centers(gather(shard.rows, seeds[:1])))
    for step in range(1, count):
        masses.draw(uniforms[1 + (step - 1) * n_trials : 1 + step * n_trials], trial_rows)
        trials = space.centers(gather(shard.rows, trial_rows))
        masses.add_best_trial(trials, trial_rows, seeds[step : step + 1])
    return seeds


def _random_rows(shard: Shard, count: int, random: RandomState) -> Array:
    device, weights = current_device(), shard.weights
    shares = np.ones(shard.rows.n_rows)
    if weights.values is not None:
        shares = device.download(weights.values) * weights.scale
    if (positive := np.count_nonzero(shares)) < count:
        raise ValueError(
            f"init='random' needs n_clusters={count} rows of positive sample_weight, got {positive}."
        )
    rows = random.choice(len(shares), size=count, replace=False, p=shares / shares.sum())
    return device.upload(rows, np.int32)


def _parallel_centers(shard: Shard, found: Survey, count: int, random: RandomState) -> NDArray[Any]:
    """k-means||: draw `count` candidates a round, then cluster them by the weight that they attract."""
    device, space = current_device(), found.space
    masses = Masses(shard)
    picked = np.empty(0, np.int32)
    for draws in (1, *[count] * _PARALLEL_ROUNDS):
        drawn = device.empty(draws, np.int32)
        masses.draw(device.upload(random.uniform(size=draws)), drawn)
        fresh = np.setdiff1d(device.download(drawn), picked)
        if len(fresh):
            masses.add_centers(space.centers(gather(shard.rows, device.upload(fresh))))
            picked = np.concatenate([picked, fresh])
    if len(picked) < count:  # A few rows held nearly all the mass.
        return seed("k-means++", shard, found, count, random)

    candidates = space.centers(gather(shard.rows, device.upload(picked)))
    attracted = Sums(len(picked), 0, space, found.precision.weighted(shard.weights))
    shard.restart()
    shard.assign(candidates)
    shard.add_to(attracted)
    attracted.means(device.empty((len(picked), 0), np.float64), _FLOAT64)
    weights = check_weights(attracted.masses(), len(picked))

    dense = replace(found, space=replace(space, sparse=False))
    small = Shard.of(candidates.rows, weights, found.frame)
    centers = dense.space.upload(seed("k-means++", small, dense, count, random))
    precision = replace(found.precision, mantissa=FLOAT64_BITS).weighted(weights)
    sums = Sums(count, small.rows.n_features, dense.space, precision)
    small.assign(centers)
    for centers, change in islice(lloyd([small], sums, centers, _FLOAT64), _PARALLEL_ITERATIONS):
        if change.moved_rows == 0:
            break
    return centers.download(_FLOAT64)
