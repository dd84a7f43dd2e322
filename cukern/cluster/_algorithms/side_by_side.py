"""Small fits. Their time would go into launches, so all their runs take one, with a block each."""

import numpy as np
from numpy.random import RandomState

from ..._estimator import MAX_COUNT
from ..._linalg import DenseRows
from ..._runtime import Array, DType, current_device, round_up
from .._launch.rows import gather
from .._launch.sums import Sums
from .._launch.whole_runs import (
    AT_ONCE,
    MOST_CENTER_VALUES,
    ProblemShape,
    RunLimits,
    seed_problems,
    whole_runs,
)
from .blockwise import AnyShard
from .lloyd import Run, StoppingRule
from .seeding import default_trials, random_start
from .shard import Shard, is_compared
from .statistics import DataStats

#: One block does so many float64 operations in the time that an iteration's launches take.
WORK_PER_RUN = 2**23
#: The runs share that time, but no block is given more than this many runs' worth.
_MOST_SHARING = 8
#: What a row's comparisons with one center cost, counted in features.
_COMPARING = 4


def is_small(n_rows: int, n_features: int, n_clusters: int, n_runs: int) -> bool:
    limits, padded = current_device().limits, round_up(n_clusters, AT_ONCE)
    work = n_rows * padded * (n_features + _COMPARING) * limits.float64_ratio
    is_quick = work <= WORK_PER_RUN * min(n_runs, limits.multiprocessors, _MOST_SHARING)
    return is_quick and padded * n_features <= MOST_CENTER_VALUES and is_compared(n_rows)


class SideBySide:
    def __init__(self, shard: Shard, found: DataStats, n_clusters: int) -> None:
        assert isinstance(shard.rows, DenseRows)
        self._shard, self._rows, self._found, self._n_clusters = (
            shard,
            shard.rows,
            found,
            n_clusters,
        )

    @classmethod
    def if_faster(
        cls, shard: AnyShard, found: DataStats, n_clusters: int, n_runs: int
    ) -> "SideBySide | None":
        if not isinstance(shard, Shard) or not isinstance(shard.rows, DenseRows):
            return None
        shape = shard.n_rows, shard.rows.n_features
        can_run = is_small(*shape, n_clusters, n_runs) and not found.space.spherical
        return cls(shard, found, n_clusters) if can_run else None

    def draw_starts(self, method: str, n_runs: int, random: RandomState) -> Array:
        """Return the runs' centers in turn, for ``"k-means++"`` or ``"random"``."""
        device, shard, count = current_device(), self._shard, self._n_clusters
        if method == "random":
            rows = [random_start(shard, self._found, count, random) for _ in range(n_runs)]
            return shard.gather(device.upload(np.concatenate(rows), np.int32))
        n_trials, scales = default_trials(count), np.full(n_runs, self._found.space.scale)
        draws = random.uniform(size=(n_runs, 1 + (count - 1) * n_trials))
        shape = ProblemShape(device.upload(scales), shard.n_rows, count)
        return shard.gather(seed_problems(self._rows, shard.weights, shape, n_trials, draws))

    def run(self, starts: Array, stop: StoppingRule, dtype: DType) -> list[Run | None]:
        """A run that is None has failed, and must be made again on its own."""
        found, n_features = self._found, self._rows.n_features
        shape = len(starts) // self._n_clusters, self._n_clusters, n_features
        centers = gather(DenseRows(starts)).reshape(*shape)
        sums = Sums(len(starts), n_features, found.space, found.weighted_precision)
        limits = RunLimits(
            -1 if stop.max_shift is None else stop.max_shift,
            -1 if stop.max_moved_rows is None else stop.max_moved_rows,
            min(stop.max_iter, MAX_COUNT),
        )
        labels, report = whole_runs(self._rows, self._shard.weights, centers, sums, limits, dtype)
        ends = current_device().download(centers).astype(dtype)
        return [
            Run(ends[i], labels[i : i + 1].reshape(self._rows.n_rows), inertia, int(n_iter))
            if n_iter
            else None
            for i, (inertia, n_iter) in enumerate(report.tolist())
        ]

    def detached(self, run: Run) -> Run:
        """Give one of the runs arrays of its own, and the inertia that `score` would."""
        device, shard = current_device(), self._shard
        assert isinstance(run.labels, Array)
        shard.labels = device.upload(device.download(run.labels))
        inertia = shard.inertia(self._found.space.upload(run.centers))
        return Run(run.centers.copy(), shard.labels, inertia, run.n_iter)
