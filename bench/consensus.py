"""Restarts of NMF against cuBLAS and scikit-learn. docs/performance.md gives the method."""

import os
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import scipy.sparse
import torch
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from cukern.decomposition import nmf_restarts, survey_ranks

from .consensus_peers import sklearn_restarts
from .nmf import TOL
from .nmf_data import planted
from .nmf_jobs_data import overdispersed_genes
from .nmf_peers import cublas_ms
from .report.records import Row
from .timing import iteration_ms, median_ms

PEERS = ("torch", "scikit-learn")

RESTARTS, RANK, RANKS, GENES = 100, 10, range(5, 14), 2000
#: With what their cases' names end in.
DTYPES = {"float32": "", "float64": " float64"}


def run() -> Iterator[Row]:
    warnings.simplefilter("ignore", ConvergenceWarning)
    torch.backends.cuda.matmul.allow_tf32 = False
    for dtype, suffix in DTYPES.items():
        X = planted(10_000, 2000, 0.1).to(getattr(torch, dtype))
        yield {
            "case": f"iteration 10000x2000 k={RANK} {RESTARTS} restarts{suffix}",
            **iteration(X),
            "peer": f"cuBLAS {dtype} (the two stacked products only)",
            "peer_ms": cublas_ms(X, RANK * RESTARTS) + cublas_ms(X.T, RANK * RESTARTS),
        }
    if folder := os.environ.get("CUKERN_BENCH_DATA"):
        counts = scipy.sparse.csr_array(scipy.sparse.load_npz(Path(folder) / "pbmc3k_counts.npz"))
        prepared = overdispersed_genes(counts, GENES)
        for dtype, suffix in DTYPES.items():
            case = f"pbmc3k {GENES} genes k={RANKS[0]}..{RANKS[-1]} {RESTARTS} restarts{suffix}"
            yield {"case": case, **survey(prepared.astype(dtype))}


def iteration(X: Tensor) -> Row:
    def fit(count: int) -> Any:
        result = nmf_restarts(X, RANK, seeds=range(RESTARTS), max_iter=count, tol=TOL)
        assert (result.n_iter == count).all()
        return result.components

    exact = NMF(RANK, init="random", random_state=RESTARTS - 1, max_iter=1)
    error = difference(fit(1)[-1], exact.fit(X.double().cpu().numpy()).components_)
    if not error < 1e-3:
        raise AssertionError(f"After one iteration, H has an error of {error:.1e}.")
    return {"ms": iteration_ms(fit, many=410), "error": error}


def survey(X: Any) -> Row:
    stored, middle = {"csr": X, "dense": X.toarray()}, [RANKS[len(RANKS) // 2]]
    ours = partial(survey_ranks, n_restarts=RESTARTS, random_state=0)
    seeds = np.random.RandomState(0).randint(1, 2**31 - 1, RESTARTS)[: joblib.cpu_count() // 2 + 1]
    storage = min(
        stored, key=lambda name: median_ms(partial(ours, stored[name], middle), seconds=0)
    )
    peer_storage = min(stored, key=lambda name: sklearn_restarts(stored[name], middle, seeds)[0])

    spectra = {}
    ms = median_ms(lambda: spectra.update(ours(stored[storage], RANKS).spectra))
    peer_ms, theirs = sklearn_restarts(stored[peer_storage], RANKS, seeds)
    sample = (H for rank in RANKS for H in spectra[rank][: len(seeds)])
    # Rounding can send a few restarts to another minimum.
    error = float(np.quantile(list(map(difference, sample, theirs)), 0.9))
    if not error < 1e-2:
        raise AssertionError(f"A tenth of the restarts are over {error:.1e} from scikit-learn's.")
    return {
        "ms": ms,
        "peer": "scikit-learn on every core",
        "peer_ms": peer_ms * RESTARTS,
        "error": error,
        "cores": joblib.cpu_count(),
        "storage": storage,
        "peer_storage": peer_storage,
    }


def difference(result: Any, expected: Any) -> float:
    return float(np.linalg.norm(result - expected) / np.linalg.norm(expected))
