"""K-means clustering with exact labels."""

from ._batched.dispatch import BatchedKMeans
from ._functions import assign_clusters, k_means, k_means_batched, kmeans_plusplus, pack_centers
from ._kmeans import GpuKMeans
from ._minibatch_kmeans import GpuMiniBatchKMeans

__all__ = [
    "GpuKMeans",
    "GpuMiniBatchKMeans",
    "assign_clusters",
    "k_means",
    "k_means_batched",
    "kmeans_plusplus",
    "pack_centers",
]

# Pickles name a class by its module, and only the public one is there to stay.
for _stored in BatchedKMeans, GpuKMeans, GpuMiniBatchKMeans:
    _stored.__module__ = __name__
