"""Applies fixed centers to rows, a block at a time."""

import math
from typing import Any

import numpy as np

from .._linalg import CsrRows, DenseRows, Weights, magnitudes
from .._runtime import Array, Origin, current_device
from .._shards import Block, Blocks, Matrix
from ._assign import ScreenedAssigner, SparseAssigner
from ._checks import check_centers
from ._distances import label_distances, scaled_inertia, unscale_inertia, write_distances
from ._rows import Centers, Space, unit_vectors
from ._survey import frame_for, space_for

_ORIGIN_SAMPLE = 64


class Model:
    def __init__(self, centers: Any, name: str, *, spherical: bool) -> None:
        device = current_device()
        centers = check_centers(centers, name, np.float64, spherical=spherical)
        self._name = name
        self._spherical = spherical
        self._values = device.upload(centers)
        self._greatest = max(centers.max(), -centers.min())
        # Any origin gives the same labels; one amid the centers leaves the fewest rows in doubt.
        sample = centers[:: -(-len(centers) // _ORIGIN_SAMPLE)]
        if spherical:
            origin = unit_vectors(sample).mean(axis=0)
        else:
            origin = np.sort(sample, axis=0)[len(sample) // 2]
        self._origin = device.upload(origin[None])

    def labels(self, matrix: Matrix, origin: Origin) -> Any:
        return self._blocks(matrix).collect(origin, self._assign, ((), np.int32))[0]

    def labels_and_distances(self, matrix: Matrix, origin: Origin) -> list[Any]:
        def fill(block: Block, labels: Array, distances: Array) -> None:
            write_distances(block.rows, self._assign(block, labels)[1], distances, labels)

        return self._blocks(matrix).collect(origin, fill, ((), np.int32), ((), matrix.result_dtype))

    def distances(self, matrix: Matrix, origin: Origin) -> Any:
        def fill(block: Block, distances: Array) -> None:
            write_distances(block.rows, self._space(block).centers(self._values), distances)

        n_centers, dtype = len(self._values), matrix.result_dtype
        blocks = self._blocks(matrix, n_centers * dtype.itemsize)
        return blocks.collect(origin, fill, ((n_centers,), dtype))[0]

    def score(self, matrix: Matrix, weights: Weights) -> tuple[Array, float]:
        """Return the labels and the inertia."""
        labels, inertia = current_device().empty(matrix.n_rows, np.int32), 0.0
        for block in self._blocks(matrix):
            space, centers = self._assign(block, labels[block.span])
            scaled = scaled_inertia(block.rows, centers, labels[block.span], weights[block.span])
            inertia += unscale_inertia(scaled, space, weights)
        return labels, inertia

    def _blocks(self, matrix: Matrix, result_bytes: int = 0) -> Blocks:
        if matrix.n_features != self._values.shape[1]:
            raise ValueError(
                f"{self._name} has shape {self._values.shape}, but needs the {matrix.n_features}"
                f" features that {matrix.name} has."
            )
        return Blocks(matrix, whole=False, unit_length=self._spherical, result_bytes=result_bytes)

    def _space(self, block: Block) -> Space:
        greatest = max(magnitudes(block.rows.values, "X").greatest, self._greatest)
        return space_for(
            greatest, spherical=self._spherical, sparse=isinstance(block.rows, CsrRows)
        )

    def _assign(self, block: Block, labels: Array) -> tuple[Space, Centers]:
        space, rows = self._space(block), block.rows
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
