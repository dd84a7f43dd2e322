"""K-means clustering with exact labels."""

from ._batched import BatchedKMeans
from ._estimator import GpuKMeans
from ._functions import assign_clusters, k_means, k_means_batched, kmeans_plusplus
from ._minibatch_estimator import GpuMiniBatchKMeans

__all__ = [
    "GpuKMeans",
    "GpuMiniBatchKMeans",
    "assign_clusters",
    "k_means",
    "k_means_batched",
    "kmeans_plusplus",
]

# Pickles name a class by its module, and only the public one is there to stay.
for _stored in BatchedKMeans, GpuKMeans, GpuMiniBatchKMeans:
    _stored.__module__ = __name__
