"""Exact labels for dense rows: a screen on the tensor cores, and a float64 recheck."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._linalg import DenseRows
from ..._runtime import Array, Kernel, ceil_div, current_device
from ..._shards.budget import ROW_ALIGNMENT
from .packing import Frame, Panels
from .rows import SCREENED_TYPES, Centers, PackedRows
from .skipping import Bounds, Skipper
from .tiling import VARIANTS, Selection, Tiling, choose_tiling, most_shared_bytes

_SCREEN = Kernel("kmeans/screen.cu", "screen", VARIANTS, hot=True, shared=most_shared_bytes)
_RECHECK = Kernel("kmeans/recheck.cu", "recheck", SCREENED_TYPES, hot=True)
_MERGE_SPLITS = Kernel("kmeans/recheck.cu", "merge_splits", SCREENED_TYPES)

_THREADS = 256
_WARPS = _THREADS // 32
_GROUP_CENTERS = 64

#: Starting the finer screen costs about as much as this many float64 products.
REFINING_START = 2**25
#: Each row then costs as much as two distances, plus one for every so many centers.
_CENTERS_PER_DISTANCE = 256
_ANY_NUMBER = 2**62

#: Shortlists take 32 bytes, so on large data there is room for only a share of the rows.
MIN_SHORTLISTS = 2**16
_ROWS_PER_SHORTLIST = 8
MIN_REFINING_BYTES = 64 << 20
#: A split of the centers has at least this many tiles times K steps, to be worth its merge.
LEAST_SPLIT_STEPS = 128


@dataclass(frozen=True)
class _UndecidedRows:
    """The struct of raw_kernels/kmeans/undecided.cuh."""

    rows: Array
    shortlists: Array
    #: Has a third number, for the rows that skipping has left to the screen.
    tally: Array
    capacity: int
    n_groups: int = 0

    def against(self, selection: Selection, centers: Panels) -> "_UndecidedRows":
        scored = min(selection.split_tiles * centers.panel_rows, centers.n_rows)
        return replace(self, n_groups=ceil_div(scored, _GROUP_CENTERS))

    @classmethod
    def empty(cls, n_rows: int) -> "_UndecidedRows":
        capacity = min(max(n_rows // _ROWS_PER_SHORTLIST, MIN_SHORTLISTS), n_rows)
        device = current_device()
        rows, shortlists = device.empty(n_rows, np.int32), device.empty((capacity, 4), np.uint64)
        return cls(rows, shortlists, device.zeros(3, np.uint64), capacity)


@dataclass(frozen=True)
class _Assignment:
    centers: Centers
    #: As (splits, rows) if the centers are split, until they are merged into `merged`.
    labels: Array
    merged: Array
    #: Held until the screen has finished, because another stream may own it.
    packed: Panels
    bounds: Bounds


class Screen:
    """Screens on the tensor cores, then rechecks in float64 the rows that stay undecided.

    If that would take too many distances, those rows are first screened again, with operands
    that are split into two float16 parts.
    """

    def __init__(self, rows: DenseRows | PackedRows, panels: Panels, frame: Frame) -> None:
        self.rows, self.panels, self.frame = rows, panels, frame
        #: How many rows the latest screen left undecided, and how many it skipped.
        self.undecided_rows = self.skipped_rows = 0
        self._undecided = _UndecidedRows.empty(rows.n_rows)
        self._report = current_device().mailbox((3,), np.int64)
        self._unfinished: _Assignment | None = None
        self._skipper: Skipper | None = None
        self._is_skipping = False

    def start(self, centers: Centers, labels: Array, *, follows: bool) -> None:
        """`follows` says that `labels` are those of the latest call, for as many centers."""
        device, panels = current_device(), self.panels
        tiling = choose_tiling(panels.k_steps, len(centers), device.limits)
        selection = split_centers(tiling, panels, len(centers))
        packed = packed_centers(centers, self.frame)
        assignment = _Assignment(centers, labels, labels, packed, Bounds())
        if selection.splits > 1:
            parts = device.empty((selection.splits, len(labels)), np.int32)
            assignment = replace(assignment, labels=parts)
            if len(self._undecided.rows) < parts.size:
                self._undecided = _UndecidedRows.empty(parts.size)
        elif follows:
            self._skipper = self._skipper or Skipper(panels, self.frame, len(centers))
            count = self._undecided.tally[2:]
            bounds, unsettled = self._skipper.prepare(centers, labels, count)
            assignment = replace(assignment, bounds=bounds)
            selection = replace(selection, rows=unsettled, count=count)
        else:
            self._skipper = None
        self._is_skipping = selection.rows is not None
        undecided = self._undecided.against(selection, packed)
        _screen(panels, packed, tiling, selection, selection.rows, assignment, undecided)
        self._recheck(assignment, undecided, is_last=False)
        self._unfinished = assignment

    def finish(self) -> bool:
        if self._unfinished is None:
            return False
        assignment, self._unfinished = self._unfinished, None
        self.undecided_rows, too_many, unsettled = self._report.read().tolist()
        self.skipped_rows = self.rows.n_rows - unsettled if self._is_skipping else 0
        if self._skipper and self._is_skipping:
            self._skipper.learn(unsettled)
        if too_many:
            self._refine(assignment, self._undecided.rows[: self.undecided_rows])
        if is_split := assignment.labels is not assignment.merged:
            _MERGE_SPLITS[self.rows.c_type](
                current_device().limits.blocks(self.rows.n_rows, _WARPS),
                _THREADS,
                *(self.rows, assignment.centers, assignment.labels, len(assignment.labels)),
                assignment.merged,
            )
        return bool(too_many) or is_split

    def _refine(self, assignment: _Assignment, undecided_rows: Array) -> None:
        """Work in batches, so that the split panels stay small beside the plain ones."""
        budget = max(self.panels.vec8s.nbytes // 8, MIN_REFINING_BYTES)
        size = max(budget // (3 * self.panels[0:ROW_ALIGNMENT].vec8s.nbytes), 1) * ROW_ALIGNMENT
        wave = ROW_ALIGNMENT * current_device().limits.multiprocessors
        size = min(size // wave * wave or size, len(undecided_rows))
        room = Panels.for_rows(size, self.rows.n_features, split=True)
        self._screen_split(assignment, undecided_rows, room, self.frame)

    def _screen_split(
        self, assignment: _Assignment, undecided_rows: Array, room: Panels, frame: Frame
    ) -> None:
        """Rows that the frame clamps defeat this screen too, and go on to one in the wide frame."""
        centers, size = assignment.centers, min(room.n_rows, len(undecided_rows))
        tiling = choose_tiling(room.k_steps, len(centers), current_device().limits)
        pack = partial(Panels.of_centers, centers, frame, tiling.shape.width, split=True)
        packed = pack()
        selection, is_last = Selection(1, len(packed.vec8s)), frame.zoom == frame.wide_zoom
        undecided = _UndecidedRows.empty(size).against(selection, packed)
        for start in range(0, len(undecided_rows), size):
            picked = undecided_rows[start : start + size]
            panels = room[0 : len(picked)]
            panels.pack_rows(self.rows, frame, picked)
            _screen(panels, packed, tiling, selection, picked, assignment, undecided)
            self._recheck(assignment, undecided, is_last=is_last)
            left, too_many, _ = (0, 0, 0) if is_last else self._report.read().tolist()
            if too_many:
                unbounded = replace(assignment, bounds=Bounds())  # Their units would differ.
                del packed  # The wide frame's centers need their room.
                self._screen_split(unbounded, undecided.rows[:left], room, frame.wide)
                packed = pack()

    def _recheck(
        self, assignment: _Assignment, undecided: _UndecidedRows, *, is_last: bool
    ) -> None:
        """Unless it `is_last`, this gives up on long shortlists, and reports whether it did."""
        device, centers = current_device(), assignment.centers
        spare = _ANY_NUMBER if is_last else REFINING_START // self.rows.n_features
        _RECHECK[self.rows.c_type](
            device.limits.blocks(len(undecided.rows), _WARPS),
            _THREADS,
            *(self.rows, centers, undecided, spare, 2 + len(centers) // _CENTERS_PER_DISTANCE),
            *(assignment.labels, assignment.bounds, None if is_last else self._report.array),
        )
        device.fill_bytes(undecided.tally, 0)
        self._report.post()


def packed_centers(centers: Centers, frame: Frame) -> Panels:
    """Centers keep their panels, which serve again for any rows in the same frame."""
    k_steps, limits = ceil_div(centers.rows.n_features, 16), current_device().limits
    width = choose_tiling(k_steps, len(centers), limits).shape.width
    key = frame.origin, frame.unit, width
    if not isinstance(packed := centers.panels.get(key), Panels):
        centers.panels.clear()
        packed = centers.panels[key] = Panels.of_centers(centers, frame, width)
    return packed


def split_centers(tiling: Tiling, panels: Panels, n_centers: int) -> Selection:
    """Split the centers among the multiprocessors that the rows would leave idle."""
    limits, tiles = current_device().limits, ceil_div(n_centers, tiling.shape.width)
    splits = min(
        limits.multiprocessors // tiling.blocks(max(panels.n_rows, 1), limits),
        tiles * panels.k_steps // LEAST_SPLIT_STEPS,
    )
    split_tiles = ceil_div(tiles, max(splits, 1))
    return Selection(ceil_div(tiles, split_tiles), split_tiles)


def _screen(
    panels: Panels,
    centers: Panels,
    tiling: Tiling,
    selection: Selection,
    picked: Array | None,
    assignment: _Assignment,
    undecided: _UndecidedRows,
) -> None:
    _SCREEN[tiling.variant](
        tiling.blocks(panels.n_rows, current_device().limits) * selection.splits,
        tiling.threads,
        *(panels, centers, tiling, selection, picked),
        *(assignment.labels, undecided, assignment.bounds),
        shared=tiling.shared_bytes,
    )
