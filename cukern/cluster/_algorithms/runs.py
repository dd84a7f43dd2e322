"""A whole fit: make several runs of Lloyd's algorithm, and keep the best."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from ..._estimator import Task
from ..._linalg import DenseRows, Weights, with_unit_length
from ..._runtime import FLOAT64, Array, current_device
from ..._shards import Blocks, Sharded, ShardedWeights, Shards
from .._launch.distances import unscale_inertia
from .._launch.labels import same_clustering
from .._launch.rows import Centers, gather, narrowed, unit_vectors
from .._launch.sums import Change, Sums
from .balancing import Balancer
from .blockwise import AnyShard
from .lloyd import Run, StoppingRule, lloyd
from .model import Model
from .seeding import seed
from .shard import Shard
from .side_by_side import SideBySide
from .snapshot import Snapshot
from .statistics import DataStats, GivenCenters, tolerance_variance

#: The name of a seeding method, or the starting centers.
Start = str | GivenCenters


@dataclass(frozen=True)
class Options:
    n_clusters: int
    #: One for each run. They are all the same name, or all centers.
    starts: Sequence[Start]
    max_iter: int = 300
    tol: float = 1e-4
    label_tol: float | None = 0.0
    spherical: bool = False
    packed_only: bool = False
    verbose: bool = False
    max_memory: float | None = None
    min_cluster_share: float = 0.0


class Fit:
    def __init__(
        self,
        shard: AnyShard,
        shards: Shards,
        weights: ShardedWeights,
        found: DataStats,
        options: Options,
    ) -> None:
        self._shards, self._weights, self._options = shards, weights, options
        self.shard, self.stats = shard, found
        self._matrix = shards.matrix
        #: Those of the best run so far, which a later run must not overwrite.
        self._best_labels: Array | Sharded | None = None

    def max_shift(self, tol: float) -> float:
        """Return the shift of the centers that `tol` stands for, in scaled units."""
        return tol and tol * tolerance_variance(self.stats, self._shards, self._weights)

    def best_run(self, random: RandomState, task: Task) -> Run:
        options, weights, stop, small = self._options, self._weights, self._stopping_rule(), None
        if not (
            task.is_watched or options.verbose or options.max_memory or options.min_cluster_share
        ):
            n_runs = len(options.starts)
            small = SideBySide.if_faster(self.shard, self.stats, options.n_clusters, n_runs)
        if small:
            best = small.detached(self._best_of(self._together(small, stop, random)))
        else:
            best = self._best_of(self._in_turn(stop, random, task))
        if options.packed_only:
            del self.shard  # The original rows need its room.
            snapshot = Snapshot.of(best.centers, "cluster_centers_", spherical=options.spherical)
            labels, inertia = Model(snapshot).label_and_score(self._shards, weights)
            return replace(best, labels=labels, inertia=inertia)
        return replace(best, inertia=unscale_inertia(best.inertia, self.stats.space, weights.scale))

    @property
    def weight_scale(self) -> float:
        return self._weights.scale

    def label(self, centers: Centers) -> tuple[Array | Sharded, float]:
        """Return the labels and the inertia."""
        self.shard.assign(centers)
        inertia = unscale_inertia(self.shard.inertia(centers), self.stats.space, self.weight_scale)
        return self.shard.labels, inertia

    def sample(self, rows: NDArray[Any]) -> Shard:
        """Return a copy of some rows, without weights, made on the device if they are there."""
        spherical = self._options.spherical
        if isinstance(self.shard, Shard) and isinstance(whole := self.shard.rows, DenseRows):
            copy = DenseRows(
                gather(DenseRows(whole.values), current_device().upload(rows, np.int32))
            )
            copy = with_unit_length(copy) if spherical else copy
        else:
            sample, limit = self._matrix.take(rows), self._options.max_memory
            blocks = Blocks(sample, unit_length=spherical, max_memory=limit)
            copy = blocks.only(blocks.rows)
        return Shard.of(copy, Weights(), self.stats.frame)

    def new_sums(self) -> Sums:
        shape = self._options.n_clusters, self._matrix.n_features
        return Sums(*shape, self.stats.space, self.stats.weighted_precision)

    def starting_centers(self, start: Start, random: RandomState) -> Centers:
        options, space, dtype = self._options, self.stats.space, self._matrix.result_dtype
        if isinstance(start, str):
            start = DenseRows(seed(start, self.shard, self.stats, options.n_clusters, random))
        if options.verbose:
            print("Initialization complete")
        if options.spherical:
            download = current_device().download
            start = unit_vectors(download(start.values) if isinstance(start, DenseRows) else start)
        if not isinstance(start, DenseRows):
            return space.upload(np.asarray(start, dtype))
        is_wider = start.values.dtype.itemsize > dtype.itemsize
        return space.centers(gather(DenseRows(narrowed(start.values)) if is_wider else start))

    def _stopping_rule(self) -> StoppingRule:
        tol, label_tol = self._options.tol, self._options.label_tol
        return StoppingRule(
            self._options.max_iter,
            max_shift=None if tol == 0 and label_tol is None else self.max_shift(tol),
            max_moved_rows=None if label_tol is None else label_tol * self._matrix.n_rows,
        )

    def _best_of(self, runs: Iterator[Run]) -> Run:
        best = next(runs)
        self._best_labels = best.labels
        for run in runs:
            # Rounding alone can give the same clustering, renumbered, a lower inertia.
            is_lower, n_clusters = run.inertia < best.inertia, self._options.n_clusters
            if is_lower and not same_clustering(run.labels, best.labels, n_clusters):
                best, self._best_labels = run, run.labels
        return best

    def _in_turn(self, stop: StoppingRule, random: RandomState, task: Task) -> Iterator[Run]:
        for start in self._options.starts:
            subtask = task.begin("run", stop.max_iter)
            self._restart()
            run = self._run(self.starting_centers(start, random), stop, subtask, random)
            yield run
            if subtask.end(partial(dict, cluster_centers_=run.centers)):
                return

    def _together(
        self, small: SideBySide, stop: StoppingRule, random: RandomState
    ) -> Iterator[Run]:
        device, options, k = current_device(), self._options, self._options.n_clusters
        size = device.limits.multiprocessors
        for first in range(0, len(options.starts), size):
            group = options.starts[first : first + size]
            if isinstance(group[0], str) and group[0] != "k-means||":
                starts = small.draw_starts(group[0], len(group), random)
            else:
                self._restart()
                each = [self.starting_centers(start, random).download(FLOAT64) for start in group]
                starts = device.upload(np.vstack(each))
            for i, run in enumerate(small.run(starts, stop, self._matrix.result_dtype)):
                yield run or self._again(starts[i * k : (i + 1) * k], stop, random)

    def _again(self, start: Array, stop: StoppingRule, random: RandomState) -> Run:
        self._restart()
        return self._run(self.stats.space.centers(start), stop, Task(), random)

    def _restart(self) -> None:
        self.shard.restart(keep_labels=self._best_labels is self.shard.labels)

    def _run(self, centers: Centers, stop: StoppingRule, task: Task, random: RandomState) -> Run:
        shard, sums, dtype = self.shard, self.new_sums(), self._matrix.result_dtype
        share = self._options.min_cluster_share
        balancer = Balancer(share, shard, sums, dtype, random) if share else None
        shard.assign(centers)
        iterations = lloyd(shard, sums, centers, dtype)
        for iteration in range(stop.max_iter):
            subtask, before = task.begin("iteration"), centers
            centers, change = next(iterations)
            if self._options.verbose:
                self._report(iteration, before, change, stop)
            if subtask.end(partial(self._attributes, centers)) or iteration + 1 == stop.max_iter:
                break
            if balancer and (moved := balancer.rebalanced(before, centers, change)) is not None:
                if moved is not centers:
                    shard.finish_assigning()
                    shard.assign(centers := moved)
                    iterations = lloyd(shard, sums, centers, dtype)
            elif stop.labels_converged(change) or stop.centers_converged(change.shift):
                break
        shard.finish_assigning()
        centers = balancer.final(centers) if balancer else centers
        inertia = shard.inertia(centers)
        return Run(centers.download(dtype), shard.labels, inertia, iteration + 1)

    def _attributes(self, centers: Centers) -> dict[str, Any]:
        return {"cluster_centers_": centers.download(self._matrix.result_dtype)}

    def _report(self, iteration: int, before: Centers, change: Change, stop: StoppingRule) -> None:
        """Print what scikit-learn would."""
        space = self.stats.space
        scaled = self.shard.inertia(before, counted=True)
        print(
            f"Iteration {iteration}, inertia {unscale_inertia(scaled, space, self._weights.scale)}."
        )
        if stop.labels_converged(change):
            moved = change.moved_rows
            reason = f"{moved} labels changed" if moved else "strict convergence"
        elif stop.centers_converged(change.shift):
            shift, limit = np.array([change.shift, stop.max_shift]) / space.scale / space.scale
            reason = f"center shift {shift} within tolerance {limit}"
        else:
            return
        print(f"Converged at iteration {iteration}: {reason}.")
