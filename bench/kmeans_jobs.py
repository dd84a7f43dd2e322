"""Whole k-means jobs on realistic data. docs/performance.md gives the method."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cukern.cluster import GpuKMeans, assign_clusters, pack_centers

from . import kmeans, kmeans_jobs_data
from .kmeans_data import blobs, require, wrong_share
from .report.records import Row
from .timing import median_ms, medians_ms

PEERS = kmeans.PEERS

#: Rows, features, clusters and dtype.
SHORT_FITS = (
    (1_000_000, 128, 1024, torch.float16),
    (1_000_000, 768, 4096, torch.float16),
    (10_000_000, 32, 64, torch.float32),
)
SMALL_FITS = ((150, 4, 3), (5000, 20, 8))


def run() -> Iterator[Row]:
    torch.backends.cuda.matmul.allow_tf32 = False
    data = kmeans_jobs_data
    yield fit("default fit patches k=1024", data.patches(), 1024)
    yield fit("default fit colors k=256", data.colors(), 256)
    yield fit("default fit embeddings k=4096 max_iter=100", data.embeddings(), 4096, max_iter=100)
    yield fit("default fit places k=2000 max_iter=50", data.places(), 2000, max_iter=50, tol=0)
    case = "random start colors k=256 max_iter=20"
    yield fit(case, data.colors(), 256, init="random", n_init=1, max_iter=20)
    yield outlier()
    yield from (short_fit(*shape) for shape in SHORT_FITS)
    yield from (small_fit(*shape) for shape in SMALL_FITS)
    yield from serving(4096, 768, 65_536)
    yield transform(1_000_000, 128, 1024)


def fit(case: str, rows: Tensor, n_clusters: int, **options: Any) -> Row:
    model = GpuKMeans(n_clusters, random_state=0, **options)
    ms = median_ms(partial(model.fit, rows))
    centers = torch.as_tensor(model.cluster_centers_, device=rows.device)
    require(wrong_share(rows, centers, model.labels_) == 0, "a label is not the nearest center")
    return {"case": case, "ms": ms, "n_iter": model.n_iter_, "inertia": model.inertia_}


def outlier() -> Row:
    case = "default fit outlier k=256 max_iter=50"
    spoiled, clean = (
        fit(case, kmeans_jobs_data.noise(outlier=each), 256, max_iter=50) for each in (True, False)
    )
    require(spoiled["inertia"] < 1.005 * clean["inertia"], "the outlier has spoiled the fit")
    return spoiled | {"peer": "the same rows without the outlier", "peer_ms": clean["ms"]}


def short_fit(n_rows: int, n_features: int, n_clusters: int, dtype: torch.dtype) -> Row:
    rows, start = (each.to(dtype) for each in blobs(n_rows, n_features, n_clusters))
    kmeans.check_fit(rows, start)
    fits = (
        partial(each, rows, iterations=kmeans.ITERATIONS)
        for each in (kmeans.our_fit, kmeans.flashlib_fit)
    )
    ms, peer_ms = medians_ms(*fits, prepare=start.clone)
    shape = f"{kmeans.describe(rows, n_clusters)} {str(dtype).removeprefix('torch.')}"
    case = f"{kmeans.ITERATIONS} iterations {shape}"
    return {"case": case, "ms": ms, "peer": "flashlib", "peer_ms": peer_ms}


def small_fit(n_rows: int, n_features: int, n_clusters: int) -> Row:
    rows = np.random.default_rng(0).gamma(2, size=(n_rows, n_features))
    case = f"default fit from NumPy {n_rows}x{n_features} k={n_clusters} n_init=10"
    return kmeans.against_sklearn(case, rows, n_clusters=n_clusters, n_init=10, random_state=0)


def model_and_rows(n_rows: int, n_features: int, n_clusters: int) -> tuple[Any, Tensor, Tensor]:
    """Return a model, its centers as a tensor, and other rows of the same kind."""
    points = kmeans_jobs_data.embeddings(n_clusters + n_rows, n_features)
    model = GpuKMeans(n_clusters)
    model.cluster_centers_ = points[:n_clusters].cpu().numpy()
    return model, points[:n_clusters], points[n_clusters:]


def serving(n_rows: int, n_features: int, n_clusters: int) -> Iterator[Row]:
    model, centers, rows = model_and_rows(n_rows, n_features, n_clusters)
    calls = partial(model.predict, rows), partial(assign_clusters, rows, pack_centers(centers))
    for call in calls:
        require(wrong_share(rows, centers, call()) == 0, "a label is not the nearest center")
    shape = kmeans.describe(rows, n_clusters)
    yield {"case": f"predict {shape}", "ms": median_ms(calls[0])}
    yield {
        "case": f"assign with packed centers {shape}",
        "ms": median_ms(calls[1]),
        "peer": "torch.cdist and argmin",
        "peer_ms": median_ms(lambda: torch.cdist(rows, centers).argmin(1)),
    }


def transform(n_rows: int, n_features: int, n_clusters: int) -> Row:
    model, centers, rows = model_and_rows(n_rows, n_features, n_clusters)
    exact = (rows[-256:, None].double() - centers).norm(dim=2)
    found = model.transform(rows)[-256:].double()
    require(torch.allclose(found, exact, rtol=1e-7, atol=0), "a distance has lost digits")
    return {
        "case": f"transform {kmeans.describe(rows, n_clusters)} float32",
        "ms": median_ms(partial(model.transform, rows)),
        "peer": "torch.cdist",
        "peer_ms": median_ms(partial(torch.cdist, rows, centers)),
    }
