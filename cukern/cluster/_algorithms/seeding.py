"""The ways to choose starting centers. The host draws the random numbers, as scikit-learn would."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from ..._linalg import Weights
from ..._runtime import FLOAT64, Array, current_device
from ..._shards import check_weights
from .._launch.pool import Pool
from .._launch.potentials import Potentials
from .._launch.rows import Centers, Space
from .._launch.sums import Sums
from .blockwise import AnyShard
from .blockwise_seeding import BlockwisePotentials
from .lloyd import lloyd
from .shard import Shard, is_compared
from .statistics import DataStats

#: Each candidate of a pool takes a bit for each row. Short rows have half as many.
MOST_CANDIDATES = 512
_SHORT_ROW = 64
#: So many steps repay recording one.
_LEAST_REPLAYED = 12
_PARALLEL_ROUNDS = 5
_PARALLEL_ITERATIONS = 10

AnyPotentials = Potentials | BlockwisePotentials


def seed(method: str, shard: AnyShard, found: DataStats, count: int, random: RandomState) -> Array:
    """Return `count` starting centers, in float64."""
    if method == "k-means||":
        return _parallel_centers(shard, found, count, random)
    if method == "k-means++":
        return shard.gather(plusplus_rows(shard, found, count, random))
    return shard.gather(
        current_device().upload(random_start(shard, found, count, random), np.int32)
    )


def random_start(
    shard: AnyShard, found: DataStats, count: int, random: RandomState
) -> NDArray[Any]:
    """Return the rows for ``init="random"``."""
    if found.weight_exponent_range is None and not found.space.spherical:
        return equally_likely_rows(shard.n_rows, count, random)
    return random_rows(shard.shares(), count, random, spherical=found.space.spherical)


def plusplus_rows(
    shard: AnyShard, found: DataStats, count: int, random: RandomState, n_trials: int | None = None
) -> Array:
    """Greedy k-means++: each step draws a few trial rows, and keeps the one that helps most."""
    device = current_device()
    seeds, potentials = device.empty(count, np.int32), shard.potentials()
    potentials.draw(device.upload(random.uniform(size=1)), seeds[:1])
    potentials.add_centers(found.space.centers(shard.gather(seeds[:1])))
    add = _add_one_by_one if is_compared(shard.n_rows) else _add_from_pools
    add(shard, found, potentials, seeds, n_trials or default_trials(count), random)
    return seeds


def _add_one_by_one(
    shard: AnyShard,
    found: DataStats,
    potentials: AnyPotentials,
    seeds: Array,
    n_trials: int,
    random: RandomState,
) -> None:
    """Make scikit-learn's draws. A step is little more than its launches, so those are replayed."""
    device, count = current_device(), len(seeds)
    uniforms = device.upload(random.uniform(size=(count - 1) * n_trials))
    rows, winner = device.empty(n_trials, np.int32), device.empty(1, np.int32)
    distances = device.empty(n_trials + 1, np.float64)

    def add_winner() -> None:
        trials = found.space.centers(shard.gather(rows))
        potentials.add_winners(Pool(trials, rows, distances[n_trials:], n_trials), winner)

    step: Callable[[], None] = add_winner
    replays = device.can_record and isinstance(shard, Shard) and count >= _LEAST_REPLAYED
    for taken in range(1, count):
        potentials.draw(uniforms[(taken - 1) * n_trials : taken * n_trials], rows, distances)
        step()
        device.copy(winner, seeds[taken : taken + 1])
        if replays and taken == 1:
            _, step = device.record(add_winner)


def _add_from_pools(
    shard: AnyShard,
    found: DataStats,
    potentials: AnyPotentials,
    seeds: Array,
    n_trials: int,
    random: RandomState,
) -> None:
    """Draw the trials of many steps at once, as a pool of candidates.

    Rejection sampling then gives each step's trials the distribution that its own draws would have.
    """
    device, count, taken = current_device(), len(seeds), 1
    while taken < count:
        size = _pool_size(taken, count, n_trials, found.frame.origin.size)
        n_steps = min(size // n_trials, count - taken)
        uniforms = device.upload(random.uniform(size=2 * size))
        rows, distances = device.empty(size, np.int32), device.empty(size + 1, np.float64)
        potentials.draw(uniforms[:size], rows, distances)
        pool = Pool(found.space.centers(shard.gather(rows)), rows, distances[size:], n_trials)
        if n_steps > 1:
            pool = pool.for_steps(n_steps, distances, uniforms[size:])
        potentials.add_winners(pool, winners := seeds[taken : taken + n_steps])
        taken += 1 if n_steps == 1 else int(np.count_nonzero(device.download(winners) >= 0))


def default_trials(count: int) -> int:
    return 2 + int(math.log(count))


def most_candidates(count: int, n_features: int) -> int:
    """For the sake of memory, a pool is no larger than all the centers."""
    return min(MOST_CANDIDATES // (2 if n_features < _SHORT_ROW else 1), count)


def _pool_size(taken: int, count: int, n_trials: int, n_features: int) -> int:
    """A pool at most doubles the centers, or most of it would be rejected."""
    steps = min(taken, 2 * (count - taken) - 1)
    return max(min(n_trials * steps, most_candidates(count, n_features)), n_trials)


def equally_likely_rows(n_rows: int, count: int, random: RandomState) -> NDArray[Any]:
    """Draw as ``RandomState.choice`` does for equal probabilities, but with no pass over them."""
    rows: NDArray[np.intp] = np.empty(0, np.intp)
    while len(rows) < count:
        places = (random.random_sample(count - len(rows)) * (n_rows - len(rows))).astype(np.intp)
        # A place counts only the rows that have not been drawn yet.
        places += np.searchsorted(np.sort(rows) - np.arange(len(rows)), places, side="right")
        rows = np.append(rows, places[np.sort(np.unique(places, return_index=True)[1])])
    return rows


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
