"""Launchers for seeding: each row's distance to its closest center, and draws weighted by it."""

import numpy as np

from ..._linalg import Weights
from ..._runtime import Array, Kernel, ceil_div, current_device, round_up
from .assign import Assigner, ScreenedAssigner
from .distances import label_distances
from .rows import ROW_TYPES, Centers
from .tiling import VARIANTS, choose_tiling, most_shared_bytes

_TRIALS_PER_FLAG = 16

_SUM_CHUNKS = Kernel("kmeans/seeding/draw_rows.cu", "sum_chunks")
_DRAW_ROWS = Kernel("kmeans/seeding/draw_rows.cu", "draw_rows")
_FLAG_TRIALS = Kernel(
    "kmeans/seeding/flag_trials.cu",
    "flag_trials",
    [variant for variant in VARIANTS if variant[2] == _TRIALS_PER_FLAG],
    hot=True,
    shared=most_shared_bytes,
)
_WEIGH_TRIALS = Kernel("kmeans/seeding/try_trials.cu", "weigh_trials", ROW_TYPES)
_KEEP_BEST_TRIAL = Kernel("kmeans/seeding/try_trials.cu", "keep_best_trial", ROW_TYPES)

_THREADS = 256
#: A warp measures only four rows at a time, so a few long rows are spread over many blocks.
_LEAST_CHUNK_VALUES = 8192


class Potentials:
    """The struct of raw_kernels/kmeans/seeding/trials.cuh, for an assigner's rows."""

    def __init__(self, assigner: Assigner, weights: Weights, closest: Array | None = None) -> None:
        device = current_device()
        self._assigner = assigner
        self.weights = weights
        self.factors = assigner.rows.factors
        self.n_rows = assigner.rows.n_rows
        self.closest = closest
        least = min(max(_LEAST_CHUNK_VALUES // assigner.rows.n_features, 4), _THREADS)
        fair = ceil_div(self.n_rows, 4 * device.limits.multiprocessors)
        self.chunk_rows = round_up(fair, _THREADS) if fair > _THREADS else max(fair, least)
        self._chunks = ceil_div(self.n_rows, self.chunk_rows)
        self.chunk_sums = device.empty(self._chunks, np.float64)
        _SUM_CHUNKS(self._chunks, _THREADS, self)

    def draw(self, uniforms: Array, drawn: Array) -> None:
        """Turn each uniform number into a row, with probability proportional to its potential."""
        blocks = current_device().limits.blocks(len(uniforms), 1, per_multiprocessor=32)
        _DRAW_ROWS(blocks, 32, self, uniforms, len(uniforms), drawn)

    def add_centers(self, centers: Centers) -> None:
        assigner, keep_least = self._assigner, self.closest is not None
        if self.closest is None:
            self.closest = current_device().empty(self.n_rows, np.float64)
        labels = None
        if len(centers) > 1:
            labels = current_device().empty(self.n_rows, np.int32)
            assigner.assign(centers, labels)
        label_distances(assigner.rows, centers, labels, out=self.closest, keep_least=keep_least)
        _SUM_CHUNKS(self._chunks, _THREADS, self)

    def add_best_trial(self, trials: Centers, trial_rows: Array, seed: Array) -> None:
        """Add the trial center that leaves the least potential, and write its row to `seed`."""
        rows, (flags, trial_potentials) = self._assigner.rows, self.weigh(trials)
        _KEEP_BEST_TRIAL[rows.c_type](
            self._chunks, _THREADS, rows, trials, flags, self, trial_potentials, trial_rows, seed
        )

    def weigh(self, trials: Centers) -> tuple[Array | None, Array]:
        """Return the trials' flags, and the potential that each would leave in each chunk."""
        rows, flags = self._assigner.rows, self._flag(trials)
        trial_potentials = current_device().empty((len(trials), self._chunks), np.float64)
        _WEIGH_TRIALS[rows.c_type](
            self._chunks, _THREADS, rows, trials, flags, self, trial_potentials
        )
        return flags, trial_potentials

    def _flag(self, trials: Centers) -> Array | None:
        """Find the trials that may be nearer to each row than its closest center."""
        device, assigner = current_device(), self._assigner
        if not isinstance(assigner, ScreenedAssigner):
            return None
        panels, frame = assigner.panels, assigner.frame
        tiling = choose_tiling(panels.k_steps, _TRIALS_PER_FLAG, device.limits)
        packed = panels.pack_centers(trials, frame, tiling.shape.width)
        flags = device.empty((len(packed.vec8s), self.n_rows), np.uint16)
        _FLAG_TRIALS[tiling.variant](
            tiling.blocks(self.n_rows, device.limits),
            tiling.threads,
            *(panels, packed, tiling, self.closest, frame.zoom, flags),
            shared=tiling.shared_bytes,
        )
        return flags
