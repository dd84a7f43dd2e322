"""Gene programs, missing values and mini-batches. docs/performance.md gives the method."""

import os
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse
import torch
from sklearn.decomposition import MiniBatchNMF
from sklearn.exceptions import ConvergenceWarning

from cukern import GpuGenePrograms, GpuMiniBatchNMF, GpuNMF

from . import nmf_jobs_data
from .kmeans_data import require
from .nmf import TOL
from .nmf_data import planted
from .report.records import Row
from .timing import iteration_ms, median_ms

PEERS = ("scikit-learn", "torch")

#: A mini-batch fit would take 200 passes by default, which is many minutes in scikit-learn.
PASSES = 10


def run() -> Iterator[Row]:
    warnings.simplefilter("ignore", ConvergenceWarning)
    yield missing(planted(100_000, 2000))
    if folder := os.environ.get("CUKERN_BENCH_DATA"):
        counts = scipy.sparse.csr_array(scipy.sparse.load_npz(Path(folder) / "pbmc3k_counts.npz"))
        yield gene_programs("cells", nmf_jobs_data.resampled(counts), 15)
        yield gene_programs("pbmc3k", counts, 7)
        yield mini_batches(nmf_jobs_data.cells(counts))


def missing(X: torch.Tensor, rank: int = 16, share: float = 0.1) -> Row:
    gaps = torch.rand_like(X) < share
    given = X.masked_fill(gaps, torch.nan)

    def fit(values: torch.Tensor, max_iter: int) -> tuple[torch.Tensor, GpuNMF]:
        model = GpuNMF(
            rank, init="random", missing="nan", tol=TOL, max_iter=max_iter, random_state=0
        )
        return model.fit_transform(values), model

    def error_in_gaps(values: torch.Tensor) -> float:
        W, model = fit(values, 50)
        return float((model.inverse_transform(W) - X)[gaps].norm())

    require(error_in_gaps(given) < 1.05 * error_in_gaps(X), "the hidden entries are not recovered")
    return {
        "case": f"iteration dense {len(X)}x{X.shape[1]} k={rank} {share:.0%} missing",
        "ms": iteration_ms(partial(fit, given)),
        "peer": "cukern with nothing missing",
        "peer_ms": iteration_ms(partial(fit, X)),
    }


def gene_programs(name: str, counts: scipy.sparse.csr_array, rank: int) -> Row:
    model = GpuGenePrograms(rank, random_state=0)
    ms = median_ms(partial(model.fit, counts))
    # A mean cell is the programs in their mean shares.
    mean_cell = (counts.T @ (1e6 / counts.sum(axis=1))) / counts.shape[0]
    misfit = np.linalg.norm(model.usages_.mean(axis=0) @ model.spectra_tpm_ - mean_cell)
    require(misfit < 0.1 * np.linalg.norm(mean_cell), "the programs do not add up to the cells")
    return {"case": f"gene programs {name} k={rank} {model.n_restarts} restarts", "ms": ms}


def mini_batches(X: scipy.sparse.csr_array, rank: int = 20, batch_size: int = 8192) -> Row:
    ours, theirs = (
        kind(rank, batch_size=batch_size, max_iter=PASSES, random_state=0)
        for kind in (GpuMiniBatchNMF, MiniBatchNMF)
    )
    ms, start = median_ms(partial(ours.fit, X)), time.perf_counter()
    theirs.fit(X)
    peer_ms = 1e3 * (time.perf_counter() - start)
    require(ours.reconstruction_err_ < 1.005 * theirs.reconstruction_err_, "the fit is worse")
    return {
        "case": f"mini-batch fit cells k={rank} batch_size={batch_size}",
        "ms": ms,
        "steps": ours.n_steps_,
        "peer": "scikit-learn",
        "peer_ms": peer_ms,
        "peer_steps": theirs.n_steps_,
    }
