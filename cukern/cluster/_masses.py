"""Launchers for seeding: each row's distance to its closest center, and draws weighted by it."""

import numpy as np

from .._runtime import Array, Kernel, current_device
from ._assign import ScreenedAssigner
from ._distances import label_distances
from ._rows import ROW_TYPES, Centers
from ._shard import Shard
from ._tiling import VARIANTS, choose_tiling

_TRIALS_PER_FLAG = 16

_SUM_CHUNKS = Kernel("kmeans/draw_rows.cu", "sum_chunks")
_DRAW_ROWS = Kernel("kmeans/draw_rows.cu", "draw_rows")
_FLAG_TRIALS = Kernel(
    "kmeans/flag_trials.cu",
    "flag_trials",
    [variant for variant in VARIANTS if variant[2] == _TRIALS_PER_FLAG],
)
_WEIGH_TRIALS = Kernel("kmeans/try_trials.cu", "weigh_trials", ROW_TYPES)
_KEEP_BEST_TRIAL = Kernel("kmeans/try_trials.cu", "keep_best_trial", ROW_TYPES)

_THREADS = 256


class Masses:
    """The struct of raw_kernels/kmeans/trials.cuh, for the rows of a shard."""

    def __init__(self, shard: Shard) -> None:
        device = current_device()
        self._shard = shard
        self.weights = shard.weights
        self.factors = shard.rows.factors
        self.n_rows = shard.rows.n_rows
        self.closest: Array | None = None
        chunks = device.limits.blocks(self.n_rows, _THREADS, per_multiprocessor=4)
        self.chunk_rows = -(-self.n_rows // (chunks * _THREADS)) * _THREADS
        self._chunks = -(-self.n_rows // self.chunk_rows)
        self.chunk_sums = device.empty(self._chunks, np.float64)
        _SUM_CHUNKS(self._chunks, _THREADS, self)

    def draw(self, uniforms: Array, drawn: Array) -> None:
        """Turn each uniform number into a row, with probability in proportion to its mass."""
        blocks = current_device().limits.blocks(len(uniforms), 1, per_multiprocessor=32)
        _DRAW_ROWS(blocks, 32, self, uniforms, len(uniforms), drawn)

    def add_centers(self, centers: Centers) -> None:
        shard, keep_least = self._shard, self.closest is not None
        if self.closest is None:
            self.closest = current_device().empty(self.n_rows, np.float64)
        labels = None
        if len(centers) > 1:
            labels = current_device().empty(self.n_rows, np.int32)
            shard.assigner.assign(centers, labels)
        label_distances(shard.rows, centers, labels, out=self.closest, keep_least=keep_least)
        _SUM_CHUNKS(self._chunks, _THREADS, self)

    def add_best_trial(self, trials: Centers, trial_rows: Array, seed: Array) -> None:
        """Add the trial center that leaves the least mass, and write its row to `seed`."""
        rows = self._shard.rows
        potentials = current_device().empty((len(trials), self._chunks), np.float64)
        arguments = (rows, trials, self._flag(trials), self, potentials)
        _WEIGH_TRIALS[rows.c_type](self._chunks, _THREADS, *arguments)
        _KEEP_BEST_TRIAL[rows.c_type](self._chunks, _THREADS, *arguments, trial_rows, seed)

    def _flag(self, trials: Centers) -> Array | None:
        """Find the trials that may be nearer to each row than its closest center."""
        device, assigner = current_device(), self._shard.assigner
        if not isinstance(assigner, ScreenedAssigner):
            return None
        panels, frame = assigner.panels, assigner.frame
        tiling = choose_tiling(panels.steps, _TRIALS_PER_FLAG, device.limits)
        packed = panels.pack_centers(trials, frame, tiling.shape.width)
        flags = device.empty((len(packed.octets), self.n_rows), np.uint16)
        _FLAG_TRIALS[tiling.variant](
            tiling.blocks(self.n_rows, device.limits),
            tiling.threads,
            *(panels, packed, tiling, self.closest, frame.zoom, flags),
            shared=tiling.shared_bytes,
        )
        return flags
