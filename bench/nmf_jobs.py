"""Whole NMF jobs, from matrices as users hold them. docs/performance.md gives the method."""

import os
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cupyx.scipy.sparse
import numpy as np
import scipy.sparse
import torch
from sklearn.exceptions import ConvergenceWarning

from cukern import GpuConsensusNMF, GpuNMF

from . import nmf_jobs_data
from .kmeans_data import require
from .report.records import Row
from .timing import median_ms, medians_ms

PEERS = ("torch",)

RANK = 20


def run() -> Iterator[Row]:
    warnings.simplefilter("ignore", ConvergenceWarning)
    torch.backends.cuda.matmul.allow_tf32 = False
    X = nmf_jobs_data.planted()
    yield from fits({f"default fit from NumPy planted k={RANK}": X}, X)
    if folder := os.environ.get("CUKERN_BENCH_DATA"):
        counts = scipy.sparse.csr_array(scipy.sparse.load_npz(Path(folder) / "pbmc3k_counts.npz"))
        yield from formats(nmf_jobs_data.cells(counts))
        yield consensus(nmf_jobs_data.common_genes(counts))


def formats(X: scipy.sparse.csr_array) -> Iterator[Row]:
    given = {"CSR": X, "CSC": X.tocsc(), "CuPy CSR": cupyx.scipy.sparse.csr_matrix(X)}
    csr, *others = fits({f"default fit cells {name} k={RANK}": given[name] for name in given}, X)
    yield csr
    for row, peer in zip(others, ("cukern on CSR", "cukern on SciPy's CSR"), strict=True):
        require(row["misfit"] == csr["misfit"], f"{row['case']} gives another result than CSR")
        yield row | {"peer": peer, "peer_ms": csr["ms"]}


def fits(cases: dict[str, Any], X: Any) -> Iterator[Row]:
    """Time a fit of each case's matrix, which holds the values of the NumPy or SciPy matrix X."""
    model = GpuNMF(RANK, random_state=0)
    times = medians_ms(*(partial(model.fit, given) for given in cases.values()))
    for (case, given), ms in zip(cases.items(), times, strict=True):
        W = torch.as_tensor(model.fit_transform(given), device="cuda")
        exact = misfit(X, W, torch.as_tensor(model.components_, device="cuda"))
        require(abs(model.reconstruction_err_ / exact - 1) < 1e-6, "the error is not the factors'")
        yield {"case": case, "ms": ms, "n_iter": model.n_iter_, "misfit": model.reconstruction_err_}


def misfit(X: Any, W: torch.Tensor, H: torch.Tensor) -> float:
    """Return the Frobenius distance between X and W H, in float64."""
    squares, step = 0.0, 2**27 // X.shape[1]
    for start in range(0, len(W), step):
        rows = X[start : start + step]
        if scipy.sparse.issparse(rows):
            rows = cupyx.scipy.sparse.csr_matrix(rows).toarray()
        model = W[start : start + step].double() @ H.double()
        squares += float((torch.as_tensor(rows, device="cuda") - model).square().sum())
    return float(np.sqrt(squares))


def consensus(X: scipy.sparse.csr_array, rank: int = 15, restarts: int = 100) -> Row:
    model = GpuConsensusNMF(rank, n_restarts=restarts, density_threshold=2, random_state=0)
    ms = median_ms(partial(model.fit, X))
    W, H = (
        torch.as_tensor(each, device="cuda") for each in (model.transform(X), model.components_)
    )
    single = GpuNMF(rank, random_state=0).fit(X).reconstruction_err_
    require((found := misfit(X, W, H)) < 1.01 * single, "the consensus fits worse than one fit")
    case = f"consensus common genes CSR k={rank} {restarts} restarts"
    return {"case": case, "ms": ms, "misfit": found}
