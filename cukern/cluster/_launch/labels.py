"""Compares, counts and sorts labelings on the device."""

import numpy as np
from numpy.typing import NDArray

from ..._linalg import sort_order
from ..._runtime import INT32, Array, Call, Kernel, current_device
from ..._runtime.signature import c_name
from ..._shards import Sharded, results

_MATCH_LABELS = Kernel("kmeans/match_labels.cu", "match_labels")
_COUNT_LABELS = Kernel("kmeans/count_labels.cu", "count_labels", ("int", "int64_t"))


def count_labels(labels: Array, n_clusters: int) -> tuple[NDArray[np.int32], Array]:
    """Return each cluster's number of rows, and a copy of int32 or int64 labels as int32."""
    device, n_rows = current_device(), len(labels)
    keys, counts = device.empty(n_rows, INT32), device.zeros(n_clusters + 1, INT32)
    blocks = device.limits.blocks(n_rows, 256)
    _COUNT_LABELS[c_name(labels.dtype)](blocks, 256, labels, n_rows, n_clusters, keys, counts)
    sizes = device.download(counts)
    if strays := sizes[-1]:
        raise ValueError(
            f"labels must be from 0 to {n_clusters - 1}, but {strays:,} of them are not."
        )
    return sizes[:-1], keys


def sorted_rows(call: Call, keys: Array, n_clusters: int) -> Array:
    """Return the rows in a stable order of their labels, which this overwrites."""
    order = current_device().empty(len(keys), INT32)
    if len(keys):
        current_device().copy(sort_order(call, keys, (n_clusters - 1).bit_length()), order)
    return order


def count_clusters(labels: Array | Sharded, n_clusters: int) -> int:
    images = np.array(results(_match, labels, labels, n_clusters))
    return int(np.count_nonzero(images.max(axis=0)[:-1] >= 0))


def same_clustering(first: Array | Sharded, second: Array | Sharded, n_clusters: int) -> bool:
    """Whether rows that share a label in `first` also share one in `second`."""
    images = np.array(results(_match, first, second, n_clusters))
    return bool(images[:, -1].max() < 0 and ((images < 0) | (images == images.max(axis=0))).all())


def _match(first: Array, second: Array, n_clusters: int) -> NDArray[np.int32]:
    device = current_device()
    images = device.minus_ones(n_clusters + 1)
    blocks = device.limits.blocks(len(first), 1024)
    _MATCH_LABELS(blocks, 256, first, second, len(first), images, n_clusters)
    return device.download(images)
