"""Mini-batch k-means, after Sculley, with scikit-learn's draws, reassignments and stopping rule."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from ..._runtime import FLOAT64, Array, DType, Kernel, current_device
from .._launch.rows import Centers, threads_for
from .._launch.sums import Sums
from .blockwise import AnyShard

_BLEND_CENTERS = Kernel("kmeans/update/blend_centers.cu", "blend_centers")

#: Light clusters are reassigned whenever this many rows for each cluster have been seen.
_ROWS_BETWEEN_REASSIGNING = 10


@dataclass
class Learner:
    """Mini-batch state: the centers, their accumulated weights and the reassignment counter."""

    centers: Centers
    #: The weight that each center has seen.
    counts: NDArray[Any]
    since_reassigning: int
    batch_size: int
    reassignment_ratio: float
    dtype: DType
    random: RandomState
    verbose: bool

    def step(self, batch: AnyShard, sums: Sums, weight_scale: float = 1.0) -> Array:
        """Learn from a batch that is assigned to the centers. Return their scaled squared moves."""
        device, old = current_device(), self.centers.rows.values
        is_due = self._is_reassigning_due()
        batch.add_to(sums)
        means = sums.means(old, FLOAT64)
        cluster_weights = sums.cluster_weights() / weight_scale
        self.counts = self.counts + cluster_weights
        shares = np.divide(
            cluster_weights,
            self.counts,
            out=np.zeros_like(cluster_weights),
            where=cluster_weights > 0,
        )
        sources, replacements = self._reassign(batch) if is_due else (None, None)

        new, shifts = device.empty(old.shape, np.float64), device.empty(len(old), np.float64)
        _BLEND_CENTERS(
            *(len(old), threads_for(old.shape[1])),
            *(old, means, device.upload(shares), sources, replacements, new, shifts),
            *(old.shape[1], self.dtype == np.float32, sums.space.spherical, sums.space.scale),
        )
        self.centers = sums.space.centers(new)
        return shifts

    def _is_reassigning_due(self) -> bool:
        self.since_reassigning += self.batch_size
        if self.counts.all() and self.since_reassigning < _ROWS_BETWEEN_REASSIGNING * len(
            self.counts
        ):
            return False
        self.since_reassigning = 0
        return True

    def _reassign(self, batch: AnyShard) -> tuple[Array | None, Array | None]:
        """Move the lightest centers to random rows, at most half as many as the batch has."""
        device, counts = current_device(), self.counts
        light = counts < self.reassignment_ratio * counts.max()
        light[counts.argmax()] = False
        if light.sum() > batch.n_rows / 2:
            light[np.argsort(counts)[batch.n_rows // 2 :]] = False
        if not light.any():
            return None, None
        rows = self.random.choice(batch.n_rows, replace=False, size=light.sum())
        if self.verbose:
            print(f"[MiniBatchKMeans] Reassigning {len(rows)} cluster centers.")
        counts[light] = counts[~light].min()  # Or they would be reassigned again at once.
        sources = device.upload(np.where(light, light.cumsum() - 1, -1), np.int32)
        return sources, batch.gather(device.upload(rows, np.int32))


class Sampler:
    """Draws rows as ``RandomState.choice`` does, but adds up their weights only once."""

    def __init__(self, n_rows: int, weights: NDArray[Any] | None, random: RandomState) -> None:
        self._n_rows, self._random, self._ends = n_rows, random, None
        if weights is not None:
            ends = np.cumsum(weights / weights.max())
            self._ends = ends / ends[-1]

    def draw(self, count: int) -> NDArray[Any]:
        uniforms = self._random.random_sample(count)
        if self._ends is None:
            return (uniforms * self._n_rows).astype(np.intp)
        return np.asarray(np.searchsorted(self._ends, uniforms, side="right"))


@dataclass
class EarlyStopping:
    """Stops when the centers barely move, or a running mean of the inertia stops falling."""

    n_steps: int
    #: The weight of each batch in that mean.
    share: float
    max_shift: float | None
    max_no_improvement: int | None
    verbose: bool
    mean: float | None = None
    _least: float = math.inf
    _since_least: int = 0

    def is_over(self, step: int, inertia: float, shifts: Array) -> bool:
        """`step` counts from 1, and `inertia` is the mean over the batch."""
        progress = f"Minibatch step {step}/{self.n_steps}: mean batch inertia: {inertia}"
        if step == 1:  # That inertia is the start's.
            self._say(progress)
            return False
        self.mean = (
            inertia if self.mean is None else self.mean * (1 - self.share) + inertia * self.share
        )
        self._say(f"{progress}, ewa inertia: {self.mean}")
        self._since_least = 0 if self.mean < self._least else self._since_least + 1
        self._least = min(self._least, self.mean)
        if self.max_shift is not None and current_device().download(shifts).sum() <= self.max_shift:
            reason = "small centers change"
        elif self.max_no_improvement is not None and self._since_least >= self.max_no_improvement:
            reason = "lack of improvement in inertia"
        else:
            return False
        self._say(f"Converged ({reason}) at step {step}/{self.n_steps}")
        return True

    def _say(self, message: str) -> None:
        if self.verbose:
            print(message)
