"""The launchers of k-means: each sizes the grid of a kernel in raw_kernels/kmeans."""
