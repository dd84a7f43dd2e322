"""Where a user's rows live: on the device, on the host, or with Dask's workers."""

from .blocks import Blocks
from .budget import Footprint
from .lazy import describe, map_rows
from .matrix import Matrix, check_matrix, finite_on_host
from .placement import for_one_pass, resident
from .remote import DaskMatrix, holding, placed
from .sharded import Changed, PerBlock, Sharded, Shards, deliver, each, results, total
from .weightless import WeightedRows, weighted_rows
from .weights import ShardedWeights, check_weights, shard_weights

__all__ = [
    "Blocks",
    "Changed",
    "DaskMatrix",
    "Footprint",
    "Matrix",
    "PerBlock",
    "Sharded",
    "ShardedWeights",
    "Shards",
    "WeightedRows",
    "check_matrix",
    "check_weights",
    "deliver",
    "describe",
    "each",
    "finite_on_host",
    "for_one_pass",
    "holding",
    "map_rows",
    "placed",
    "resident",
    "results",
    "shard_weights",
    "total",
    "weighted_rows",
]
