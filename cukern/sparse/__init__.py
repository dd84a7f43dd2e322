"""3-D convolution over the occupied voxels of a grid, and voxels from point clouds."""

from ._cache import cache_info, clear_cache
from ._conv import pack_conv3d_weight, submanifold_conv3d
from ._map import NeighborMap, neighbor_map
from ._voxelize import voxelize

__all__ = [
    "NeighborMap",
    "cache_info",
    "clear_cache",
    "neighbor_map",
    "pack_conv3d_weight",
    "submanifold_conv3d",
    "voxelize",
]
