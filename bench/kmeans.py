"""k-means against flashlib and scikit-learn. docs/performance.md gives the method."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from flashlib.primitives.kmeans import flash_kmeans
from flashlib.primitives.spectral_clustering.triton.spectral import _kmeans_pp_init_gpu
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from torch import Tensor

from cukern._runtime import origin_of
from cukern._shards import check_matrix
from cukern.cluster import GpuKMeans, assign_clusters, kmeans_plusplus
from cukern.cluster._algorithms.lloyd import lloyd
from cukern.cluster._algorithms.runs import Options
from cukern.cluster._algorithms.setup import fitting

from .kmeans_data import CHECKED_ROWS, blobs, means, nearest, require, wrong_share
from .report.records import Row
from .timing import median_ms

PEERS = ("flashlib", "triton", "torch", "scikit-learn")

ITERATIONS = 10
FLASHLIB = "flashlib (Triton backend)"
BOTH = (torch.float32, torch.float16)
SHAPES = {
    (1_000_000, 128, 1024): BOTH,
    (1_000_000, 768, 4096): BOTH,
    (10_000_000, 32, 64): BOTH[:1],
    (1_000_000, 50, 100): BOTH[:1],
    (4_000_000, 128, 16384): BOTH,
}
FIRST_FIT = """
import time, cupy, sklearn.datasets, cukern
digits = sklearn.datasets.load_digits().data
cupy.empty(1)
start = time.perf_counter()
cukern.GpuKMeans(10, random_state=0).fit(digits)
print(time.perf_counter() - start)
"""


def run() -> Iterator[Row]:
    yield first_fit()
    yield digits_fit()
    for shape, dtypes in SHAPES.items():
        rows, start = blobs(*shape)
        for dtype in dtypes:
            yield iteration(rows, start, dtype)
    rows, start = blobs(*next(iter(SHAPES)))
    yield seeding(rows, len(start))
    yield fit_from_numpy(rows, start)


def describe(rows: Tensor, n_clusters: int) -> str:
    return f"{len(rows)}x{rows.shape[1]} k={n_clusters}"


def flashlib_fit(rows: Tensor, start: Tensor, iterations: int) -> Tensor:
    """Return the labels of its last assignment. It overwrites `start`."""
    labels, _, done = flash_kmeans(
        rows,
        len(start),
        max_iters=iterations,
        tol=0.0,
        init_centroids=start[None],
        backend="triton",
    )
    require(done == iterations, "flashlib stopped early")
    return labels


def our_iterations(rows: Tensor, start: Tensor) -> Row:
    """Time the loop that `GpuKMeans.fit` runs, without the work that a fit does once."""
    origin, values = origin_of(rows), start.float().cpu().numpy()
    options = Options(
        len(start),
        [values],
        ITERATIONS,
        tol=0.0,
        label_tol=None,
        spherical=False,
        packed_only=False,
        verbose=False,
    )
    with origin.running(), fitting(check_matrix(rows, "X"), None, options) as fit:
        shard: Any = fit.shard
        latest, undecided_rows = [], []

        def prepare() -> Iterator[Any]:
            centers = fit.stats.space.upload(values)
            shard.restart()
            shard.assign(centers)
            return lloyd(shard, fit.new_sums(), centers, values.dtype)

        def iterate(iterations: Iterator[Any]) -> None:
            for centers, _ in islice(iterations, ITERATIONS):
                latest[:] = [centers]
                undecided_rows.append(shard.assigner.undecided_rows)
            shard.finish_assigning()

        ms = median_ms(iterate, prepare=prepare) / ITERATIONS
        centers = origin.deliver(latest[0].rows.values)
        labels, counted = origin.deliver(shard.labels), origin.deliver(shard.counted)
    require(wrong_share(rows, centers, labels) == 0, "a label is not the nearest center")
    expected = means(rows, counted, centers)
    require(torch.allclose(centers, expected, rtol=1e-7, atol=1e-12), "a center is not its mean")
    return {"ms": ms, "rechecked": float(np.mean(undecided_rows)) / len(rows)}


def mistakes(rows: Tensor, start: Tensor, dtype: torch.dtype, offset: int) -> Row:
    rows, start = (rows + offset).to(dtype), (start + offset).to(dtype)
    ours = wrong_share(rows, start, assign_clusters(rows[:CHECKED_ROWS], start))
    require(ours == 0, f"a label is wrong at offset {offset}")
    theirs = wrong_share(rows, start, flashlib_fit(rows, start.clone(), 1))
    return {f"wrong_at_{offset}": ours, f"peer_wrong_at_{offset}": theirs}


def iteration(rows: Tensor, start: Tensor, dtype: torch.dtype) -> Row:
    wrong = mistakes(rows, start, dtype, 0) | mistakes(rows, start, dtype, 100)
    rows, start = rows.to(dtype), start.to(dtype)

    def peer_ms(iterations: int) -> float:
        return median_ms(lambda own: flashlib_fit(rows, own, iterations), prepare=start.clone)

    model = GpuKMeans(len(start), init=start, max_iter=ITERATIONS, tol=0, label_tol=None)
    peer_fit_ms = peer_ms(ITERATIONS)
    return {
        "case": f"iteration {describe(rows, len(start))} {str(dtype).removeprefix('torch.')}",
        **our_iterations(rows, start),
        "peer": FLASHLIB,
        # The difference leaves out what the peer does once, as ours does.
        "peer_ms": min(peer_fit_ms / ITERATIONS, (peer_fit_ms - peer_ms(1)) / (ITERATIONS - 1)),
        "fit_ms": median_ms(lambda: model.fit(rows)),
        "peer_fit_ms": peer_fit_ms,
        **wrong,
    }


def seeding(rows: Tensor, n_clusters: int) -> Row:
    def potential(centers: Tensor) -> float:
        return float((rows - centers[nearest(rows, centers)]).square().sum(dtype=torch.float64))

    def theirs() -> Tensor:
        return _kmeans_pp_init_gpu(rows, n_clusters, torch.Generator("cuda").manual_seed(0))

    centers, indices = kmeans_plusplus(rows, n_clusters, random_state=0)
    require(torch.equal(centers, rows[indices]), "a seed is not a row")
    require(potential(centers) < potential(theirs()), "greedy seeds are no better than plain ones")
    return {
        "case": f"k-means++ {describe(rows, n_clusters)} float32",
        "ms": median_ms(lambda: kmeans_plusplus(rows, n_clusters, random_state=0)),
        "peer": "flashlib (one trial a step)",
        "peer_ms": median_ms(theirs),
    }


def against_sklearn(case: str, rows: Any, **parameters: Any) -> Row:
    ours, theirs = GpuKMeans(**parameters), KMeans(**parameters)
    ms, peer_ms = median_ms(lambda: ours.fit(rows)), median_ms(lambda: theirs.fit(rows))
    require(ours.n_iter_ == theirs.n_iter_, "the iterations differ from scikit-learn's")
    require(np.isclose(ours.inertia_, theirs.inertia_, rtol=1e-3), "the inertia differs")
    return {"case": case, "ms": ms, "peer": "scikit-learn", "peer_ms": peer_ms}


def fit_from_numpy(rows: Tensor, start: Tensor) -> Row:
    case = f"fit from NumPy {describe(rows, len(start))} given init 5 iterations"
    parameters = {"n_clusters": len(start), "init": start.cpu().numpy(), "max_iter": 5, "tol": 0}
    return against_sklearn(case, rows.cpu().numpy(), **parameters)


def digits_fit() -> Row:
    case = "fit from NumPy digits 1797x64 k=10"
    return against_sklearn(case, load_digits().data, n_clusters=10, random_state=0)


def first_fit() -> Row:
    with tempfile.TemporaryDirectory() as empty:
        environment = {**os.environ, "CUPY_CACHE_DIR": empty, "CUDA_CACHE_DISABLE": "1"}
        seconds = subprocess.check_output([sys.executable, "-c", FIRST_FIT], env=environment)
    return {"case": "first fit of digits, with an empty kernel cache", "ms": 1e3 * float(seconds)}
