"""3-D convolution and pooling over the occupied voxels of a grid, and voxels from point clouds."""

from ._conv.api import conv3d, inverse_conv3d, pack_conv3d_weight, submanifold_conv3d
from ._maps.api import NeighborMap, neighbor_map, strided_neighbor_map, transposed_neighbor_map
from ._maps.cache import CacheInfo, cache_info, clear_cache
from ._pool import avg_pool3d, max_pool3d
from ._voxelize import Voxelized, voxelize

__all__ = [
    "NeighborMap",
    "avg_pool3d",
    "cache_info",
    "clear_cache",
    "conv3d",
    "inverse_conv3d",
    "max_pool3d",
    "neighbor_map",
    "pack_conv3d_weight",
    "strided_neighbor_map",
    "submanifold_conv3d",
    "transposed_neighbor_map",
    "voxelize",
]

# Pickles name a class by its module, and only the public one is there to stay.
for _stored in CacheInfo, Voxelized:
    _stored.__module__ = __name__
