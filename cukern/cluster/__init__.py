"""K-means clustering with exact labels."""

from ._estimator import GpuKMeans
from ._functions import assign_clusters, k_means, kmeans_plusplus

__all__ = ["GpuKMeans", "assign_clusters", "k_means", "kmeans_plusplus"]

# Pickles name a class by its module, and only the public one is there to stay.
GpuKMeans.__module__ = __name__
