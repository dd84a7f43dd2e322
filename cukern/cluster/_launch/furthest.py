"""Finds the rows that are furthest from their centers, for empty clusters to take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._linalg import DenseRows
from ..._runtime import Array, Kernel, ceil_div, current_device
from .distances import label_distances
from .rows import Centers, Rows, gather

_ROW_MAXIMA = Kernel("kmeans/update/relocate.cu", "row_maxima")

CHUNK_ROWS = 512


def furthest_rows(
    rows: Rows, centers: Centers, labels: Array, count: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return rows in rising order, among them the `count` furthest, and their squared distances.

    Of rows that are equally far, the first counts as further. The host sees only the chunks of rows
    that have the greatest maxima.
    """
    device, chunks = current_device(), ceil_div(rows.n_rows, CHUNK_ROWS)
    distances = DenseRows(device.zeros((chunks, CHUNK_ROWS), np.float64))
    label_distances(rows, centers, labels, out=distances.values)
    picked, values = np.arange(chunks), distances.values
    if count < chunks:
        maxima = device.empty(chunks, np.float64)
        _ROW_MAXIMA(device.limits.blocks(chunks, 8), 256, distances, maxima)
        picked = np.sort(greatest_first(device.download(maxima), count))
        values = gather(distances, device.upload(picked, np.int32))
    numbers = (picked[:, None] * CHUNK_ROWS + np.arange(CHUNK_ROWS)).ravel()
    exists = numbers < rows.n_rows
    return numbers[exists], device.download(values).ravel()[exists]


def greatest_first(values: NDArray[Any], count: int) -> NDArray[np.intp]:
    """Return the places of the `count` greatest values. Equal ones keep their order."""
    count = min(count, len(values))
    places = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return places[np.argsort(-values[places], kind="stable")[:count]]
