"""scikit-learn's restarts, one to a core. Its workers import this, so it needs no GPU library."""

import itertools
import time
import warnings
from collections.abc import Sequence
from typing import Any

import joblib
from numpy.typing import NDArray
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning


def sklearn_restarts(
    X: Any, ranks: Sequence[int], seeds: Sequence[int]
) -> tuple[float, list[NDArray[Any]]]:
    """Return what one seed at every rank adds to the time of all cores, in ms, and each fit's H."""
    cores, fits = joblib.cpu_count(), itertools.product(ranks, seeds)
    with joblib.parallel_config("loky", n_jobs=cores, inner_max_num_threads=1):
        results = joblib.Parallel()(joblib.delayed(_restart)(X, *each) for each in fits)
    times, components = zip(*results, strict=True)
    return sum(times) / cores / len(seeds), list(components)


def _restart(X: Any, rank: int, seed: int) -> tuple[float, NDArray[Any]]:
    model = NMF(rank, init="random", random_state=seed, max_iter=1000)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        start = time.perf_counter()
        model.fit(X)
        return 1e3 * (time.perf_counter() - start), model.components_
