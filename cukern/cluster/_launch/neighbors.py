"""Exact labels for rows of few features, by a walk on the centers' neighbor graph."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from ..._runtime import Array, Kernel, current_device
from .rows import SCREENED_TYPES, Centers, Rows

#: Points are padded to one of these numbers of features.
_WIDTHS = (2, 4, 8)

_LINK_CENTERS = Kernel("kmeans/neighbors/link_centers.cu", "link_centers", product(_WIDTHS))
_WALK_GRAPH = Kernel(
    "kmeans/neighbors/walk_graph.cu", "walk_graph", product(SCREENED_TYPES, _WIDTHS), hot=True
)

_THREADS = 128
_NEIGHBORS = 32
MOST_FEATURES = _WIDTHS[-1]
#: With more features than this, most centers are neighbors unless the rows are crowded. The screen
#: tells that by leaving over this share of them undecided.
_ALWAYS_FEATURES, _CROWDED_SHARE = 4, 1 / 16
#: The graph takes a float64 distance for each pair of centers, which so many rows each pay for.
_LEAST_ROWS_PER_CENTER = 16


@dataclass(frozen=True)
class _NeighborGraph:
    """The struct of raw_kernels/kmeans/neighbors/graph.cuh."""

    points: Array
    edges: Array
    scale: float
    n_centers: int


def suits_walking(rows: Rows, n_centers: int, undecided_rows: int) -> bool:
    """`undecided_rows` are those of the latest screen, if there has been one."""
    is_crowded = (
        rows.n_features <= _ALWAYS_FEATURES or undecided_rows > _CROWDED_SHARE * rows.n_rows
    )
    has_rows = rows.n_rows >= _LEAST_ROWS_PER_CENTER * n_centers
    return rows.n_features <= MOST_FEATURES and is_crowded and has_rows


def walk_graph(rows: Rows, centers: Centers, labels: Array, *, has_labels: bool) -> None:
    """With `has_labels`, each row starts from the label that it has."""
    device, count = current_device(), len(centers)
    width = next(width for width in _WIDTHS if width >= rows.n_features)
    graph = _NeighborGraph(
        device.empty((count, width), np.float64),
        device.empty((count, _NEIGHBORS), np.uint64),
        centers.scale,
        count,
    )
    _LINK_CENTERS[width,](
        device.limits.blocks(count, _THREADS // 32), _THREADS, centers.rows, graph
    )
    blocks = device.limits.blocks(rows.n_rows, _THREADS, per_multiprocessor=128)
    stride = max(math.isqrt(count) // 2, 1)
    _WALK_GRAPH[rows.c_type, width](blocks, _THREADS, rows, graph, has_labels, stride, labels)
