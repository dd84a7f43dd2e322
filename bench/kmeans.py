"""k-means against flashlib and scikit-learn. docs/performance.md gives the method."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from flashlib.primitives.kmeans import flash_kmeans
from flashlib.primitives.spectral_clustering.triton.spectral import _kmeans_pp_init_gpu
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from torch import Tensor

from cukern.cluster import GpuKMeans, assign_clusters, kmeans_plusplus

from .kmeans_data import CHECKED_ROWS, blobs, means, nearest, require, wrong_share
from .report.records import Row
from .timing import median_ms, medians_ms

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
    # Our update adds only the rows that moved, and from such a start many more do.
    yield iteration(rows, rows[: len(start)].clone(), torch.float32, " from random rows")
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


def our_fit(rows: Tensor, start: Tensor, iterations: int) -> GpuKMeans:
    return GpuKMeans(len(start), init=start, max_iter=iterations, tol=0, label_tol=None).fit(rows)


def check_fit(rows: Tensor, start: Tensor) -> None:
    before, model = (our_fit(rows, start, count) for count in (ITERATIONS - 1, ITERATIONS))
    require(model.n_iter_ == ITERATIONS, "the fit stopped early")
    centers = torch.as_tensor(model.cluster_centers_, device=rows.device)
    require(wrong_share(rows, centers, model.labels_) == 0, "a label is not the nearest center")
    expected = means(rows, before.labels_, centers)
    require(torch.allclose(centers, expected, rtol=2e-7, atol=1e-12), "a center is not its mean")


def mistakes(rows: Tensor, start: Tensor, dtype: torch.dtype, offset: int) -> Row:
    rows, start = (rows + offset).to(dtype), (start + offset).to(dtype)
    ours = wrong_share(rows, start, assign_clusters(rows[:CHECKED_ROWS], start))
    require(ours == 0, f"a label is wrong at offset {offset}")
    theirs = wrong_share(rows, start, flashlib_fit(rows, start.clone(), 1))
    return {f"wrong_at_{offset}": ours, f"peer_wrong_at_{offset}": theirs}


def iteration(rows: Tensor, start: Tensor, dtype: torch.dtype, remark: str = "") -> Row:
    """Time both libraries' fits of one iteration and of ten. The difference omits the setup."""
    wrong = mistakes(rows, start, dtype, 0) | mistakes(rows, start, dtype, 100)
    rows, start = rows.to(dtype), start.to(dtype)
    check_fit(rows, start)
    fits = (
        partial(fit, rows, iterations=count)
        for fit in (our_fit, flashlib_fit)
        for count in (1, ITERATIONS)
    )
    one_ms, fit_ms, peer_one_ms, peer_fit_ms = medians_ms(*fits, prepare=start.clone)
    ms = (fit_ms - one_ms) / (ITERATIONS - 1)
    peer_ms = (peer_fit_ms - peer_one_ms) / (ITERATIONS - 1)
    name = str(dtype).removeprefix("torch.")
    return {
        "case": f"iteration {describe(rows, len(start))} {name}{remark}",
        "ms": ms,
        "peer": FLASHLIB,
        "peer_ms": min(peer_ms, peer_fit_ms / ITERATIONS),
        "fit_ms": fit_ms,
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
