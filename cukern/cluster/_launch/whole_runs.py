"""Launchers that give one block the whole seeding, or the whole run, of a small problem."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._linalg import DenseRows, Weights
from ..._runtime import FLOAT_DTYPES, Array, DType, Kernel, ceil_div, current_device, round_up
from ..._runtime.signature import c_name
from .rows import gather
from .sums import Sums

_ELEMENTS = tuple(map(c_name, FLOAT_DTYPES))
#: Centers and trials are measured so many at a time.
AT_ONCE = 8
#: The most values of a run's centers, which stay in shared memory.
MOST_CENTER_VALUES = 6144

_SEED = Kernel(
    "kmeans/batched/seed_problems.cu",
    "seed_problems",
    [*product(_ELEMENTS, ["false"]), *product(_ELEMENTS[1:], ["true"])],
)
_WHOLE_RUNS = Kernel(
    "kmeans/batched/whole_runs.cu",
    "whole_runs",
    _ELEMENTS,
    shared=lambda *_: 8 * MOST_CENTER_VALUES,
)


@dataclass(frozen=True)
class ProblemShape:
    """The struct Problems of raw_kernels/kmeans/batched/problems.cuh."""

    scales: Array
    n_rows: int
    n_clusters: int


@dataclass(frozen=True)
class RunLimits:
    """The struct of raw_kernels/kmeans/batched/whole_runs.cu."""

    max_shift: float
    max_moved_rows: float
    max_iter: int
    give_up: int = 1000


def screens_trials(rows: DenseRows) -> bool:
    """Say whether k-means++ ranks its trials in float32 first."""
    is_plain = rows.values.dtype.itemsize < 8 and rows.factors is None
    return is_plain and not current_device().limits.has_fast_float64


def seed_problems(
    rows: DenseRows, weights: Weights, shape: ProblemShape, n_trials: int, draws: NDArray[Any]
) -> Array:
    """Return each problem's k-means++ rows in turn, from a row of uniform `draws` for each.

    If `rows` are only one problem's, all have those.
    """
    device, count = current_device(), len(draws)
    closest = device.empty(count * shape.n_rows, np.float64)
    seeds = device.empty(count * shape.n_clusters, np.int32)
    scratch = device.zeros((count, round_up(n_trials, AT_ONCE), rows.n_features), np.float64)
    _SEED[c_name(rows.values.dtype), str(screens_trials(rows)).lower()](
        *(count, min(ceil_div(shape.n_rows, 4 * 32) * 32, 1024)),
        *(rows, weights, shape, rows.n_rows == shape.n_rows),
        *(device.upload(draws), n_trials, closest, scratch, seeds),
    )
    return seeds


def whole_runs(
    rows: DenseRows, weights: Weights, centers: Array, sums: Sums, limits: RunLimits, dtype: DType
) -> tuple[Array, NDArray[Any]]:
    """Move `centers`, which are (runs, clusters, features), from their starts to their ends.

    Return the runs' labels, and each one's scaled inertia and iterations, or 0 if it failed.
    """
    device, (n_runs, n_clusters, n_features) = current_device(), centers.shape
    transposed, _ = sums.space.centers(gather(rows)).transposed()
    labels, report = device.minus_ones((n_runs, rows.n_rows)), device.empty((n_runs, 2), np.float64)
    _WHOLE_RUNS[c_name(rows.values.dtype)](
        *(n_runs, min(round_up(rows.n_rows, 32), 1024)),
        *(rows, transposed, weights, sums, limits, sums.space.scale, dtype == np.float32),
        *(centers, labels, report),
        shared=8 * round_up(n_clusters, AT_ONCE) * n_features,
    )
    return labels, device.download(report)
