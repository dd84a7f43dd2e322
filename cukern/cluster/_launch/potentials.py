"""Launchers for seeding: each row's distance to its closest center, and draws weighted by it."""

import numpy as np

from ..._linalg import Weights
from ..._runtime import Array, Kernel, ceil_div, current_device, round_up
from .assign import Assigner
from .distances import label_distances
from .pool import Pool
from .rows import Centers

_SUM_CHUNKS = Kernel("kmeans/seeding/draw_rows.cu", "sum_chunks")
_DRAW_ROWS = Kernel("kmeans/seeding/draw_rows.cu", "draw_rows")

_THREADS = 256


class ChunkedPotentials:
    """The struct of raw_kernels/kmeans/seeding/potentials.cuh. It needs no rows."""

    def __init__(
        self, n_rows: int, weights: Weights, closest: Array | None, factors: Array | None = None
    ) -> None:
        device = current_device()
        self.n_rows, self.weights, self.closest, self.factors = n_rows, weights, closest, factors
        self.chunk_rows = round_up(ceil_div(n_rows, 8 * device.limits.multiprocessors), _THREADS)
        self.chunk_sums = device.empty(ceil_div(n_rows, self.chunk_rows), np.float64)
        self._sum_chunks()

    def total(self) -> float:
        return float(current_device().download(self.chunk_sums).sum())

    def draw(self, uniforms: Array, drawn: Array, distances: Array | None = None) -> None:
        """Turn each uniform number into a row, with probability proportional to its potential.

        `distances` gets those rows' squared distances, followed by the total potential.
        """
        blocks = current_device().limits.blocks(len(uniforms), 1, per_multiprocessor=32)
        _DRAW_ROWS(blocks, 32, self, uniforms, len(uniforms), drawn, distances)

    def _sum_chunks(self) -> None:
        _SUM_CHUNKS(len(self.chunk_sums), _THREADS, self)


class Potentials(ChunkedPotentials):
    """The potentials of an assigner's rows, which fall as centers are added."""

    def __init__(self, assigner: Assigner, weights: Weights, closest: Array | None = None) -> None:
        super().__init__(assigner.rows.n_rows, weights, closest, assigner.rows.factors)
        self._assigner = assigner

    def add_centers(self, centers: Centers) -> None:
        assigner, keep_least = self._assigner, self.closest is not None
        if self.closest is None:
            self.closest = current_device().empty(self.n_rows, np.float64)
        labels = None
        if len(centers) > 1:
            labels = current_device().empty(self.n_rows, np.int32)
            assigner.assign(centers, labels)
        label_distances(assigner.rows, centers, labels, out=self.closest, keep_least=keep_least)
        self._sum_chunks()

    def add_winners(self, pool: Pool, winners: Array) -> None:
        """Take the pool's steps, and write the row that each adds, or -1 if the pool ran out."""
        assert self.closest is not None
        pool.take_steps(self._assigner, self.weights, self.closest, winners)
        self._sum_chunks()
