"""K-means clustering with exact labels, and what people do around it."""

from ._batched.dispatch import BatchedKMeans
from ._functions import k_means, k_means_batched, kmeans_plusplus
from ._groups import cluster_means, group_by_label
from ._kmeans import GpuKMeans
from ._minibatch_kmeans import GpuMiniBatchKMeans
from ._search import assign_clusters, nearest_centers, pack_centers
from ._survey import ClusterSurvey, survey_clusters

__all__ = [
    "GpuKMeans",
    "GpuMiniBatchKMeans",
    "assign_clusters",
    "cluster_means",
    "group_by_label",
    "k_means",
    "k_means_batched",
    "kmeans_plusplus",
    "nearest_centers",
    "pack_centers",
    "survey_clusters",
]

# Pickles name a class by its module, and only the public one is there to stay.
for _stored in BatchedKMeans, ClusterSurvey, GpuKMeans, GpuMiniBatchKMeans:
    _stored.__module__ = __name__
