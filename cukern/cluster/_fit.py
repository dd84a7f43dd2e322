"""A whole fit: survey the data, make several runs of Lloyd's algorithm, and keep the best."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from .._estimator import Task
from .._runtime import Array, current_device
from .._runtime.interop import is_dask
from .._shards import (
    Blocks,
    Matrix,
    Shards,
    Spread,
    SpreadWeights,
    check_weights,
    placed,
    spread_weights,
)
from .._shards.budget import ROW_ALIGNMENT, block_rows, has_room
from ._distances import unscale_inertia
from ._footprint import FitFootprint
from ._labels import same_clustering
from ._lloyd import StoppingRule, lloyd
from ._model import Model
from ._rows import Centers, unit_vectors
from ._seeding import seed
from ._shard import Shard
from ._spread_shard import AnyShard, shard_of
from ._sums import FLOAT64_BITS, Change, Sums
from ._survey import Survey, survey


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
    labels: Array | Spread
    inertia: float
    n_iter: int


@contextmanager
def fitting(
    matrix: Matrix, sample_weight: Any, options: Options, *, batch_rows: int = 0
) -> Iterator["Fit"]:
    """Put the rows where they fit, with room for a batch of them besides, and survey them."""
    given = [start for start in options.starts if not isinstance(start, str)]
    is_parallel = any(isinstance(start, str) and start == "k-means||" for start in options.starts)
    footprint = FitFootprint.of(
        matrix, options.n_clusters, parallel=is_parallel, batch_rows=batch_rows
    )
    while True:
        with ExitStack() as stack:
            packing = _packing_blocks(matrix, footprint, options)
            shards = packing or stack.enter_context(
                placed(matrix, footprint, options.max_memory, unit_length=options.spherical)
            )
            weights = spread_weights(sample_weight, shards)
            found = replace(survey(shards, given), weight_binades=weights.binades)
            if options.packed_only:
                found = replace(found, precision=replace(found.precision, mantissa=FLOAT64_BITS))
            if found.weighted_precision.limbs <= footprint.limbs:
                yield Fit(
                    Shard.packed(packing, check_weights(sample_weight, matrix.n_rows), found.frame)
                    if packing
                    else shard_of(shards, weights, found.frame, packed_only=options.packed_only),
                    *(shards, weights, found, options),
                )
                return
        # Data of such a wide range needs longer sums than there was room for.
        footprint = replace(footprint, limbs=found.weighted_precision.limbs)
        del packing, shards, weights


def _packing_blocks(matrix: Matrix, footprint: FitFootprint, options: Options) -> Blocks | None:
    """Return blocks from which to make a float16 copy that stays, if that is wanted and fits."""
    if not options.packed_only or is_dask(matrix.values):
        return None
    staying = footprint(matrix.n_rows, 0)
    if not has_room(staying, options.max_memory):
        return None
    spare = options.max_memory and options.max_memory - staying
    size = block_rows(matrix, footprint, spare, unit=ROW_ALIGNMENT)
    return Blocks(matrix, size, unit_length=options.spherical) if size else None


class Fit:
    def __init__(
        self,
        shard: AnyShard,
        shards: Shards,
        weights: SpreadWeights,
        found: Survey,
        options: Options,
    ) -> None:
        self._shards, self._weights, self._options = shards, weights, options
        self.shard, self.survey = shard, found
        self._matrix = matrix = shards.matrix
        endless = options.tol == 0 and options.label_tol is None
        self._stop = StoppingRule(
            options.max_iter,
            max_shift=None if endless else options.tol * self.survey.variance,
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
        return replace(
            best, inertia=unscale_inertia(best.inertia, self.survey.space, weights.scale)
        )

    @property
    def weight_scale(self) -> float:
        return self._weights.scale

    def label(self, centers: Centers) -> tuple[Array | Spread, float]:
        """Return the labels and the inertia."""
        self.shard.assign(centers)
        inertia = unscale_inertia(self.shard.inertia(centers), self.survey.space, self.weight_scale)
        return self.shard.labels, inertia

    def new_sums(self) -> Sums:
        shape = self._options.n_clusters, self._matrix.n_features
        return Sums(*shape, self.survey.space, self.survey.weighted_precision)

    def starting_centers(self, start: str | NDArray[Any], random: RandomState) -> Centers:
        options = self._options
        if isinstance(start, str):
            seeds = seed(start, self.shard, self.survey, options.n_clusters, random)
            start = current_device().download(seeds)
        if options.spherical:
            start = unit_vectors(start)
        if options.verbose:
            print("Initialization complete")
        return self.survey.space.upload(start.astype(self._matrix.result_dtype))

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
            if interrupted or stop.labels_settled(change) or stop.centers_settled(change):
                break
        shard.finish_assigning()
        inertia = shard.inertia(centers)
        return Run(centers.download(dtype), shard.labels, inertia, iteration + 1)

    def _attributes(self, centers: Centers) -> dict[str, Any]:
        return {"cluster_centers_": centers.download(self._matrix.result_dtype)}

    def _report(self, iteration: int, before: Centers, change: Change) -> None:
        """Print what scikit-learn would."""
        space, stop = self.survey.space, self._stop
        scaled = self.shard.inertia(before, counted=True)
        print(
            f"Iteration {iteration}, inertia {unscale_inertia(scaled, space, self._weights.scale)}."
        )
        if stop.labels_settled(change):
            moved = change.moved_rows
            reason = f"{moved} labels changed" if moved else "strict convergence"
        elif stop.centers_settled(change):
            shift, limit = np.array([change.shift, stop.max_shift]) / space.scale / space.scale
            reason = f"center shift {shift} within tolerance {limit}"
        else:
            return
        print(f"Converged at iteration {iteration}: {reason}.")
