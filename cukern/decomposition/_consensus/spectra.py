"""Compares, clusters and merges the components of many restarts, all in float64."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._estimator import Task
from ..._linalg import DenseRows, with_unit_length
from ..._runtime import Array, Kernel, Origin, ceil_div, compile_together, current_device
from ..._runtime.interop import lend
from ..._shards import check_matrix, deliver
from ...cluster._algorithms.runs import Options
from ...cluster._algorithms.setup import fitting
from ...cluster._algorithms.silhouettes import COLUMNS, silhouettes
from ...cluster._launch.distances import write_distances
from ...cluster._launch.rows import Centers, gather

_NEAREST_SUMS = Kernel("nmf/nearest_sums.cu", "nearest_sums")
_MEDIANS = Kernel("nmf/medians.cu", "medians")
#: What a consensus launches. k-means names the rest of its own.
CONSENSUS_KERNELS = (
    *("nearest_sums<>", "medians<>", "tally_distances<double>", "score_silhouettes<double>"),
    *("measure_centers<double>", "tile_distances<double, double, false>"),
    *("pair_distances<DenseRows<double>, double>", "gather<DenseRows<double>>"),
    *("inverse_lengths<DenseRows<float>>", "gather<DenseRows<float>>"),
)

#: Distances are found this many at a time, in whole tiles of rows.
_BLOCK_VALUES, _TILE_ROWS = 2**22, 64
#: Of the spectra in float64: as they came, at unit length, filtered, and as k-means packs them.
_COPIES = 4
#: With cNMF's seed, the clusters depend on the spectra alone.
_KMEANS_RUNS, _KMEANS_SEED = 10, 1


class Agreement(NamedTuple):
    #: The mean silhouette, or NaN if there are not several clusters.
    stability: float
    #: Each spectrum's mean distance to its nearest, or infinity if it is zero.
    densities: NDArray[np.float64]


def spectra_bytes(n_restarts: int, rank: int, n_features: int) -> int:
    """Return at most how much device memory `Spectra` takes."""
    count = n_restarts * rank
    vectors = _COPIES * (count + 8 * rank + 256) * (n_features + 64)
    return 8 * (vectors + (max(_block_rows(count), min(COLUMNS, count)) + 8) * count)


class Spectra:
    """Those of (restarts, rank, features) spectra that are not zero, scaled to unit length."""

    def __init__(self, spectra: NDArray[Any]) -> None:
        device, (_, self._rank, n_features) = current_device(), spectra.shape
        compile_together(*CONSENSUS_KERNELS)
        #: Which of all they are.
        self.present = np.asarray(spectra.any(axis=2))
        rows = with_unit_length(DenseRows(device.upload(spectra.reshape(-1, n_features))))
        self._units = _pick(rows, self.present.ravel())
        self._labels = _cluster(self._units, self._rank)

    def agreement(self, neighbors: int) -> Agreement:
        device, count = current_device(), len(self._units)
        densities = np.full(self.present.shape, np.inf)
        neighbors = min(neighbors, count - 1)
        stability, nearest = self._stability(), device.empty(count, np.float64)
        everyone = Centers(DenseRows(self._units), 1.0, None)
        room = device.empty((_block_rows(count), count), np.float64)
        for first in range(0, count, max(len(room), 1)):
            span = slice(first, first + len(room))
            distances = room[: count - first]
            write_distances(DenseRows(self._units[span]), everyone, distances)
            # A spectrum is one of its own nearest, at a distance of zero.
            sizes = len(distances), count, neighbors + 1
            _NEAREST_SUMS(ceil_div(len(distances), 4), 128, distances, nearest[span], *sizes)
        densities[self.present] = device.download(nearest) / max(neighbors, 1)
        return Agreement(stability, densities)

    def programs(self, kept: NDArray[np.bool_]) -> NDArray[np.float64] | None:
        """Cluster the kept spectra, and return the medians, each scaled to a sum of 1.

        Return None if they make fewer than `rank` programs.
        """
        return self._medians(*self._clustered(kept))

    def kept_distances(
        self, kept: NDArray[np.bool_], programs: NDArray[Any]
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return those among the kept spectra, and which of their `programs` each went into."""
        device, (units, labels) = current_device(), self._clustered(kept)
        distances = device.empty((len(units), len(units)), np.float64)
        write_distances(DenseRows(units), Centers(DenseRows(units), 1.0, None), distances)
        medians = self._medians(units, labels)
        assert medians is not None
        numbers = [np.abs(programs - median).sum(axis=1).argmin() for median in medians]
        return device.download(distances), np.array(numbers)[labels]

    def _stability(self) -> float:
        clusters, labels = np.unique(self._labels, return_inverse=True)
        if not 1 < len(clusters) < len(labels):
            return np.nan
        return float(current_device().download(silhouettes(DenseRows(self._units), labels)).mean())

    def _clustered(self, kept: NDArray[np.bool_]) -> tuple[Array, NDArray[Any]]:
        if kept[self.present].all():
            return self._units, self._labels
        units = _pick(DenseRows(self._units), kept[self.present])
        return units, _cluster(units, self._rank)

    def _medians(self, units: Array, labels: NDArray[Any]) -> NDArray[np.float64] | None:
        device = current_device()
        sizes = np.bincount(labels, minlength=self._rank)
        if not sizes.all():
            return None
        members = device.upload(np.argsort(labels, kind="stable"), np.int32)
        starts = device.upload(np.append(0, np.cumsum(sizes)), np.int32)
        medians = device.empty((self._rank, units.shape[1]), np.float64)
        _MEDIANS(ceil_div(medians.size, 128), 128, units, members, starts, medians, *medians.shape)
        programs = device.download(medians)
        totals = programs.sum(axis=1, keepdims=True)
        return programs / totals if totals.all() else None


def _block_rows(count: int) -> int:
    return min(count, max(_BLOCK_VALUES // max(count, 1) // _TILE_ROWS, 1) * _TILE_ROWS)


def _pick(rows: DenseRows, picked: NDArray[np.bool_]) -> Array:
    return gather(rows, current_device().upload(np.flatnonzero(picked), np.int32))


def _cluster(units: Array, rank: int) -> NDArray[Any]:
    """Return the labels of k-means, with scikit-learn's defaults."""
    if len(units) < rank:
        return np.arange(len(units))
    options = Options(rank, ["k-means++"] * _KMEANS_RUNS)
    with fitting(check_matrix(lend(units), "spectra"), None, options) as fit:
        best = fit.best_run(np.random.RandomState(_KMEANS_SEED), Task())
        return np.asarray(deliver(best.labels, Origin("numpy")))
