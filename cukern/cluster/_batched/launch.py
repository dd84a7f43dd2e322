"""Launchers for many k-means problems of one shape. kmeans/batched/problems.cuh has the layout."""

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._linalg import DenseRows, Weights, with_unit_length
from ..._runtime import FLOAT_DTYPES, Array, Kernel, ceil_div, current_device, round_up
from ..._runtime.signature import c_name
from .._algorithms.seeding import default_trials
from .._algorithms.statistics import SCALED_EXPONENT
from .._launch.rows import Centers, gather
from .._launch.whole_runs import ProblemShape, seed_problems

#: The screen is compiled for rows of up to these many Vec8s of features.
VEC8S = (1, 2, 4, 8)
#: A problem with no more distances than this takes less time without it.
_MOST_UNSCREENED = 128
#: The screen takes this many rows, and this many centers, at a time.
_TILE = 64
#: The most shared memory for a block's centers. More centers take several passes.
_CENTER_BYTES = 36 << 10
_BLOCK_ATOMS, _RANKING_BYTES = 16, 12
_ELEMENTS = tuple(map(c_name, FLOAT_DTYPES))

_MAGNITUDES = Kernel("kmeans/batched/problem_stats.cu", "problem_magnitudes", _ELEMENTS)
_VARIANCES = Kernel("kmeans/batched/problem_stats.cu", "problem_variances", _ELEMENTS)
_ASSIGN = Kernel(
    "kmeans/batched/assign_problems.cu",
    "assign_problems",
    product(_ELEMENTS, (0, *VEC8S)),
    hot=True,
)
_SHIFTS = Kernel("kmeans/batched/measure_problems.cu", "problem_shifts")
_DISTANCES = Kernel(
    "kmeans/batched/measure_problems.cu",
    "problem_distances",
    [(element, "double" if element == "double" else "float") for element in _ELEMENTS],
)


class Problems:
    """`values` is (problems, rows, features), and finite. Any `centers` count in the scales."""

    def __init__(
        self, values: Array, n_clusters: int, centers: NDArray[Any] | None, *, spherical: bool
    ) -> None:
        device = current_device()
        self.count, self.n_rows, self.n_features = values.shape
        self.n_clusters, self._element = n_clusters, c_name(values.dtype)
        #: For a block that owns a problem.
        self._threads = min(ceil_div(self.n_rows, 4 * 32) * 32, 1024)
        self.rows = DenseRows(values.reshape(self.count * self.n_rows, self.n_features))
        self.exponents = np.zeros(self.count, int)
        if spherical:
            self.rows = with_unit_length(self.rows)
        else:
            found = device.empty(self.count, np.float64)
            _MAGNITUDES[self._element](
                self.count, self._threads, values, values.size // self.count, found
            )
            greatest = device.download(found)
            if centers is not None:
                greatest = np.maximum(greatest, np.abs(centers).max(axis=(1, 2)))
            self.exponents = np.minimum(SCALED_EXPONENT - np.frexp(greatest)[1], 1000)
        self.scales = device.upload(np.ldexp(1.0, self.exponents))

    def variances(self) -> NDArray[Any]:
        """Return the mean of each problem's features' variances, in its scaled units."""
        variances = current_device().empty(self.count, np.float64)
        _VARIANCES[self._element](self.count, 256, self.rows, self, variances)
        return current_device().download(variances)

    def plusplus_rows(self, random: np.random.RandomState) -> Array:
        n_trials = default_trials(self.n_clusters)
        draws = random.uniform(size=(self.count, 1 + (self.n_clusters - 1) * n_trials))
        shape = ProblemShape(self.scales, self.n_rows, self.n_clusters)
        return seed_problems(self.rows, Weights(), shape, n_trials, draws)

    def gather(self, picked: Array) -> NDArray[Any]:
        return current_device().download(gather(self.rows, picked))

    def assign(
        self, centers: Centers, labels: Array, active: Array | None = None, *, joint: bool = False
    ) -> None:
        vec8s = next((each for each in VEC8S if 8 * each >= self.n_features), 0)
        vec8s = vec8s if self.n_rows * self.n_clusters > _MOST_UNSCREENED else 0
        count = self.count if active is None else len(active)
        tile_bytes = _TILE * 16 * (2 * vec8s + 1)
        tiles = min(ceil_div(self.n_clusters, _TILE), _CENTER_BYTES // tile_bytes)
        # Long blocks share their centers among more rows, but there must be enough of them.
        atoms = ceil_div(self.n_rows, _TILE)
        fair = ceil_div(count * atoms, 8 * current_device().limits.multiprocessors)
        block_rows = _TILE * min(max(fair, 2), _BLOCK_ATOMS if vec8s else 2, atoms)
        _ASSIGN[self._element, vec8s](
            count * ceil_div(self.n_rows, block_rows),
            128 if vec8s else min(round_up(self.n_rows, 32), 128),
            *(self.rows, centers.rows, self, active, joint, block_rows, tiles * _TILE, labels),
            shared=tiles * tile_bytes + _RANKING_BYTES * block_rows if vec8s else 0,
        )

    def changes(self, old: Centers, new: Centers, cluster_weights: Array) -> NDArray[Any]:
        """Return each problem's shift, in its scaled units, and its number of empty clusters."""
        report = current_device().empty((self.count, 2), np.float64)
        arrays = (old.rows.values, new.rows.values, cluster_weights)
        sizes = (self.count, self.n_features)
        _SHIFTS(ceil_div(self.count, 4), 128, *arrays, self, *sizes, report)
        return current_device().download(report).T

    def inertias(
        self, centers: Centers, labels: Array, distances: Array | None = None
    ) -> NDArray[Any]:
        """Also write each row's distance, if there is an array for that."""
        parts = min(ceil_div(self.n_rows, 256), 256)
        sums = current_device().empty((self.count, parts), np.float64)
        variant = self._element, "double" if self._element == "double" else "float"
        _DISTANCES[variant](
            sums.size, 128, self.rows, centers.rows, self, labels, parts, distances, sums
        )
        # Between unit vectors the squared distance is 2 (1 - cosine).
        exponents = -2 * self.exponents - (self.rows.factors is not None)
        with np.errstate(over="ignore", under="ignore"):
            return np.asarray(np.ldexp(current_device().download(sums).sum(axis=1), exponents))
