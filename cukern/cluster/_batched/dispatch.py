"""Fits and labels a batch of k-means problems: in groups, or one at a time where that is better."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from ..._estimator import Task, warn
from ..._linalg import magnitudes
from ..._runtime import Origin
from ..._runtime.interop import to_host
from ..._shards import deliver
from .._algorithms.codebook import Codebook
from .._algorithms.runs import Options
from .._algorithms.setup import fitting
from .._launch.labels import count_clusters
from .._launch.rows import Space
from .inputs import Batch, Output
from .launch import Problems
from .lloyd import BatchedLloyd

Init = str | NDArray[Any]

#: A problem is seeded by one block, which is slow if it has this many values for each problem.
_MOST_SEEDED = 2**16
#: Problems share their sums' fixed point, which has room for exponents that differ by this much.
_MOST_EXPONENT_RANGE = 900


@dataclass(frozen=True, eq=False)
class BatchedKMeans:
    """The result of `k_means_batched`, which describes its attributes."""

    cluster_centers: Any
    labels: Any
    inertia: Any
    n_iter: Any


class BatchFit:
    def __init__(self, batch: Batch, options: Options, random: RandomState) -> None:
        self._batch, self._options, self._random = batch, options, random
        shape = batch.count, options.n_clusters, batch.n_features
        self._centers = np.empty(shape, batch.each.result_dtype)
        self._labels = batch.output(np.int32)
        self._inertia, self._n_iter = np.empty(batch.count), np.empty(batch.count, np.int64)

    def run(self, init: Init, origin: Origin) -> BatchedKMeans:
        batch, k, too_few = self._batch, self._options.n_clusters, 0
        for group in batch.groups(k):
            for problem, start in self._fit_together(group, init).items():
                too_few += self._fit_alone(problem, start) < k
        if too_few:
            warn(
                f"{too_few} of {batch.count} problems have fewer distinct clusters than n_clusters"
                f" ({k}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
            )
        results = self._centers, self._labels.values, self._inertia, self._n_iter
        return BatchedKMeans(*map(origin.deliver, results))

    def _fit_together(self, group: slice, init: Init) -> dict[int, Init]:
        """Return the problems that are left to be fitted alone, with their starts."""
        batch, options, k = self._batch, self._options, self._options.n_clusters
        given = None if isinstance(init, str) else init[group]
        everyone = {
            each: init if given is None else init[each] for each in range(group.start, group.stop)
        }
        is_seeded = given is None and init == "k-means++"
        is_slow = is_seeded and batch.n_rows * batch.n_features > _MOST_SEEDED * batch.count
        if is_slow or batch.is_large(k):
            return everyone
        values = batch.on_device(group)
        if (found := magnitudes(values, "X")).exponent_range > _MOST_EXPONENT_RANGE:
            return everyone

        problems = Problems(values, k, given, spherical=options.spherical)
        batched = BatchedLloyd(problems, found, self._centers.dtype)
        labels = self._labels.room(group)
        starts = batched.starts(init if given is None else given, self._random)
        runs = batched.run(starts, labels, options.max_iter, options.tol)
        self._centers[group], self._inertia[group], self._n_iter[group], failed = runs
        self._labels.accept(group, labels)
        return {group.start + each: starts[each] for each in failed.tolist()}

    def _fit_alone(self, problem: int, start: Init) -> int:
        """Return its number of distinct clusters."""
        options = replace(self._options, starts=[start])
        with fitting(self._batch.alone(problem), None, options) as fit:
            run = fit.best_run(self._random, Task())
            self._centers[problem] = run.centers
            self._inertia[problem], self._n_iter[problem] = run.inertia, run.n_iter
            self._labels.write(problem, deliver(run.labels, Origin("numpy")))
            return count_clusters(run.labels, options.n_clusters)


def assign_batch(batch: Batch, codebook: Codebook, origin: Origin, *, return_distance: bool) -> Any:
    spherical, limit = codebook.spherical, codebook.max_memory
    centers = batch.check_centers(
        codebook.unpacked(), codebook.name, np.float64, spherical=spherical
    )
    dtypes = (np.int32, batch.each.result_dtype) if return_distance else (np.int32,)
    outputs = [batch.output(dtype) for dtype in dtypes]
    if codebook.metric == "inner_product" or batch.is_large(centers.shape[1], limit):
        for problem, own in enumerate(centers):
            _assign_alone(batch, problem, replace(codebook, centers=own), outputs)
    elif batch.n_rows:
        for group in batch.groups(centers.shape[1], limit):
            _assign_group(batch, group, centers[group], outputs, spherical=spherical)
    results = tuple(origin.deliver(output.values) for output in outputs)
    return results if return_distance else results[0]


def _assign_alone(batch: Batch, problem: int, codebook: Codebook, outputs: list[Output]) -> None:
    matrix = batch.alone(problem)
    if len(outputs) == 1:
        found: Any = [codebook.labels(matrix.values, matrix)]
    else:
        found = codebook.labels_and_distances(matrix.values, matrix)
    for output, values in zip(outputs, found, strict=True):
        output.write(problem, to_host(values))


def _assign_group(
    batch: Batch, group: slice, given: NDArray[Any], outputs: list[Output], *, spherical: bool
) -> None:
    magnitudes(values := batch.on_device(group), "X")
    problems = Problems(values, given.shape[1], given, spherical=spherical)
    centers = Space(1.0, spherical, sparse=False).upload(given.reshape(-1, batch.n_features))
    labels, *distances = rooms = [output.room(group) for output in outputs]
    problems.assign(centers, labels)
    if distances:
        problems.inertias(centers, labels, *distances)
    for output, room in zip(outputs, rooms, strict=True):
        output.accept(group, room)
