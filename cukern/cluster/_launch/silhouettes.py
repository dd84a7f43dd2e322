"""Launchers that sum each row's distances to each cluster, for silhouettes."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..._linalg import DenseRows
from ..._runtime import FLOAT64, INT32, Array, Kernel, current_device
from ..._runtime.signature import c_name
from .packing import Frame, Panels, Scoring
from .rows import Centers
from .tiling import VARIANTS_FOR_MANY, most_shared_bytes, tiling_for_many

_TALLY, _REALS = "kmeans/silhouettes/tally_distances.cu", ("float", "double")
_TALLY_DISTANCES = Kernel(_TALLY, "tally_distances", _REALS)
_TALLY_COSINES = Kernel(_TALLY, "tally_cosines", _REALS)
_SCORE = Kernel(_TALLY, "score_silhouettes", _REALS)
_SUM_DISTANCES = Kernel(
    "kmeans/silhouettes/sum_distances.cu",
    "sum_distances",
    [variant for variant in VARIANTS_FOR_MANY if variant[3] % 3 == 0],  # Split panels' K steps.
    shared=most_shared_bytes,
)

_THREADS = 256
_ESTIMATES = Scoring(bounded=False)


@dataclass(frozen=True)
class Tally:
    """The struct of raw_kernels/kmeans/silhouettes/tally.cuh."""

    labels: Array
    sizes: Array
    within: Array
    between: Array

    @classmethod
    def of(cls, labels: NDArray[Any], sizes: NDArray[Any]) -> Self:
        device = current_device()
        within, between = (device.empty(len(labels), FLOAT64) for _ in range(2))
        device.fill_bytes(between, 0xFF)
        return cls(device.upload(labels, INT32), device.upload(sizes, INT32), within, between)

    def add_cluster(self, rows: DenseRows, frame: Frame, number: int, members: Array) -> None:
        """Add float32 rows' distances to one cluster. The frame is around its mean."""
        limits = current_device().limits
        panels = Panels.for_rows(*rows.shape, split=True, scoring=_ESTIMATES)
        panels.pack_rows(rows, frame)
        tiling, points = tiling_for_many(panels.k_steps, limits), Centers(rows, frame.scale, None)
        packed = Panels.of_centers(
            points, frame, tiling.shape.width, members, split=True, scoring=_ESTIMATES
        )
        cluster = SimpleNamespace(members=members, number=number, zoom=1 / frame.unit)
        _SUM_DISTANCES[tiling.variant](
            *(tiling.blocks(rows.n_rows, limits), tiling.threads),
            *(panels, packed, tiling, rows, cluster, self),
            shared=tiling.shared_bytes,
        )

    def add_columns(
        self, distances: Array, first: int, clusters: Array, starts: Array, carried: Array
    ) -> None:
        """Add distances to a list of rows, from place `first` on. It has these clusters in turn."""
        n_rows, width = distances.shape
        columns = SimpleNamespace(
            clusters=clusters, starts=starts, n_clusters=len(clusters), first=first, width=width
        )
        blocks = current_device().limits.blocks(n_rows, _THREADS // 8)
        kernel = _TALLY_DISTANCES[c_name(distances.dtype)]
        kernel(blocks, _THREADS, distances, n_rows, columns, carried, self)

    def add_cosines(self, distances: Array, first: int, spreads: Array, factors: Array) -> None:
        """Add distances to the means of the clusters from `first` on."""
        n_rows, width = distances.shape
        blocks = current_device().limits.blocks(n_rows, _THREADS)
        kernel = _TALLY_COSINES[c_name(distances.dtype)]
        kernel(blocks, _THREADS, distances, n_rows, first, width, spreads, factors, self)

    def scores(self, dtype: np.dtype[Any]) -> Array:
        device, n_rows = current_device(), len(self.labels)
        scores = device.empty(n_rows, dtype)
        _SCORE[c_name(dtype)](
            device.limits.blocks(n_rows, _THREADS), _THREADS, self, n_rows, scores
        )
        return scores
