"""Lloyd's algorithm on many problems at once. Each stops when a fit of its own would."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from ..._linalg import Magnitudes, Weights
from ..._runtime import Array, DType, current_device
from .._algorithms.lloyd import StoppingRule
from .._algorithms.seeding import random_rows
from .._algorithms.statistics import precision_for, space_for
from .._launch.rows import Centers, Space, unit_vectors
from .._launch.sums import Sums
from .launch import Problems


class Runs(NamedTuple):
    centers: NDArray[Any]
    inertia: NDArray[Any]
    n_iter: NDArray[Any]
    #: The problems that met an empty cluster. Their results are void: only a single fit fills one.
    failed: NDArray[Any]


class BatchedLloyd:
    def __init__(self, problems: Problems, found: Magnitudes, dtype: DType) -> None:
        self._problems, self._dtype = problems, dtype
        spherical = problems.rows.factors is not None
        self.space: Space = space_for(found.greatest, spherical=spherical, sparse=False)
        stored = problems.rows.values.dtype
        self._precision = precision_for(problems.n_rows, found, stored, spherical=spherical)

    def starts(self, init: str | NDArray[Any], random: RandomState) -> NDArray[Any]:
        """Return (problems, clusters, features), drawn as one fit after another would."""
        problems = self._problems
        if isinstance(init, str):
            is_random = init == "random"
            init = problems.gather(
                self._random_rows(random) if is_random else problems.plusplus_rows(random)
            )
        flat = init.reshape(-1, problems.n_features)
        flat = unit_vectors(flat) if self.space.spherical else flat
        return flat.astype(self._dtype).reshape(problems.count, problems.n_clusters, -1)

    def run(self, starts: NDArray[Any], labels: Array, max_iter: int, tol: float) -> Runs:
        problems = self._problems
        centers = self.space.upload(starts.reshape(-1, problems.n_features))
        stop = StoppingRule(max_iter, max_shift=tol * problems.variances())
        n_iter, failed = np.zeros(problems.count, np.int64), np.zeros(problems.count, bool)
        active = np.ones(problems.count, bool)
        iterations = self.iterate(centers, labels, active)
        for _ in range(stop.max_iter):
            centers, (shifts, empty) = next(iterations)
            n_iter += active
            failed |= active & (empty > 0)
            # Labels that have not changed give the same centers again, so they need no test.
            active &= ~(stop.centers_converged(shifts) | failed)
            if not active.any():
                break
        problems.assign(centers, labels)
        values = centers.download(self._dtype).reshape(starts.shape)
        return Runs(values, problems.inertias(centers, labels), n_iter, np.flatnonzero(failed))

    def iterate(
        self, centers: Centers, labels: Array, active: NDArray[np.bool_]
    ) -> Iterator[tuple[Centers, NDArray[Any]]]:
        """Yield the centers and their changes, without end.

        The caller may clear problems in `active`. They keep their labels, and so their centers.
        """
        device, problems = current_device(), self._problems
        sums = Sums(len(centers), problems.n_features, self.space, self._precision)
        counted = device.minus_ones(len(labels))
        while True:
            picked = None if active.all() else device.upload(np.flatnonzero(active), np.int32)
            problems.assign(centers, labels, picked, joint=True)
            sums.move_rows(problems.rows, Weights(), labels, counted)
            before, centers = centers, sums.move_centers(centers, self._dtype)
            yield centers, problems.changes(before, centers, sums.weights)

    def _random_rows(self, random: RandomState) -> Array:
        device, problems, factors = current_device(), self._problems, self._problems.rows.factors
        shape = problems.count, problems.n_rows
        usable = np.broadcast_to(True, shape) if factors is None else device.download(factors) != 0
        drawn = [
            random_rows(
                each.astype(float), problems.n_clusters, random, spherical=self.space.spherical
            )
            for each in usable.reshape(shape)
        ]
        return device.upload((drawn + problems.n_rows * np.c_[: problems.count]).ravel(), np.int32)
