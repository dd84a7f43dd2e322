"""Moves the centers of small clusters into large ones, to even out their sizes.

Lloyd's iterations tend to undo that, so a run ends on the latest centers that had the fewest.
"""

from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from ..._runtime import FLOAT64, DType, current_device
from .._launch.rows import Centers, unit_vectors
from .._launch.sums import Change, Sums
from .blockwise import AnyShard

#: The two centers start this share of the way from the large cluster's center to one of its rows.
_NUDGE = 1 / 16
#: So many rows are drawn for each cluster, which nearly always finds one in each large cluster.
_DRAWS = 16
#: Moving stops after so many rounds in a row that have not lowered the number of small clusters.
_PATIENCE = 10


class Balancer:
    """Serves one run. A cluster is small if its weight is under `share` of the mean."""

    def __init__(
        self, share: float, shard: AnyShard, sums: Sums, dtype: DType, random: RandomState
    ) -> None:
        self._share, self._shard, self._sums = share, shard, sums
        self._dtype, self._random = dtype, random
        self._best: Centers | None = None
        self._means: Centers | None = None
        self._least_seen = self._fewest_moved = np.inf
        self._stale_rounds, self._is_settling = 0, False

    def rebalanced(self, before: Centers, centers: Centers, change: Change) -> Centers | None:
        """Return the centers to go on from, or None if the run may stop after this iteration.

        The sums are those of the labels of `before`, which the iteration moved to `centers`.
        """
        # A run ends only on centers that are means, and whose sizes are known.
        is_candidate, self._means = before is self._means and not change.empty_clusters, centers
        small = self._small(before if is_candidate else None)
        if self._is_settling:  # A split cluster's halves are left to move apart first.
            self._is_settling = False
            return centers
        if not len(small) or self._stale_rounds >= _PATIENCE:
            return None
        self._stale_rounds = 0 if len(small) < self._fewest_moved else self._stale_rounds + 1
        self._fewest_moved, self._is_settling = min(len(small), self._fewest_moved), True
        return self._moved(centers, small)

    def final(self, centers: Centers) -> Centers:
        """Return the centers to end on. The shard must be assigned to the latest ones."""
        self._shard.add_to(self._sums)
        self._sums.move_centers(centers, self._dtype)
        self._small(centers)
        if self._best is not None and self._best is not centers:
            self._shard.assign(centers := self._best)
        return centers

    def _small(self, counted: Centers | None) -> NDArray[Any]:
        """Return the small clusters from the smallest, and keep their centers if those are best."""
        weights = self._sums.cluster_weights()
        order = np.argsort(weights, kind="stable")
        small: NDArray[Any] = order[weights[order] < self._share * weights.mean()]
        if counted is not None and len(small) <= self._least_seen:
            self._best, self._least_seen = counted, len(small)
        return small

    def _moved(self, centers: Centers, small: NDArray[Any]) -> Centers:
        shard, sums, weights = self._shard, self._sums, self._sums.cluster_weights()
        order = np.argsort(weights, kind="stable")
        drawn = np.unique(self._random.randint(shard.n_rows, size=_DRAWS * len(centers)))
        members, drawn = np.full(len(centers), -1), self._random.permutation(drawn)
        found, firsts = np.unique(shard.counted_at(drawn), return_index=True)
        members[found] = drawn[firsts]
        large = order[(weights[order] > weights.mean()) & (members[order] >= 0)][::-1][: len(small)]
        if not len(large):
            return centers
        device, values = current_device(), centers.download(FLOAT64)
        rows = device.download(shard.gather(device.upload(members[large], np.int32)))
        # Opposite steps cut the large cluster through its center.
        steps = _NUDGE * rows - _NUDGE * values[large]
        values[small[: len(large)]] = values[large] + steps
        values[large] -= steps
        values = unit_vectors(values) if sums.space.spherical else values
        return sums.space.upload(values.astype(self._dtype))
