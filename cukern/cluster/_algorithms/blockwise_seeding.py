"""Seeding for streamed and Dask rows. The host draws a block, and that block draws a row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._linalg import Weights
from ..._runtime import Array, current_device
from ..._shards import Changed, PerBlock, Sharded, ShardedWeights, Shards
from .._launch.pool import Pool
from .._launch.potentials import ChunkedPotentials, Potentials
from .._launch.rows import Centers
from .shard import Shard


class BlockwisePotentials:
    def __init__(self, shards: Shards, block_shards: Sharded, weights: ShardedWeights) -> None:
        self._shards, self._block_shards, self._weights = shards, block_shards, weights.blocks
        self._closest: Sharded | None = None
        self._totals = np.array(shards.map(_total, *self._drawing()))

    def draw(self, uniforms: Array, drawn: Array, distances: Array | None = None) -> None:
        device, shards, totals = current_device(), self._shards, self._totals
        ends = np.cumsum(totals)
        targets = device.download(uniforms) * ends[-1]
        # Whatever the rounding, a block with no potential is drawn only if none has any.
        owners = np.minimum(np.searchsorted(ends, targets, side="right"), ends.argmax())
        within = (targets - np.append(0, ends)[owners]) / np.where(totals > 0, totals, 1)[owners]
        own = PerBlock({int(each): within[owners == each] for each in np.unique(owners)})
        rows, squares = np.empty(len(owners), np.int32), np.empty(len(owners))
        for block, found in zip(own, shards.map(_draw, own, *self._drawing()), strict=True):
            rows[owners == block] = shards.spans[block].start + found[0]
            squares[owners == block] = found[1]
        device.write(drawn, rows)
        if distances is not None:
            device.write(distances, np.append(squares, ends[-1]))

    def add_centers(self, centers: Centers) -> None:
        shards = self._shards
        self._closest = self._closest or shards.keep(_far, shards.own_spans)
        self._totals = np.array(
            shards.map(_add_centers, self._block_shards, Changed(self._closest), centers)
        )

    def add_winners(self, pool: Pool, winners: Array) -> None:
        """Take all the pool's steps in each pass, with the winners that the last pass suggests.

        A step's gains are right once the winners before it are, so every pass settles at least one
        more step, and most settle many. The pass that confirms its own winners is kept.
        """
        device, shards = current_device(), self._shards
        lowered = shards.keep(_far, shards.own_spans)
        gains = device.zeros(len(pool.rows), np.uint64)
        assumed, found = None, pool.winners(gains)
        while assumed is None or (assumed != found).any():
            arguments = self._block_shards, self._closest, Changed(lowered), pool, gains
            parts, totals = zip(*shards.map(_take_steps, *arguments), strict=True)
            gains = device.upload(np.sum(parts, axis=0))
            assumed, found = found, pool.winners(gains)
        self._closest, self._totals = lowered, np.array(totals)
        device.write(winners, found)

    def _drawing(self) -> tuple[Any, ...]:
        """Return what a block draws by. Its rows serve only to tell which have no direction."""
        shards = self._shards
        rows = shards.rows if shards.unit_length and self._closest is None else None
        return shards.own_spans, self._weights, self._closest, rows


def _potentials(
    span: slice, weights: Weights, closest: Array | None, rows: Any
) -> ChunkedPotentials:
    return ChunkedPotentials(span.stop - span.start, weights, closest, rows and rows.factors)


def _total(*drawing: Any) -> float:
    return _potentials(*drawing).total()


def _draw(uniforms: NDArray[Any], *drawing: Any) -> tuple[NDArray[Any], NDArray[Any] | float]:
    device, potentials = current_device(), _potentials(*drawing)
    drawn = device.empty(len(uniforms), np.int32)
    distances = potentials.closest and device.empty(len(uniforms) + 1, np.float64)
    potentials.draw(device.upload(uniforms), drawn, distances)
    return device.download(drawn), device.download(distances)[:-1] if distances else 0.0


def _far(span: slice) -> Array:
    return current_device().upload(np.full(span.stop - span.start, np.inf))


def _add_centers(shard: Shard, closest: Array, centers: Centers) -> float:
    potentials = Potentials(shard.assigner, shard.weights, closest)
    potentials.add_centers(centers)
    return potentials.total()


def _take_steps(
    shard: Shard, closest: Array, lowered: Array, pool: Pool, guessed_gains: Array
) -> tuple[NDArray[Any], float]:
    device = current_device()
    device.copy(closest, lowered)
    winners = device.empty(pool.n_steps, np.int32)
    gains = pool.take_steps(shard.assigner, shard.weights, lowered, winners, guessed_gains)
    return device.download(gains), ChunkedPotentials(shard.n_rows, shard.weights, lowered).total()
