"""A `Shard` for rows that are not all on this device. It works through their blocks in passes.

Each block is a `Shard` while it is loaded, and its labels are stored between passes. Assignment is
deferred until the sums are needed, so that an iteration reads the rows only once.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._runtime import Array, current_device
from ..._shards import Changed, PerBlock, Sharded, ShardedWeights, Shards
from .._launch.distances import scaled_inertia
from .._launch.furthest import greatest_first
from .._launch.packing import Frame
from .._launch.rows import Centers
from .._launch.sums import Sums
from .blockwise_seeding import BlockwisePotentials
from .shard import Shard


class BlockwiseShard:
    def __init__(self, shards: Shards, block_shards: Sharded, weights: ShardedWeights) -> None:
        self._shards, self._block_shards, self._weights = shards, block_shards, weights
        self.n_rows = shards.matrix.n_rows
        self._centers: Centers | None = None
        self.labels = self._counted = shards.keep(unlabeled, shards.own_spans)

    def restart(self, *, keep_labels: bool = False) -> None:
        self._counted = self._shards.keep(unlabeled, self._shards.own_spans)

    def assign(self, centers: Centers) -> None:
        self._centers = centers

    start_assigning = assign

    def finish_assigning(self) -> bool:
        return False

    def add_to(self, sums: Sums) -> None:
        arguments = self._block_shards, Changed(self._counted), self._centers, sums.layout
        sums.add(self._shards.sum_integers(_assign_and_add, *arguments))

    def counted_at(self, rows: NDArray[Any]) -> NDArray[Any]:
        own_rows, order = self._shards.locate(rows)
        return np.asarray(
            np.concatenate(self._shards.map(_look_up, self._counted, own_rows))[order]
        )

    def recount(self, rows: NDArray[Any], labels: NDArray[Any], sums: Sums) -> NDArray[Any]:
        shards, (own_rows, order) = self._shards, self._shards.locate(rows)
        before = self.counted_at(rows)
        ends = np.cumsum([len(each) for each in own_rows.values()])
        own_labels = PerBlock(
            zip(own_rows, np.split(labels[np.argsort(order)], ends[:-1]), strict=True)
        )
        arguments = self._block_shards, Changed(self._counted), own_rows, own_labels, sums.layout
        sums.add(shards.sum_integers(_recount, *arguments))
        return before

    def inertia(self, centers: Centers, *, counted: bool = False) -> float:
        """Unless `counted`, this also makes the `labels`."""
        shards = self._shards
        if counted:
            return float(
                sum(shards.map(_counted_inertia, self._block_shards, self._counted, centers))
            )
        self.labels = shards.keep(unlabeled, shards.own_spans)
        return float(sum(shards.map(_label, self._block_shards, Changed(self.labels), centers)))

    def furthest(self, centers: Centers, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
        shards = self._shards
        found = shards.map(
            _furthest, self._block_shards, self._counted, centers, count, shards.own_spans
        )
        rows, distances = map(np.concatenate, zip(*found, strict=True))
        return rows, distances

    def gather(self, picked: Array) -> Array:
        device = current_device()
        own_rows, order = self._shards.locate(device.download(picked))
        return device.upload(
            np.vstack(self._shards.map(_gather, self._block_shards, own_rows))[order]
        )

    def potentials(self) -> BlockwisePotentials:
        return BlockwisePotentials(self._shards, self._block_shards, self._weights)

    def shares(self) -> NDArray[Any]:
        return np.concatenate(self._shards.map(Shard.shares, self._block_shards))


AnyShard = Shard | BlockwiseShard


def shard_of(
    shards: Shards, weights: ShardedWeights, frame: Frame, *, packed_only: bool
) -> AnyShard:
    block_shards = shards.derived(Shard.of, shards.rows, weights.blocks, frame, packed_only)
    if shards.is_whole:
        whole: Shard = shards.only(block_shards)
        return whole
    return BlockwiseShard(shards, block_shards, weights)


def unlabeled(span: slice) -> Array:
    return current_device().minus_ones(span.stop - span.start)


def _assign_and_add(
    shard: Shard, counted: Array, centers: Centers, layout: Any
) -> tuple[Array, ...]:
    shard.counted, sums = counted, Sums(*layout)
    shard.assign(centers)
    shard.add_to(sums)
    return sums.parts


def _look_up(labels: Array, rows: NDArray[Any]) -> Any:
    return current_device().download(labels)[rows]


def _recount(
    shard: Shard, counted: Array, rows: NDArray[Any], labels: NDArray[Any], layout: Any
) -> tuple[Array, ...]:
    shard.counted, sums = counted, Sums(*layout)
    shard.recount(rows, labels, sums)
    return sums.parts


def _counted_inertia(shard: Shard, counted: Array, centers: Centers) -> float:
    shard.counted = counted
    return shard.inertia(centers, counted=True)


def _label(shard: Shard, labels: Array, centers: Centers) -> float:
    shard.assigner.assign(centers, labels)
    return scaled_inertia(shard.rows, centers, labels, shard.weights)


def _furthest(
    shard: Shard, counted: Array, centers: Centers, count: int, span: slice
) -> tuple[NDArray[Any], NDArray[Any]]:
    shard.counted = counted
    rows, distances = shard.furthest(centers, count)
    kept = np.sort(greatest_first(distances, count))
    return span.start + rows[kept], distances[kept]


def _gather(shard: Shard, rows: NDArray[Any]) -> NDArray[Any]:
    device = current_device()
    return device.download(shard.gather(device.upload(rows, np.int32)))
