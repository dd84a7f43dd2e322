"""The assignment step: exact labels for dense and sparse rows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from ..._linalg import CsrRows, DenseRows
from ..._runtime import Array, Kernel, current_device
from ..._runtime.signature import c_name
from ..._shards.budget import ROW_ALIGNMENT
from .packing import Frame, Panels
from .rows import SCREENED_TYPES, Centers, PackedRows, Rows
from .tiling import VARIANTS, choose_tiling, most_shared_bytes

_SCREEN = Kernel("kmeans/screen.cu", "screen", VARIANTS, hot=True, shared=most_shared_bytes)
_RECHECK = Kernel("kmeans/recheck.cu", "recheck", SCREENED_TYPES, hot=True)
_ASSIGN_SPARSE = Kernel("kmeans/assign_sparse.cu", "assign_sparse", ("float", "double"))

_THREADS = 256
_WARPS = _THREADS // 32

#: Starting the finer screen costs about as much as this many float64 products.
REFINING_START = 2**25
#: Each row then costs as much as two distances, plus one for every so many centers.
_CENTERS_PER_DISTANCE = 256
_ANY_NUMBER = 2**62

#: Shortlists take 32 bytes, so on large data there is room for only a share of the rows.
MIN_SHORTLISTS = 2**16
_ROWS_PER_SHORTLIST = 8
MIN_REFINING_BYTES = 32 << 20


@dataclass(frozen=True)
class _UndecidedRows:
    """The struct of raw_kernels/kmeans/undecided.cuh."""

    rows: Array
    shortlists: Array
    tally: Array
    capacity: int

    @classmethod
    def empty(cls, n_rows: int, capacity: int) -> "_UndecidedRows":
        device = current_device()
        rows, shortlists = device.empty(n_rows, np.int32), device.empty((capacity, 4), np.uint64)
        return cls(rows, shortlists, device.zeros(2, np.uint64), capacity)


class Assigner(ABC):
    """Labels some rows in two calls, so that the caller can queue more work between them."""

    rows: Rows

    @abstractmethod
    def start(self, centers: Centers, labels: Array) -> None:
        """Launch the work without waiting. Some rows may keep the label that they have."""

    @abstractmethod
    def finish(self) -> bool:
        """Label any such rows, and return whether there were some."""

    def assign(self, centers: Centers, labels: Array) -> None:
        self.start(centers, labels)
        self.finish()


class ScreenedAssigner(Assigner):
    """Screens on the tensor cores, then rechecks in float64 the rows that stay undecided.

    If that would take too many distances, those rows are first screened again, with operands
    that are split into two float16 parts.
    """

    def __init__(self, rows: DenseRows | PackedRows, panels: Panels, frame: Frame) -> None:
        self.rows = rows
        self.panels = panels
        self.frame = frame
        #: How many rows the latest screen left undecided.
        self.undecided_rows = 0
        capacity = min(max(rows.n_rows // _ROWS_PER_SHORTLIST, MIN_SHORTLISTS), rows.n_rows)
        self._undecided = _UndecidedRows.empty(rows.n_rows, capacity)
        self._report = current_device().mailbox((2,), np.int64)
        self._unfinished: tuple[Centers, Array] | None = None

    @classmethod
    def packing(cls, rows: DenseRows, frame: Frame) -> "ScreenedAssigner":
        panels = Panels.for_rows(rows.n_rows, rows.n_features)
        panels.pack_rows(rows, frame)
        return cls(rows, panels, frame)

    def start(self, centers: Centers, labels: Array) -> None:
        self._screen(self.panels, centers, None, labels, self._undecided)
        spare = REFINING_START // self.rows.n_features
        self._recheck(centers, self._undecided, labels, spare, self._report.array)
        self._report.post()
        self._unfinished = centers, labels

    def finish(self) -> bool:
        if self._unfinished is None:
            return False
        (centers, labels), self._unfinished = self._unfinished, None
        self.undecided_rows, too_many = self._report.read().tolist()
        if too_many:
            self._refine(centers, self._undecided.rows[: self.undecided_rows], labels)
        return bool(too_many)

    def _refine(self, centers: Centers, undecided_rows: Array, labels: Array) -> None:
        """Work in batches, so that the split panels stay small beside the plain ones."""
        budget = max(self.panels.vec8s.nbytes // 8, MIN_REFINING_BYTES)
        tiles = max(budget // (3 * self.panels[0:ROW_ALIGNMENT].vec8s.nbytes), 1)
        size = min(tiles * ROW_ALIGNMENT, len(undecided_rows))
        split = Panels.for_rows(size, self.rows.n_features, split=True)
        undecided = _UndecidedRows.empty(size, size)
        for start in range(0, len(undecided_rows), size):
            picked = undecided_rows[start : start + size]
            panels = split[0 : len(picked)]
            panels.pack_rows(self.rows, self.frame, picked)
            self._screen(panels, centers, picked, labels, undecided)
            self._recheck(centers, undecided, labels, _ANY_NUMBER, None)

    def _screen(
        self,
        panels: Panels,
        centers: Centers,
        picked: Array | None,
        labels: Array,
        undecided: _UndecidedRows,
    ) -> None:
        device = current_device()
        tiling = choose_tiling(panels.k_steps, len(centers), device.limits)
        packed = panels.pack_centers(centers, self.frame, tiling.shape.width)
        _SCREEN[tiling.variant](
            tiling.blocks(panels.n_rows, device.limits),
            tiling.threads,
            *(panels, packed, tiling, picked, labels, undecided),
            shared=tiling.shared_bytes,
        )

    def _recheck(
        self,
        centers: Centers,
        undecided: _UndecidedRows,
        labels: Array,
        spare: int,
        report: Array | None,
    ) -> None:
        blocks = current_device().limits.blocks(len(undecided.rows), _WARPS)
        per_row = 2 + len(centers) // _CENTERS_PER_DISTANCE
        _RECHECK[self.rows.c_type](
            blocks, _THREADS, self.rows, centers, undecided, spare, per_row, labels, report
        )
        current_device().fill_bytes(undecided.tally, 0)


class SparseAssigner(Assigner):
    rows: CsrRows

    def __init__(self, rows: CsrRows) -> None:
        self.rows = rows

    def start(self, centers: Centers, labels: Array) -> None:
        blocks = current_device().limits.blocks(self.rows.n_rows, _WARPS)
        kernel = _ASSIGN_SPARSE[c_name(self.rows.values.dtype)]
        kernel(blocks, _THREADS, self.rows, centers, centers.transposed(), labels)

    def finish(self) -> bool:
        return False
