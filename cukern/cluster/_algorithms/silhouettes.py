"""The silhouette of every row, in linear memory."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._linalg import CsrRows, DenseRows, Weights, magnitudes
from ..._runtime import FLOAT32, FLOAT64, INT32, Array, current_device
from .._launch.distances import label_distances, write_all_distances, write_distances
from .._launch.packing import Frame
from .._launch.rows import Centers, gather
from .._launch.silhouettes import Tally
from .._launch.sums import Sums
from .statistics import precision_for, space_for

#: Distances are stored for so many columns at a time, or fewer if those would have too many values.
COLUMNS, _MOST_COLUMN_VALUES = 256, 2**24
#: A cluster gets a product of its own from so many rows on, which repays packing all rows again.
LEAST_SUMMED_ROWS = 128
#: Its rows must be this far from its mean in the panels, on average, or float16 would underflow.
_LEAST_SUMMED_SPREAD = 64
_LEAST_UNIT = 2.0**-120


def silhouettes(rows: DenseRows | CsrRows, labels: NDArray[Any]) -> Array:
    """Rows are float32 or float64, with factors for the cosine. No cluster's number is skipped."""
    clusters = _Clusters(rows, labels)
    if rows.factors is None:
        clusters.add_by_columns(np.flatnonzero(~clusters.add_by_products()))
    else:
        clusters.add_cosines(rows.factors)
    return clusters.tally.scores(rows.values.dtype)


class _Clusters:
    def __init__(self, rows: DenseRows | CsrRows, labels: NDArray[Any]) -> None:
        self._rows, self._labels, self._sizes = rows, labels, np.bincount(labels)
        self._found, self._dtype = magnitudes(rows.values, "X"), rows.values.dtype
        self._spherical, greatest = rows.factors is not None, self._found.greatest
        longest_sum = (
            4 * math.sqrt(rows.n_features) * (rows.n_rows if self._dtype == FLOAT64 else 1)
        )
        if greatest > float(np.finfo(self._dtype).max) / longest_sum and not self._spherical:
            raise ValueError(
                f"X has values up to {greatest:g}, whose distances could overflow. Rescale X."
            )
        space = space_for(greatest, spherical=self._spherical, sparse=isinstance(rows, CsrRows))
        #: It measures points as they are given: means of unit rows are shorter than 1.
        self._space = replace(space, spherical=False)
        self._order = np.argsort(labels, kind="stable")
        self.tally = Tally.of(labels, self._sizes)

    def add_by_products(self) -> NDArray[np.bool_]:
        """Add the clusters that the float16 tensor cores serve well, and say which those are."""
        rows, device, is_added = self._rows, current_device(), self._sizes >= LEAST_SUMMED_ROWS
        if not (isinstance(rows, DenseRows) and self._dtype == FLOAT32 and is_added.any()):
            return np.zeros_like(is_added)
        means, scale = self._means(), self._space.scale
        # No two points are further apart than twice the furthest row is from the first mean.
        radius = 2 * math.sqrt(label_distances(rows, means).greatest)
        frame = Frame.around(means.rows.values, scale, radius)
        is_added &= self._mean_distances(means) >= _LEAST_SUMMED_SPREAD * frame.unit
        is_added &= _LEAST_UNIT < frame.unit < 1 / _LEAST_UNIT
        order, ends = device.upload(self._order, INT32), np.cumsum(self._sizes)
        for number in np.flatnonzero(is_added).tolist():
            around = replace(frame, origin=means.rows.values[number : number + 1])
            members = order[int(ends[number] - self._sizes[number]) : int(ends[number])]
            self.tally.add_cluster(rows, around, number, members)
        return is_added

    def add_by_columns(self, numbers: NDArray[Any]) -> None:
        """Add these clusters from blocks of distances that are computed in float64."""
        device, starts = current_device(), np.append(0, np.cumsum(self._sizes[numbers]))
        listed = self._order[np.isin(self._labels[self._order], numbers)]
        members, clusters, bounds = (device.upload(x, INT32) for x in (listed, numbers, starts))
        carried = device.empty(len(self._labels), FLOAT64)
        for span, distances in self._blocks(len(listed)):
            self._measure(gather(self._rows, members[span]), distances)
            begin = int(np.searchsorted(starts, span.start, "right")) - 1
            end = int(np.searchsorted(starts, span.stop))
            touched = clusters[begin:end], bounds[begin : end + 1]
            self.tally.add_columns(distances, span.start, *touched, carried)

    def add_cosines(self, factors: Array) -> None:
        """The distances to the clusters' means are enough."""
        device, means = current_device(), self._means()
        # This is (1 - |mean|^2) / 2 without its cancellation. A zero row's distance counts as 1.
        zero_shares = np.bincount(self._labels, device.download(factors) == 0) / self._sizes
        spreads = device.upload(self._mean_distances(means) / (1 + zero_shares))
        for span, distances in self._blocks(len(means)):
            self._measure(means.rows.values[span], distances)
            self.tally.add_cosines(distances, span.start, spreads, factors)

    def _blocks(self, count: int) -> Iterator[tuple[slice, Array]]:
        """Yield spans of so many columns, each with room for all rows' distances to it."""
        n_rows, n_features = self._rows.n_rows, self._rows.n_features
        width = max(min(COLUMNS, _MOST_COLUMN_VALUES // n_features), 1)
        room = current_device().empty(n_rows * min(width, count), self._dtype)
        for first in range(0, count, width):
            size = min(width, count - first)
            yield slice(first, first + size), room[: n_rows * size].reshape(n_rows, size)

    def _measure(self, points: Array, distances: Array) -> None:
        write_all_distances(self._rows, self._space.centers(points), points[:1], distances)

    def _means(self) -> Centers:
        rows = self._rows
        device = current_device()
        shape = (len(self._sizes), self._rows.n_features)
        precision = precision_for(rows.n_rows, self._found, self._dtype, spherical=self._spherical)
        sums = Sums(*shape, self._space, precision)
        sums.move_rows(rows, Weights(), self.tally.labels, device.minus_ones(rows.n_rows))
        return self._space.centers(sums.means(device.zeros(shape, FLOAT64), FLOAT64))

    def _mean_distances(self, means: Centers) -> NDArray[Any]:
        """Return how far each cluster's rows are from its mean."""
        distances = current_device().empty(self._rows.n_rows, self._dtype)
        write_distances(self._rows, means, distances, self.tally.labels)
        return np.bincount(self._labels, current_device().download(distances)) / self._sizes
