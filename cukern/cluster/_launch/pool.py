"""Launchers for the steps of greedy k-means++ on a pool of candidates."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
from numpy.typing import NDArray

from ..._linalg import DenseRows, Weights
from ..._runtime import Array, Kernel, ceil_div, current_device, round_up
from .assign import Assigner, DenseAssigner
from .packing import Panels
from .rows import ROW_TYPES, Centers, Rows
from .tiling import VARIANTS, choose_tiling, most_shared_bytes

_FLAG_TILE = 1024
#: Rows are dealt among at most 2^_MOST_SPREAD tiles, and so few that the padding stays small.
_MOST_SPREAD, _SPREADS = 8, 8
_MOST_WARPS, _LEAST_WARPS = 16, 4
#: So many blocks keep a multiprocessor busy.
_BUSY_BLOCKS = 3

_FLAG_TRIALS = Kernel(
    "kmeans/seeding/flag_trials.cu", "flag_trials", VARIANTS, hot=True, shared=most_shared_bytes
)
_REJECT_CANDIDATES = Kernel("kmeans/seeding/reject_candidates.cu", "reject_candidates")
_TAKE_STEP = Kernel("kmeans/seeding/take_step.cu", "take_step", ROW_TYPES)

#: A pool that is larger than the narrowest tile takes the widest, so that only two are compiled.
NARROWEST, WIDEST = 16, 256


def flag_bytes(n_rows: int) -> int:
    """Return at least what the flags of one candidate take."""
    return round_up(n_rows + n_rows // _SPREADS, _FLAG_TILE) // 8 + _FLAG_TILE // 8


@dataclass(frozen=True)
class _Flags:
    """The struct of raw_kernels/kmeans/seeding/flags.cuh."""

    words: Array | None
    n_rows: int
    tiles: int
    spread: int
    sharers: int

    @classmethod
    def of(cls, n_rows: int, n_candidates: int = 0) -> "_Flags":
        """Without a number of candidates, every pair counts as flagged."""
        tiles = ceil_div(n_rows, _FLAG_TILE)
        spread = min(max(tiles // _SPREADS, 1).bit_length() - 1, _MOST_SPREAD)
        tiles = round_up(tiles, 1 << spread)
        device = current_device()
        idle = _BUSY_BLOCKS * device.limits.multiprocessors // max(tiles, 1)
        sharers = min(1 << max(idle.bit_length() - 1, 0), 32)
        words = device.zeros((n_candidates, tiles, 32), np.uint32) if n_candidates else None
        return cls(words, n_rows, tiles, spread, sharers if tiles else 1)


@dataclass(frozen=True)
class Pool:
    """The struct of raw_kernels/kmeans/seeding/take_step.cu."""

    candidates: Centers
    rows: Array
    total: Array
    n_trials: int
    n_steps: int = 1
    rejects: Array | None = None

    def for_steps(self, n_steps: int, distances: Array, uniforms: Array) -> "Pool":
        """Let it serve several steps. `distances` are the candidates' when they were drawn."""
        device, size = current_device(), len(self.rows)
        rejects = device.empty((size, size), np.uint8)
        blocks = device.limits.blocks(size * size, 32)
        _REJECT_CANDIDATES(blocks, 256, self.candidates, distances, uniforms, rejects)
        return replace(self, n_steps=n_steps, rejects=rejects)

    def take_steps(
        self,
        assigner: Assigner,
        weights: Weights,
        closest: Array,
        winners: Array,
        guessed_gains: Array | None = None,
    ) -> Array:
        """Lower `closest` by each step's winner, and write its row, or -1 if the pool ran out.

        Return the candidates' gains over these rows. The winners go by any `guessed_gains` instead.
        """
        gains = current_device().zeros(len(self.rows), np.uint64)
        flags, deciding = self._flag(assigner, closest), guessed_gains or gains
        self._launch(assigner.rows, weights, closest, flags, deciding, gains, winners)
        return gains

    def winners(self, gains: Array) -> NDArray[np.int32]:
        """Return the winners that these gains would give, without looking at any row."""
        device = current_device()
        winners, no_rows = device.empty(self.n_steps, np.int32), DenseRows(self.total.reshape(1, 1))
        self._launch(no_rows, Weights(), None, _Flags.of(0), gains, None, winners)
        return device.download(winners)

    def _launch(
        self,
        rows: Rows,
        weights: Weights,
        closest: Array | None,
        flags: _Flags,
        deciding_gains: Array,
        gains: Array | None,
        winners: Array,
    ) -> None:
        device = current_device()
        waiting = device.empty((2, len(self.rows)), np.int32)
        state = SimpleNamespace(
            waiting=waiting, deciding_gains=deciding_gains, gains=gains, winners=winners
        )
        warps = max(ceil_div(self.n_trials, ceil_div(self.n_trials, _MOST_WARPS)), _LEAST_WARPS)
        blocks = device.limits.blocks(max(flags.tiles, 1), 1, per_multiprocessor=32 // warps)
        take_step = _TAKE_STEP[rows.c_type].bind(
            *(device, blocks * flags.sharers, 32 * warps),
            *(rows, weights, closest, flags, self, state),
        )
        stream = device.current_stream()
        for step in range(self.n_steps + 1):
            take_step(stream, step)

    def _flag(self, assigner: Assigner, closest: Array) -> _Flags:
        device, n_rows, size = current_device(), len(closest), len(self.rows)
        if not isinstance(assigner, DenseAssigner):
            return _Flags.of(n_rows)
        panels, frame = assigner.panels, assigner.frame
        width = NARROWEST if size <= NARROWEST else WIDEST
        tiling = choose_tiling(panels.k_steps, width, device.limits)
        packed = Panels.of_centers(self.candidates, frame, tiling.shape.width)
        flags = _Flags.of(n_rows, size)
        _FLAG_TRIALS[tiling.variant](
            tiling.blocks(n_rows, device.limits),
            tiling.threads,
            *(panels, packed, tiling, closest, frame.zoom, flags),
            shared=tiling.shared_bytes,
        )
        return flags
