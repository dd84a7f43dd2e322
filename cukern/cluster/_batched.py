"""Checks a batch of k-means problems, and takes them in groups, or alone where that is best."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from .._estimator import Task, warn
from .._linalg import magnitudes
from .._runtime import Array, Origin, current_device
from .._runtime.interop import as_dense, is_cupy, to_device, to_host
from .._shards import Matrix, check_matrix, deliver
from ._checks import check_centers
from ._codebook import Codebook
from ._fit import Options, fitting
from ._labels import count_clusters
from ._problems import DEPTHS, Problems
from ._rows import Space
from ._together import Together

_GROUP_BYTES = 1 << 30
#: A problem whose assignment takes more multiply-adds than this pays for launches of its own, and
#: is better off on the tensor cores. The second is for rows too long for the float32 screen.
_MOST_SCREENED, _MOST_UNSCREENED = 2**32, 2**27
#: A problem is seeded by one block, which is slow if it has this many values for each problem.
_MOST_SEEDED = 2**17
#: Problems share their sums' fixed point, which has room for values that span this many binades.
_MOST_BINADES = 900


@dataclass(frozen=True, eq=False)
class BatchedKMeans:
    """The result of `k_means_batched`, which describes its attributes."""

    cluster_centers: Any
    labels: Any
    inertia: Any
    n_iter: Any


class Batch:
    """A user's (problems, rows, features) array."""

    def __init__(self, values: Any, origin: Origin) -> None:
        self._values, self._origin = as_dense(values, "X"), origin
        if self._values.ndim != 3:
            raise ValueError(
                f"X has shape {self._values.shape}, but needs (n_problems, n_samples, n_features)."
            )
        if self._values.dtype.kind not in "biufV":
            raise TypeError(f"X must hold real numbers, got dtype {self._values.dtype}.")
        self.count, self.n_rows, self.n_features = self._values.shape
        stand_in = np.broadcast_to(np.zeros((), self._values.dtype), self._values.shape[1:])
        self.each = check_matrix(stand_in, "X")

    def check_centers(self, values: Any, name: str, dtype: Any, *, spherical: bool) -> NDArray[Any]:
        """Return (problems, clusters, features), from that or from centers for all to share."""
        given = to_host(as_dense(values, name))
        if given.shape[:-2] not in ((), (self.count,)) or given.shape[-2:][1:] != (
            self.n_features,
        ):
            raise ValueError(
                f"{name} has shape {given.shape}, but needs (n_problems, n_clusters, n_features) ="
                f" ({self.count}, any, {self.n_features}), or that without its first axis."
            )
        flat = given.reshape(-1, self.n_features)
        if self.count or len(flat):
            flat = check_centers(flat, name, dtype, spherical=spherical)
        return np.broadcast_to(flat.reshape(given.shape), (self.count, *given.shape[-2:]))

    def fit(self, init: str | NDArray[Any], options: Options, random: RandomState) -> BatchedKMeans:
        k, dtype = options.n_clusters, self.each.result_dtype
        centers, labels = np.empty((self.count, k, self.n_features), dtype), self._output(np.int32)
        inertia, n_iter = np.empty(self.count), np.empty(self.count, np.int64)
        alone: dict[int, str | NDArray[Any]] = {}
        is_slow_to_seed = self.n_rows * self.n_features > _MOST_SEEDED * self.count
        is_lone = self._is_large(k) or (
            is_slow_to_seed and isinstance(init, str) and init != "random"
        )
        too_few = 0
        for group in self._groups(k, _GROUP_BYTES):
            start = init if isinstance(init, str) else init[group]
            values = None if is_lone else to_device(self._values[group], self.each.dtype)
            if values is None or (found := magnitudes(values, "X")).binades > _MOST_BINADES:
                numbers = range(group.start, group.stop)
                alone = {each: init if isinstance(init, str) else init[each] for each in numbers}
            else:
                given = None if isinstance(start, str) else start
                together = Together(
                    Problems(values, k, given, spherical=options.spherical), found, dtype
                )
                starts, own = together.starts(start, random), _staged(labels[group])
                runs = together.run(starts, own, options.max_iter, options.tol)
                centers[group], inertia[group], n_iter[group], failed = runs
                _unstage(own, labels[group])
                alone = {group.start + each: starts[each] for each in failed.tolist()}
            for problem, start in alone.items():
                with fitting(self._matrix(problem), None, replace(options, starts=[start])) as fit:
                    run = fit.best_run(random, Task(None, {}))
                    _write(labels[problem : problem + 1], deliver(run.labels, Origin("numpy")))
                    too_few += count_clusters(run.labels, k) < k
                centers[problem], inertia[problem], n_iter[problem] = (
                    run.centers,
                    run.inertia,
                    run.n_iter,
                )
        if too_few:
            warn(
                f"{too_few} of {self.count} problems have fewer distinct clusters than n_clusters"
                f" ({k}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
            )
        return BatchedKMeans(*map(self._origin.deliver, (centers, labels, inertia, n_iter)))

    def assign(self, codebook: Codebook, *, return_distance: bool) -> Any:
        spherical, limit = codebook.spherical, codebook.max_memory or math.inf
        centers = self.check_centers(
            codebook.centers, codebook.name, np.float64, spherical=spherical
        )
        k = centers.shape[1]
        outputs = [
            self._output(np.int32),
            *[self._output(self.each.result_dtype)] * return_distance,
        ]
        if self._is_large(k) or self._bytes_each(k) > limit:
            for problem in range(self.count):
                own, matrix = replace(codebook, centers=centers[problem]), self._matrix(problem)
                found = (
                    own.labels_and_distances(matrix.values, matrix)
                    if return_distance
                    else [own.labels(matrix.values, matrix)]
                )
                for output, values in zip(outputs, found, strict=True):
                    _write(output[problem : problem + 1], to_host(values))
        elif self.n_rows:
            for group in self._groups(k, min(_GROUP_BYTES, limit)):
                self._assign_group(group, centers[group], outputs, spherical=spherical)
        results = tuple(map(self._origin.deliver, outputs))
        return results if return_distance else results[0]

    def _assign_group(
        self, group: slice, given: NDArray[Any], outputs: list[Any], *, spherical: bool
    ) -> None:
        values = to_device(self._values[group], self.each.dtype)
        magnitudes(values, "X")
        problems = Problems(values, given.shape[1], given, spherical=spherical)
        centers = Space(1.0, spherical, sparse=False).upload(given.reshape(-1, self.n_features))
        labels, *distances = parts = [_staged(output[group]) for output in outputs]
        problems.assign(centers, labels)
        if distances:
            problems.inertias(centers, labels, *distances)
        for part, output in zip(parts, outputs, strict=True):
            _unstage(part, output[group])

    def _is_large(self, n_clusters: int) -> bool:
        most = _MOST_SCREENED if self.n_features <= max(DEPTHS) else _MOST_UNSCREENED
        work = self.n_rows * n_clusters * self.n_features
        return bool(work > most or self._bytes_each(n_clusters) > _GROUP_BYTES)

    def _bytes_each(self, n_clusters: int) -> int:
        """Count a problem's rows, what is kept for each, and a few copies of its centers."""
        row_bytes = self.n_features * self.each.dtype.itemsize + 32
        return int(self.n_rows * row_bytes + (n_clusters + 1) * (self.n_features + 1) * 64)

    def _groups(self, n_clusters: int, budget: float) -> Iterator[slice]:
        size = max(int(budget // self._bytes_each(n_clusters)), 1)
        return (slice(first, min(first + size, self.count)) for first in range(0, self.count, size))

    def _matrix(self, problem: int) -> Matrix:
        return check_matrix(self._values[problem], "X")

    def _output(self, dtype: Any) -> Any:
        allocate: Any = current_device().empty if is_cupy(self._values) else np.empty
        return allocate((self.count, self.n_rows), dtype)


def _staged(output: Any) -> Array:
    """Return where on the device to write part of a result, flattened."""
    if isinstance(output, Array):
        return output.reshape(output.size)
    return current_device().empty(output.size, output.dtype)


def _unstage(staged: Array, output: Any) -> None:
    if not isinstance(output, Array):
        _write(output, current_device().download(staged))


def _write(output: Any, values: NDArray[Any]) -> None:
    if isinstance(output, Array):
        current_device().write(output, values.reshape(output.shape))
    else:
        output[...] = values.reshape(output.shape)
