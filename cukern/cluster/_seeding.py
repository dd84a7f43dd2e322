"""The ways to choose starting centers. The host draws the random numbers, as scikit-learn would."""

import math
from dataclasses import replace

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from .._linalg import Weights
from .._runtime import Array, current_device
from .._shards import check_weights
from ._lloyd import lloyd
from ._masses import Masses
from ._rows import Centers, Space, gather
from ._shard import Shard
from ._sums import Sums
from ._survey import Survey

_PARALLEL_ROUNDS = 5
_PARALLEL_ITERATIONS = 10
_FLOAT64 = np.dtype(np.float64)


def seed(method: str, shard: Shard, found: Survey, count: int, random: RandomState) -> Array:
    """Return `count` starting centers, in float64."""
    if method == "k-means||":
        return _parallel_centers(shard, found, count, random)
    if method == "k-means++":
        return gather(shard.rows, plusplus_rows(shard, found, count, random))
    return gather(shard.rows, _random_rows(shard, count, random))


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
    device, weights, factors = current_device(), shard.weights, shard.rows.factors
    shares = np.ones(shard.rows.n_rows)
    if weights.values is not None:
        shares = device.download(weights.values) * weights.scale
    if factors is not None:
        shares[device.download(factors) == 0] = 0
    if (usable := np.count_nonzero(shares)) < count:
        rows = "rows" if factors is None else "non-zero rows"
        raise ValueError(
            f"init='random' needs n_clusters={count} {rows} of positive sample_weight,"
            f" got {usable}."
        )
    drawn = random.choice(len(shares), size=count, replace=False, p=shares / shares.sum())
    return device.upload(drawn, np.int32)


def _parallel_centers(shard: Shard, found: Survey, count: int, random: RandomState) -> Array:
    """k-means||: draw many candidates in a few passes, then cluster them by what they attract."""
    picked = _draw_candidates(shard, found.space, count, random)
    if len(picked) < count:  # A few rows held nearly all the mass.
        return seed("k-means++", shard, found, count, random)
    candidates = found.space.centers(gather(shard.rows, picked))
    weights = _attracted_weights(shard, found, candidates)

    dense = replace(found, space=replace(found.space, sparse=False))
    small = Shard.of(candidates.rows, weights, found.frame)
    start = dense.space.centers(seed("k-means++", small, dense, count, random))
    precision = replace(found.precision, n_rows=len(picked)).weighted(weights)
    sums = Sums(count, small.rows.n_features, dense.space, precision)
    small.assign(start)
    iterations = lloyd([small], sums, start, _FLOAT64)
    for _ in range(_PARALLEL_ITERATIONS):
        centers, change = next(iterations)
        if change.moved_rows == 0:
            break
    return centers.rows.values


def _draw_candidates(shard: Shard, space: Space, count: int, random: RandomState) -> Array:
    device, masses = current_device(), Masses(shard)
    picked: NDArray[np.int32] = np.empty(0, np.int32)
    for draws in (1, *[count] * _PARALLEL_ROUNDS):
        drawn = device.empty(draws, np.int32)
        masses.draw(device.upload(random.uniform(size=draws)), drawn)
        fresh = np.setdiff1d(device.download(drawn), picked)
        if len(fresh):
            masses.add_centers(space.centers(gather(shard.rows, device.upload(fresh))))
            picked = np.concatenate([picked, fresh])
    return device.upload(picked)


def _attracted_weights(shard: Shard, found: Survey, candidates: Centers) -> Weights:
    """Add up the weights of the rows nearest to each candidate, as sums with no features."""
    sums = Sums(len(candidates), 0, found.space, found.precision.weighted(shard.weights))
    shard.assign(candidates)
    shard.add_to(sums)
    shard.restart()
    sums.means(current_device().empty((len(candidates), 0), _FLOAT64), _FLOAT64)
    return check_weights(sums.masses(), len(candidates))
