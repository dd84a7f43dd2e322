"""Streamed, Dask, batched and mini-batch k-means. docs/performance.md gives the method."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import cupy
import dask.array
import distributed
import numpy as np
import torch
from flash_kmeans.kmeans_triton_impl import batch_kmeans_Euclid
from sklearn.cluster import MiniBatchKMeans

from cukern.cluster import GpuKMeans, GpuMiniBatchKMeans, k_means_batched

from .kmeans_data import blobs, require, wrong_share
from .report.records import Row
from .timing import elapsed_ms, iteration_ms, median_ms

PEERS = ("flash-kmeans", "triton", "torch", "distributed", "scikit-learn")

FEW_ROWS, TIMES, N_FEATURES, N_CLUSTERS = 6_400_000, 10, 128, 1024
BUDGET, ITERATIONS, DASK_CHUNKS = 4e9, 6, 4
PROBLEMS = 96, 100_000, 8, 256


class Stopwatch(list[float]):
    """A callback that notes when each iteration ends."""

    def setup(self, estimator: Any, context: Any) -> None: ...
    def teardown(self, estimator: Any, context: Any) -> None: ...
    def on_fit_task_begin(self, estimator: Any, context: Any) -> None: ...

    def on_fit_task_end(self, estimator: Any, context: Any) -> None:
        if context.task_name == "iteration":
            self.append(time.perf_counter())


def run() -> Iterator[Row]:
    yield batched(*PROBLEMS)
    rows, start = (each.cpu().numpy() for each in blobs(FEW_ROWS, N_FEATURES, N_CLUSTERS))
    yield mini_batches(rows[:1_000_000], start)
    resident, resident_ms = timed_fit(rows, start)
    yield on_dask(rows, start, resident, resident_ms)
    for copies in 1, TIMES:
        yield streamed(np.tile(rows, (copies, 1)), start, resident)


def timed_fit(rows: Any, start: Any, **options: Any) -> tuple[GpuKMeans, float]:
    """Return the model, and the median time of its iterations after the first."""
    model = GpuKMeans(len(start), init=start, max_iter=ITERATIONS, tol=0, label_tol=None, **options)
    model.set_callbacks(ends := Stopwatch()).fit(rows)
    return model, 1e3 * float(np.median(np.diff(ends)))


def streamed(rows: Any, start: Any, resident: GpuKMeans) -> Row:
    """`rows` are copies of those that `resident` was fitted to, so they have the same means."""
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        model, ms = timed_fit(rows, start, max_memory=BUDGET)
    require(pool.total_bytes() <= BUDGET, "the fit took more than max_memory")
    require((model.labels_.reshape(-1, FEW_ROWS) == resident.labels_).all(), "the labels differ")
    pinned = torch.empty(2**30, dtype=torch.uint8, pin_memory=True)
    copy_ms = median_ms(partial(torch.empty_like(pinned, device="cuda").copy_, pinned))
    return {
        "case": f"streamed iteration {len(rows)}x{N_FEATURES} k={N_CLUSTERS} float32",
        "ms": ms,
        "peer": "one pinned host-to-device copy of the data",
        "peer_ms": copy_ms * rows.nbytes / len(pinned),
        "gib": pool.total_bytes() / 2**30,
    }


def on_dask(rows: Any, start: Any, resident: GpuKMeans, resident_ms: float) -> Row:
    with distributed.Client(n_workers=2, host="127.0.0.1", dashboard_address=None) as client:
        parts = client.scatter(np.split(rows, DASK_CHUNKS), hash=False)
        shape = len(rows) // DASK_CHUNKS, N_FEATURES
        chunks = [dask.array.from_delayed(part, shape, rows.dtype) for part in parts]
        model, ms = timed_fit(dask.array.concatenate(chunks), start)
    require(np.array_equal(model.cluster_centers_, resident.cluster_centers_), "the centers differ")
    return {
        "case": f"Dask iteration {len(rows)}x{N_FEATURES} k={N_CLUSTERS} float32",
        "ms": ms,
        "peer": "cukern without Dask",
        "peer_ms": resident_ms,
    }


def batched(count: int, n_rows: int, n_features: int, n_clusters: int) -> Row:
    rows = torch.randn(count, n_rows, n_features, device="cuda")
    start = rows[:, :n_clusters].contiguous()

    def ours(iterations: int) -> Any:
        return k_means_batched(rows, n_clusters, init=start, max_iter=iterations, tol=0)

    def theirs(iterations: int) -> Any:
        return batch_kmeans_Euclid(rows, n_clusters, iterations, init_centroids=start.clone())

    result = ours(21)
    require((result.n_iter == 21).all(), "a problem stopped early")
    for problem in zip(rows, result.cluster_centers, result.labels, strict=True):
        require(wrong_share(*problem) == 0, "a label is not the nearest center")
    return {
        "case": f"batched iteration {count} problems {n_rows}x{n_features} k={n_clusters} float32",
        "ms": iteration_ms(ours, 1, 21),
        "peer": "flash-kmeans",
        "peer_ms": iteration_ms(theirs, 1, 21),
    }


def mini_batches(rows: Any, start: Any) -> Row:
    options = {"init": start, "max_iter": 1, "batch_size": 8192, "max_no_improvement": None}
    kinds = GpuMiniBatchKMeans, MiniBatchKMeans
    ours, theirs = (kind(len(start), random_state=0, **options) for kind in kinds)
    ms, peer_ms = median_ms(partial(ours.fit, rows)), elapsed_ms(partial(theirs.fit, rows))
    require(ours.inertia_ < 1.01 * theirs.inertia_, "the inertia is above scikit-learn's")
    return {
        "case": f"mini-batch fit {len(rows)}x{N_FEATURES} k={N_CLUSTERS} float32",
        "ms": ms,
        "peer": "scikit-learn",
        "peer_ms": peer_ms,
    }
