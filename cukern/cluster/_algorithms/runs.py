"""A whole fit: make several runs of Lloyd's algorithm, and keep the best."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from ..._estimator import Task
from ..._linalg import DenseRows, Weights, with_unit_length
from ..._runtime import Array, current_device
from ..._shards import Blocks, Sharded, ShardedWeights, Shards
from .._launch.distances import unscale_inertia
from .._launch.labels import same_clustering
from .._launch.rows import Centers, gather, unit_vectors
from .._launch.sums import Change, Sums
from .blockwise import AnyShard
from .lloyd import StoppingRule, lloyd
from .model import Model
from .seeding import seed
from .shard import Shard
from .statistics import DataStats


@dataclass(frozen=True)
class Options:
    n_clusters: int
    #: For each run, the name of a seeding method or the starting centers.
    starts: Sequence[str | NDArray[Any]]
    max_iter: int = 300
    tol: float = 1e-4
    label_tol: float | None = 0.0
    spherical: bool = False
    packed_only: bool = False
    verbose: bool = False
    max_memory: float | None = None


@dataclass(frozen=True)
class Run:
    centers: NDArray[Any]
    labels: Array | Sharded
    inertia: float
    n_iter: int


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
        self._matrix = matrix = shards.matrix
        endless = options.tol == 0 and options.label_tol is None
        self._stop = StoppingRule(
            options.max_iter,
            max_shift=None if endless else options.tol * self.stats.variance,
            max_moved_rows=None if options.label_tol is None else options.label_tol * matrix.n_rows,
        )

    def best_run(self, random: RandomState, task: Task) -> Run:
        options, best = self._options, None
        for start in options.starts:
            subtask = task.begin("run", options.max_iter)
            self.shard.restart(keep_labels=best is not None and best.labels is self.shard.labels)
            run = self._run(self.starting_centers(start, random), subtask)
            # Rounding alone can give the same clustering, renumbered, a lower inertia.
            if best is None or (
                run.inertia < best.inertia
                and not same_clustering(run.labels, best.labels, options.n_clusters)
            ):
                best = run
            if subtask.end(partial(dict, cluster_centers_=run.centers)):
                break
        assert best is not None
        weights = self._weights
        if options.packed_only:
            del self.shard  # The original rows need its room.
            model = Model(best.centers, "cluster_centers_", spherical=options.spherical)
            labels, inertia = model.label_and_score(self._shards, weights)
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
            blocks = Blocks(self._matrix.take(rows), unit_length=spherical)
            copy = blocks.only(blocks.rows)
        return Shard.of(copy, Weights(), self.stats.frame)

    def new_sums(self) -> Sums:
        shape = self._options.n_clusters, self._matrix.n_features
        return Sums(*shape, self.stats.space, self.stats.weighted_precision)

    def starting_centers(self, start: str | NDArray[Any], random: RandomState) -> Centers:
        options = self._options
        if isinstance(start, str):
            seeds = seed(start, self.shard, self.stats, options.n_clusters, random)
            start = current_device().download(seeds)
        if options.spherical:
            start = unit_vectors(start)
        if options.verbose:
            print("Initialization complete")
        return self.stats.space.upload(start.astype(self._matrix.result_dtype))

    def _run(self, centers: Centers, task: Task) -> Run:
        shard, stop, dtype = self.shard, self._stop, self._matrix.result_dtype
        shard.assign(centers)
        iterations = lloyd(shard, self.new_sums(), centers, dtype)
        for iteration in range(stop.max_iter):
            subtask, before = task.begin("iteration"), centers
            centers, change = next(iterations)
            if self._options.verbose:
                self._report(iteration, before, change)
            interrupted = subtask.end(partial(self._attributes, centers))
            if interrupted or stop.labels_converged(change) or stop.centers_converged(change.shift):
                break
        shard.finish_assigning()
        inertia = shard.inertia(centers)
        return Run(centers.download(dtype), shard.labels, inertia, iteration + 1)

    def _attributes(self, centers: Centers) -> dict[str, Any]:
        return {"cluster_centers_": centers.download(self._matrix.result_dtype)}

    def _report(self, iteration: int, before: Centers, change: Change) -> None:
        """Print what scikit-learn would."""
        space, stop = self.stats.space, self._stop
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
