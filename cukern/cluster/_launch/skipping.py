"""Finds the rows whose labels cannot have changed, so that the screen can skip them."""

import math
from dataclasses import dataclass

import numpy as np

from ..._runtime import Array, Kernel, cached_property, ceil_div, current_device, round_up
from .packing import Frame, Panels
from .rows import Centers
from .tiling import VARIANTS, choose_tiling, most_shared_bytes

_MEASURE_MOVES = Kernel("kmeans/skipping/find_movers.cu", "measure_moves")
_PICK_MOVERS = Kernel("kmeans/skipping/find_movers.cu", "pick_movers")
_SCORE_MOVERS = Kernel(
    "kmeans/skipping/score_movers.cu", "score_movers", VARIANTS, hot=True, shared=most_shared_bytes
)
_LIST_UNSETTLED = Kernel("kmeans/skipping/list_unsettled.cu", "list_unsettled")

_THREADS = 256
_ROWS_PER_THREAD = 4

#: A screen of fewer rows times centers times K steps takes no longer than a few launches.
LEAST_WORK = 2**30
#: With fewer centers, scoring the movers would take nearly as long as scoring all.
LEAST_CENTERS_FOR_MOVERS = 513
_CENTERS_PER_MOVER = 32
#: Failed attempts to skip may add this share to the time of the screens.
MOST_WASTE = 0.045


@dataclass(frozen=True)
class Bounds:
    """The struct of raw_kernels/kmeans/skipping/bounds.cuh."""

    upper: Array | None = None
    lower: Array | None = None
    zoom: float = 1.0


class Skipper:
    """Keeps the bounds of one array of labels from each assignment to the next.

    Skipping is tried now and then, and goes on for as long as it pays. It never changes a label.
    """

    def __init__(self, panels: Panels, frame: Frame, n_centers: int) -> None:
        self._panels, self._frame = panels, frame
        self._n_movers = 0
        if n_centers >= LEAST_CENTERS_FOR_MOVERS:
            self._n_movers = min(round_up(n_centers // _CENTERS_PER_MOVER, 16), n_centers - 1)
        # As shares of a whole screen: what it costs to list the rows, where reading them counts as
        # 300 centers, and what it costs the screen to write their bounds.
        listing = min(0.05 + 300 / n_centers, 0.35)
        bounding = 256 / max(n_centers, 64) / (panels.k_steps + 2)
        self._most_unsettled = (1 - listing) / (1 + bounding) * panels.n_rows
        self._pause = math.ceil((listing + 2 * bounding) / MOST_WASTE)
        is_long = panels.n_rows * max(n_centers, 256) * (panels.k_steps + 2) >= LEAST_WORK
        #: The assignments until the next one that keeps bounds.
        self._waiting = self._pause if is_long else math.inf
        #: The centers that the bounds hold for.
        self._centers: Centers | None = None

    def prepare(self, centers: Centers, labels: Array, count: Array) -> tuple[Bounds, Array | None]:
        """Return the bounds for the screen to write, and the rows to screen, or None for all.

        `count` gets the number of those rows.
        """
        before, self._centers = self._centers, None
        if self._waiting > 1:
            self._waiting -= 1
            return Bounds(), None
        self._centers = centers
        if before is None:
            return self._bounds, None
        return self._bounds, self._list_unsettled(before, centers, labels, count)

    def learn(self, unsettled_rows: int) -> None:
        """Take a pause if the latest attempt did not pay."""
        if unsettled_rows > self._most_unsettled:
            self._waiting = self._pause

    @cached_property
    def _bounds(self) -> Bounds:
        upper, lower = (current_device().empty(self._panels.n_rows, np.float32) for _ in range(2))
        return Bounds(upper, lower, self._frame.zoom)

    def _list_unsettled(
        self, before: Centers, centers: Centers, labels: Array, count: Array
    ) -> Array:
        device, n_rows, n_centers = current_device(), len(labels), len(centers)
        moves, drift = device.empty(n_centers, np.float32), device.empty(1, np.float32)
        movers = device.empty(self._n_movers, np.int32)
        blocks = device.limits.blocks(n_centers, _THREADS // 32)
        _MEASURE_MOVES(blocks, _THREADS, before.rows, centers, self._bounds, moves)
        _PICK_MOVERS(blocks, _THREADS, moves, n_centers, len(movers), movers, drift)
        scores = self._least_scores(centers, movers) if self._n_movers else None
        unsettled = device.empty(n_rows, np.int32)
        _LIST_UNSETTLED(
            ceil_div(n_rows, _THREADS * _ROWS_PER_THREAD),
            _THREADS,
            *(labels, n_rows, self._bounds, moves, drift, scores, unsettled, count),
        )
        return unsettled

    def _least_scores(self, centers: Centers, movers: Array) -> Array:
        device, panels = current_device(), self._panels
        tiling = choose_tiling(panels.k_steps, len(movers), device.limits)
        packed = Panels.of_centers(centers, self._frame, tiling.shape.width, movers)
        scores = device.empty(panels.n_rows, np.float32)
        _SCORE_MOVERS[tiling.variant](
            tiling.blocks(panels.n_rows, device.limits),
            tiling.threads,
            *(panels, packed, tiling, scores),
            shared=tiling.shared_bytes,
        )
        return scores
