"""Lloyd's algorithm."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._runtime import FLOAT64, Array
from ..._shards import Sharded
from .._launch.furthest import greatest_first
from .._launch.rows import Centers
from .._launch.sums import Change, Sums
from .blockwise import AnyShard
from .shard import is_compared


@dataclass(frozen=True)
class StoppingRule:
    """Either limit may be None, to never stop for that reason."""

    max_iter: int
    #: In the scaled units of `Change.shift`. A batch has an array, with one for each problem.
    max_shift: Any
    max_moved_rows: float | None = None

    def labels_converged(self, change: Change) -> bool:
        return self.max_moved_rows is not None and change.moved_rows <= self.max_moved_rows

    def centers_converged(self, shift: Any) -> Any:
        return self.max_shift is not None and shift <= self.max_shift


@dataclass(frozen=True)
class Run:
    centers: NDArray[Any]
    labels: Array | Sharded
    inertia: float
    n_iter: int


def lloyd(
    shard: AnyShard, sums: Sums, centers: Centers, dtype: np.dtype[Any]
) -> Iterator[tuple[Centers, Change]]:
    """Yield each iteration's new centers, without end. The shard must be assigned to `centers`.

    An iteration ends by starting the next assignment, and the next update is queued behind it, so
    the device has work whenever the host waits. To stop, finish assigning: its labels then
    belong to the centers last yielded.
    """

    def update() -> Centers:
        shard.add_to(sums)
        return sums.move_centers(centers, dtype)

    while True:
        moved, moved_earlier = update(), 0
        if shard.finish_assigning():  # The update missed some rows.
            moved_earlier = sums.change().moved_rows
            moved = update()
        shard.start_assigning(moved)
        change = sums.change()
        shift = change.shift
        if change.empty_clusters:
            moved, shift = _relocate_empty_clusters(shard, sums, centers, dtype)
            shard.assign(moved)
        centers = moved
        yield centers, Change(shift, change.empty_clusters, moved_earlier + change.moved_rows)


def _relocate_empty_clusters(
    shard: AnyShard, sums: Sums, centers: Centers, dtype: np.dtype[Any]
) -> tuple[Centers, float]:
    """Redo an update with each empty cluster given one of the rows furthest from their centers.

    Among few rows, which one goes to which cluster is the order that `numpy.argpartition` leaves
    them in. That is scikit-learn's rule, and only the same call on all the distances can follow it.
    """
    empty = np.flatnonzero(sums.cluster_weights() == 0)
    if is_compared(shard.n_rows):
        rows, distances = shard.furthest(centers, shard.n_rows)
        rows = rows[np.argpartition(distances, -len(empty))[: -len(empty) - 1 : -1]]
    else:
        rows, distances = shard.furthest(centers, len(empty))
        rows = rows[greatest_first(distances, len(empty))]
    labels = shard.recount(rows, empty, sums) if distances.max() > 0 else None
    moved = sums.move_centers(centers, dtype)
    change = sums.change()
    if change.empty_clusters:
        moved, change = _park_empty_clusters(sums, centers, moved, change)
    if labels is not None:
        shard.recount(rows, labels, sums)
    return moved, change.shift


def _park_empty_clusters(
    sums: Sums, centers: Centers, moved: Centers, change: Change
) -> tuple[Centers, Change]:
    """Put the clusters that are still empty on top of the heaviest, as scikit-learn does."""
    cluster_weights, values = sums.cluster_weights(), moved.download(FLOAT64)
    heaviest = values[cluster_weights.argmax()]
    steps = heaviest * centers.scale - values[cluster_weights == 0] * centers.scale
    values[cluster_weights == 0] = heaviest
    return sums.space.upload(values), replace(change, shift=change.shift + float((steps**2).sum()))
