"""NMF against cuBLAS, cuSPARSE, torchnmf and scikit-learn. docs/performance.md gives the method."""

import os
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import torch
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits
from torch import Tensor

from cukern import GpuNMF

from .nmf_data import as_scipy, compressed, exact_iteration, planted
from .nmf_peers import cublas_ms, cusparse_ms, torchnmf_ms
from .report.records import Row
from .timing import elapsed_ms, iteration_ms, median_ms

PEERS = ("torch", "torchnmf", "scikit-learn")

CUBLAS = "cuBLAS float32 (the two products only)"
CUSPARSE = "cuSPARSE best algorithm (the two products only)"
#: Rows, features and density, with their ranks.
DENSE = {(100_000, 2000, 1.0): (16, 64, 128, 144, 512), (10_000, 2000, 0.1): (10,)}
SPARSE = {(200_000, 20_000, 0.05): (16, 64)}
#: So small that no fit stops, but the stopping rule is still computed.
TOL = 1e-30


def run() -> Iterator[Row]:
    warnings.simplefilter("ignore", ConvergenceWarning)
    torch.backends.cuda.matmul.allow_tf32 = False
    yield from iterations()
    if folder := os.environ.get("CUKERN_BENCH_DATA"):
        for path in sorted(Path(folder).glob("*.npz")):
            for dtype in ("float32", "float64"):
                yield whole_fit(path.stem, scipy.sparse.load_npz(path).astype(dtype))


def iterations() -> Iterator[Row]:
    for shape, ranks in DENSE.items():
        yield from dense(planted(*shape), ranks)
    X = planted(100_000, 2000)
    for rank in 16, 64:
        ours = iteration(X, X, rank, beta=1)
        case = f"KL iteration dense 100000x2000 k={rank}"
        yield {"case": case, **ours, "peer": "torchnmf", "peer_ms": torchnmf_ms(X, rank, beta=1)}
    for shape, ranks in SPARSE.items():
        yield from sparse(shape, ranks)


def dense(X: Tensor, ranks: Sequence[int]) -> Iterator[Row]:
    for rank in ranks:
        case = f"iteration dense {len(X)}x{X.shape[1]} k={rank}"
        peer_ms = cublas_ms(X, rank) + cublas_ms(X.T, rank)
        ours = iteration(X, X, rank)
        yield {"case": case, **ours, "peer": CUBLAS, "peer_ms": peer_ms}


def sparse(shape: tuple[int, int, float], ranks: Sequence[int]) -> Iterator[Row]:
    X = planted(*shape)
    sides = compressed(X), compressed(X.T)
    on_host = as_scipy(sides[0])
    for rank in ranks:
        case = f"iteration csr {shape[0]}x{shape[1]} {shape[2]:.0%} k={rank}"
        peer_ms = sum(cusparse_ms(side, rank) for side in sides)
        ours = iteration(X, on_host, rank)
        yield {"case": case, **ours, "peer": CUSPARSE, "peer_ms": peer_ms}


def iteration(X: Tensor, given: Any, rank: int, beta: int = 2) -> Row:
    """Time fits of `given`, which is X as a tensor or as a sparse matrix."""
    scale = 2 * float(X[:1000].mean() / rank) ** 0.5
    W, Ht = (scale * torch.rand(side, rank, device=X.device) for side in X.shape)
    start = {"W": W.cpu().numpy(), "H": Ht.T.contiguous().cpu().numpy()}
    options = {"init": "custom", "solver": "cd" if beta == 2 else "mu", "beta_loss": beta}

    def fit(count: int) -> GpuNMF:
        model = GpuNMF(rank, max_iter=count, tol=TOL, **options).fit(given, **start)
        assert model.n_iter_ == count
        return model

    exact = exact_iteration(X, W, Ht, beta)[1].T.cpu().numpy()
    error = float(np.linalg.norm(fit(1).components_ - exact) / np.linalg.norm(exact))
    if not error < 1e-3:
        raise AssertionError(f"After one iteration, H has an error of {error:.1e}.")
    return {"ms": iteration_ms(fit, many=310), "error": error}


def whole_fit(name: str, X: scipy.sparse.csr_array) -> Row:
    ours, theirs = (kind(10, random_state=0, max_iter=1000) for kind in (GpuNMF, NMF))
    ms = median_ms(partial(ours.fit, X))
    with threadpool_limits(1):  # Its sparse products use one thread anyway, and more slow the rest.
        peer_ms = elapsed_ms(partial(theirs.fit, X))
    ratio = float(ours.reconstruction_err_ / theirs.reconstruction_err_)
    if not abs(ratio - 1) < 1e-3:
        raise AssertionError(f"The error on {name} is {ratio} times scikit-learn's.")
    difference = np.linalg.norm(ours.components_ - theirs.components_)
    return {
        "case": f"{name} {X.shape[0]}x{X.shape[1]} {X.dtype}",
        "ms": ms,
        "peer": "scikit-learn",
        "peer_ms": peer_ms,
        "n_iter": ours.n_iter_,
        "peer_n_iter": theirs.n_iter_,
        "difference": float(difference / np.linalg.norm(theirs.components_)),
    }
