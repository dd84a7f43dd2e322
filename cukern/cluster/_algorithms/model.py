"""Applies fixed centers to rows, a block at a time."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from ..._linalg import CsrRows, DenseRows, Weights, magnitudes
from ..._runtime import Array, Origin, current_device
from ..._runtime.interop import is_dask
from ..._shards import (
    Blocks,
    Changed,
    Matrix,
    Sharded,
    ShardedWeights,
    Shards,
    for_one_pass,
    placed,
    shard_weights,
    weighted_rows,
)
from .._launch.assign import assigner_for
from .._launch.distances import (
    scaled_inertia,
    unscale_inertia,
    write_all_distances,
    write_distances,
)
from .._launch.packing import Frame
from .._launch.ranking import rank_centers, ranking_bytes, write_values
from .._launch.rows import Centers, Space
from .blockwise import unlabeled
from .memory import ModelFootprint
from .snapshot import Snapshot


class Model:
    def __init__(
        self, snapshot: Snapshot, max_memory: float | None = None, *, by_product: bool = False
    ) -> None:
        self._snapshot, self._max_memory, self._by_product = snapshot, max_memory, by_product
        self._n_centers, self._spherical = snapshot.rows.n_rows, snapshot.spherical

    def labels(self, matrix: Matrix, origin: Origin) -> Any:
        def fill(rows: DenseRows | CsrRows, labels: Array) -> None:
            if self._by_product:
                self._rank(rows, labels.reshape(len(labels), 1))
            else:
                self._assign(rows, labels)

        return self._blocks(matrix).collect(origin, fill, ((), np.int32))[0]

    def labels_and_distances(self, matrix: Matrix, origin: Origin) -> list[Any]:
        def fill(rows: DenseRows | CsrRows, labels: Array, distances: Array) -> None:
            if self._by_product:
                self._rank(rows, labels.reshape(len(labels), 1), distances)
            else:
                write_distances(rows, self._assign(rows, labels)[1], distances, labels)

        return self._blocks(matrix).collect(origin, fill, ((), np.int32), ((), matrix.result_dtype))

    def ranked(self, matrix: Matrix, origin: Origin, count: int, *, with_values: bool) -> list[Any]:
        if count > self._n_centers:
            raise ValueError(
                f"n_nearest is {count:,}, but there are only {self._n_centers:,} centers."
            )
        outputs = [
            ((count,), dtype) for dtype in (np.int32, matrix.result_dtype)[: 1 + with_values]
        ]
        return self._blocks(matrix, 12 * count, count).collect(origin, self._rank, *outputs)

    def distances(self, matrix: Matrix, origin: Origin) -> Any:
        def fill(rows: DenseRows | CsrRows, distances: Array) -> None:
            _, centers, frame = self._beside(rows)
            write_all_distances(rows, centers, frame.origin, distances)

        n_centers, dtype = self._n_centers, matrix.result_dtype
        blocks = self._blocks(matrix, n_centers * dtype.itemsize + 8)  # And a squared length.
        return blocks.collect(origin, fill, ((n_centers,), dtype))[0]

    def score(self, matrix: Matrix, sample_weight: Any) -> float:
        """Return the inertia."""
        with weighted_rows(matrix, sample_weight) as kept, self.passing(kept.matrix) as shards:
            weights = shard_weights(kept.weights, shards)
            return math.fsum(shards.map(self._score, shards.rows, weights.blocks))

    def label_and_score(self, shards: Shards, weights: ShardedWeights) -> tuple[Sharded, float]:
        labels = shards.keep(unlabeled, shards.own_spans)
        inertias = shards.map(self._score, shards.rows, weights.blocks, Changed(labels))
        return labels, math.fsum(inertias)

    def _score(
        self, rows: DenseRows | CsrRows, weights: Weights, labels: Array | None = None
    ) -> float:
        labels = current_device().empty(rows.n_rows, np.int32) if labels is None else labels
        space, centers = self._assign(rows, labels)
        return unscale_inertia(scaled_inertia(rows, centers, labels, weights), space, weights.scale)

    def passing(self, matrix: Matrix) -> AbstractContextManager[Shards]:
        """Make any matrix ready for one pass."""
        if not is_dask(matrix.values):
            return nullcontext(self._blocks(matrix))
        footprint = ModelFootprint.of(matrix, self._n_centers)
        return placed(matrix, footprint, self._max_memory, unit_length=self._spherical)

    def _blocks(self, matrix: Matrix, result_bytes: int = 0, ranked: int = 0) -> Blocks:
        ranked = ranked or self._by_product
        scratch = ranked and ranking_bytes(self._n_centers, ranked)
        footprint = ModelFootprint.of(matrix, self._n_centers, result_bytes + scratch)
        return for_one_pass(
            matrix,
            footprint,
            self._max_memory,
            unit_length=self._spherical or self._by_product,
            result_bytes=result_bytes + scratch,
        )

    def _beside(self, rows: DenseRows | CsrRows) -> tuple[Space, Centers, Frame]:
        greatest = magnitudes(rows.values, "X").greatest
        return self._snapshot.beside(greatest, sparse=isinstance(rows, CsrRows))

    def _assign(self, rows: DenseRows | CsrRows, labels: Array) -> tuple[Space, Centers]:
        space, centers, frame = self._beside(rows)
        assigner_for(rows, frame).assign(centers, labels)
        return space, centers

    def _rank(self, rows: DenseRows | CsrRows, labels: Array, values: Array | None = None) -> None:
        _, centers, frame = self._beside(rows)
        ranks = rank_centers(rows, centers, frame, labels, by_product=self._by_product)
        if values is not None:
            write_values(rows, centers, ranks, values)
