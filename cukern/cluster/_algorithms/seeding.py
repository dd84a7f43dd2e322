"""The ways to choose starting centers. The host draws the random numbers, as scikit-learn would."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from ..._linalg import Weights
from ..._runtime import FLOAT64, Array, current_device
from ..._shards import check_weights
from .._launch.rows import Centers, Space
from .._launch.sums import Sums
from .blockwise import AnyShard
from .lloyd import lloyd
from .shard import Shard
from .statistics import DataStats

_PARALLEL_ROUNDS = 5
_PARALLEL_ITERATIONS = 10


def seed(method: str, shard: AnyShard, found: DataStats, count: int, random: RandomState) -> Array:
    """Return `count` starting centers, in float64."""
    if method == "k-means||":
        return _parallel_centers(shard, found, count, random)
    if method == "k-means++":
        return shard.gather(plusplus_rows(shard, found, count, random))
    rows = random_rows(shard.shares(), count, random, spherical=found.space.spherical)
    return shard.gather(current_device().upload(rows, np.int32))


def plusplus_rows(
    shard: AnyShard, found: DataStats, count: int, random: RandomState, n_trials: int | None = None
) -> Array:
    """Greedy k-means++: each step draws a few trial rows, and keeps the one that helps most."""
    device, space = current_device(), found.space
    n_trials = n_trials or 2 + int(math.log(count))
    uniforms = device.upload(random.uniform(size=1 + (count - 1) * n_trials))
    seeds, trial_rows = device.empty(count, np.int32), device.empty(n_trials, np.int32)
    potentials = shard.potentials()
    potentials.draw(uniforms[:1], seeds[:1])
    potentials.add_centers(space.centers(shard.gather(seeds[:1])))
    for step in range(1, count):
        potentials.draw(uniforms[1 + (step - 1) * n_trials : 1 + step * n_trials], trial_rows)
        trials = space.centers(shard.gather(trial_rows))
        potentials.add_best_trial(trials, trial_rows, seeds[step : step + 1])
    return seeds


def random_rows(
    shares: NDArray[Any], count: int, random: RandomState, *, spherical: bool
) -> NDArray[Any]:
    if (usable := np.count_nonzero(shares)) < count:
        rows = "non-zero rows" if spherical else "rows"
        raise ValueError(
            f"init='random' needs n_clusters={count} {rows} of positive sample_weight,"
            f" got {usable}."
        )
    return random.choice(len(shares), size=count, replace=False, p=shares / shares.sum())


def _parallel_centers(shard: AnyShard, found: DataStats, count: int, random: RandomState) -> Array:
    """k-means||: draw many candidates in a few passes, weight them by their rows, and cluster."""
    picked = _draw_candidates(shard, found.space, count, random)
    if len(picked) < count:  # A few rows held nearly all the potential.
        return seed("k-means++", shard, found, count, random)
    candidates = found.space.centers(shard.gather(picked))
    weights = _attracted_weights(shard, found, candidates)

    dense = replace(found, space=replace(found.space, sparse=False))
    small = Shard.of(candidates.rows, weights, found.frame)
    start = dense.space.centers(seed("k-means++", small, dense, count, random))
    precision = replace(found.precision, n_rows=len(picked)).weighted(weights.exponent_range)
    sums = Sums(count, small.rows.n_features, dense.space, precision)
    small.assign(start)
    iterations = lloyd(small, sums, start, FLOAT64)
    for _ in range(_PARALLEL_ITERATIONS):
        centers, change = next(iterations)
        if change.moved_rows == 0:
            break
    return centers.rows.values


def _draw_candidates(shard: AnyShard, space: Space, count: int, random: RandomState) -> Array:
    device, potentials = current_device(), shard.potentials()
    picked: NDArray[np.int32] = np.empty(0, np.int32)
    for draws in (1, *[count] * _PARALLEL_ROUNDS):
        drawn = device.empty(draws, np.int32)
        potentials.draw(device.upload(random.uniform(size=draws)), drawn)
        fresh = np.setdiff1d(device.download(drawn), picked)
        if len(fresh):
            potentials.add_centers(space.centers(shard.gather(device.upload(fresh))))
            picked = np.concatenate([picked, fresh])
    return device.upload(picked)


def _attracted_weights(shard: AnyShard, found: DataStats, candidates: Centers) -> Weights:
    """Add up the weights of the rows nearest to each candidate, as sums with no features."""
    sums = Sums(len(candidates), 0, found.space, found.weighted_precision)
    shard.assign(candidates)
    shard.add_to(sums)
    shard.restart()
    sums.means(current_device().empty((len(candidates), 0), FLOAT64), FLOAT64)
    return check_weights(sums.cluster_weights(), len(candidates))
