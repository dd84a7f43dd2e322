"""Chooses resident, streamed or Dask storage for X, then measures it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from ..._runtime.interop import is_dask
from ..._shards import Blocks, Matrix, check_weights, placed, shard_weights
from ..._shards.budget import ROW_ALIGNMENT, block_rows, has_room
from .blockwise import shard_of
from .memory import FitFootprint
from .runs import Fit, Options
from .shard import Shard
from .side_by_side import is_small
from .statistics import compute_stats, for_float16_storage


@contextmanager
def fitting(
    matrix: Matrix, sample_weight: Any, options: Options, *, batch_rows: int = 0
) -> Iterator[Fit]:
    """With `batch_rows`, leave room for a mini-batch of so many."""
    given = [start for start in options.starts if not isinstance(start, str)]
    is_parallel = any(isinstance(start, str) and start == "k-means||" for start in options.starts)
    footprint = FitFootprint.of(
        matrix, options.n_clusters, parallel=is_parallel, batch_rows=batch_rows
    )
    while True:
        with ExitStack() as stack:
            packing = _packing_blocks(matrix, footprint, options)
            shards = packing or stack.enter_context(
                placed(matrix, footprint, options.max_memory, unit_length=options.spherical)
            )
            weights = shard_weights(sample_weight, shards)
            sizes = matrix.n_rows, matrix.n_features, options.n_clusters, len(options.starts)
            found = compute_stats(shards, given, options.n_clusters, is_small(*sizes))
            found = replace(found, weight_exponent_range=weights.exponent_range)
            if options.packed_only:
                found = for_float16_storage(found, shards)
            if found.weighted_precision.limbs <= footprint.limbs:
                yield Fit(
                    Shard.packed(packing, check_weights(sample_weight, matrix.n_rows), found.frame)
                    if packing
                    else shard_of(shards, weights, found.frame, packed_only=options.packed_only),
                    *(shards, weights, found, options),
                )
                return
        # Data of such a wide range needs longer sums than there was room for.
        footprint = replace(footprint, limbs=found.weighted_precision.limbs)
        del packing, shards, weights


def _packing_blocks(matrix: Matrix, footprint: FitFootprint, options: Options) -> Blocks | None:
    """Return blocks from which to make a float16 copy that stays, if that is wanted and fits."""
    if not options.packed_only or is_dask(matrix.values):
        return None
    staying = footprint(matrix.n_rows, 0)
    if not has_room(staying, options.max_memory):
        return None
    spare = options.max_memory and options.max_memory - staying
    size = block_rows(matrix, footprint, spare, unit=ROW_ALIGNMENT)
    return Blocks(matrix, size, unit_length=options.spherical) if size else None
