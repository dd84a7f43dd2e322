"""Applies fixed centers to rows, a block at a time."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from ..._linalg import CsrRows, DenseRows, Weights, magnitudes
from ..._runtime import Array, Origin, ceil_div, current_device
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
from .._checks import check_centers, check_same_features
from .._launch.assign import ScreenedAssigner, SparseAssigner
from .._launch.distances import label_distances, scaled_inertia, unscale_inertia, write_distances
from .._launch.rows import Centers, Space, unit_vectors
from .blockwise import unlabeled
from .memory import ModelFootprint
from .statistics import frame_for, space_for

_ORIGIN_SAMPLE = 64


class Model:
    def __init__(
        self, centers: Any, name: str, *, spherical: bool, max_memory: float | None = None
    ) -> None:
        device = current_device()
        centers = check_centers(centers, name, np.float64, spherical=spherical)
        self._name = name
        self._spherical = spherical
        self._max_memory = max_memory
        self._values = device.upload(centers)
        self._greatest = max(centers.max(), -centers.min())
        # Any origin gives the same labels; one amid the centers leaves the fewest rows undecided.
        sample = centers[:: ceil_div(len(centers), _ORIGIN_SAMPLE)]
        if spherical:
            origin = unit_vectors(sample).mean(axis=0)
        else:
            origin = np.sort(sample, axis=0)[len(sample) // 2]
        self._origin = device.upload(origin[None])

    def labels(self, matrix: Matrix, origin: Origin) -> Any:
        return self._blocks(matrix).collect(origin, self._assign, ((), np.int32))[0]

    def labels_and_distances(self, matrix: Matrix, origin: Origin) -> list[Any]:
        def fill(rows: DenseRows | CsrRows, labels: Array, distances: Array) -> None:
            write_distances(rows, self._assign(rows, labels)[1], distances, labels)

        return self._blocks(matrix).collect(origin, fill, ((), np.int32), ((), matrix.result_dtype))

    def distances(self, matrix: Matrix, origin: Origin) -> Any:
        def fill(rows: DenseRows | CsrRows, distances: Array) -> None:
            write_distances(rows, self._space(rows).centers(self._values), distances)

        n_centers, dtype = len(self._values), matrix.result_dtype
        blocks = self._blocks(matrix, n_centers * dtype.itemsize)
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
        footprint = ModelFootprint.of(matrix, len(self._values))
        return placed(matrix, footprint, self._max_memory, unit_length=self._spherical)

    def _blocks(self, matrix: Matrix, result_bytes: int = 0) -> Blocks:
        check_same_features(self._values.shape, self._name, matrix)
        footprint = ModelFootprint.of(matrix, len(self._values), result_bytes)
        return for_one_pass(
            matrix,
            footprint,
            self._max_memory,
            unit_length=self._spherical,
            result_bytes=result_bytes,
        )

    def _space(self, rows: DenseRows | CsrRows) -> Space:
        greatest = max(magnitudes(rows.values, "X").greatest, self._greatest)
        return space_for(greatest, spherical=self._spherical, sparse=isinstance(rows, CsrRows))

    def _assign(self, rows: DenseRows | CsrRows, labels: Array) -> tuple[Space, Centers]:
        space = self._space(rows)
        centers = space.centers(self._values)
        if isinstance(rows, CsrRows):
            SparseAssigner(rows).assign(centers, labels)
        else:
            origin = Centers(DenseRows(self._origin), space.scale, None)
            furthest = max(
                label_distances(points, origin).greatest for points in (rows, centers.rows)
            )
            frame = frame_for(space, self._origin, math.sqrt(furthest))
            ScreenedAssigner.packing(rows, frame).assign(centers, labels)
        return space, centers
