"""Neighbor maps, and the sorting of points into voxels."""
