"""Compares labelings on the device."""

import numpy as np
from numpy.typing import NDArray

from ..._runtime import Array, Kernel, current_device
from ..._shards import Sharded, results

_MATCH_LABELS = Kernel("kmeans/match_labels.cu", "match_labels")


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
