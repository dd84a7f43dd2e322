"""What a consensus fit and a survey of ranks share: X on the device, and fits of it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from ..._estimator import Task
from ..._shards import Matrix
from .._estimator import GpuNMF
from .._nmf.fit import Fit
from .._nmf.memory import Budget
from .._nmf.progress import Progress
from .._nmf.restarts import Restarts, run_restarts
from .._nmf.setup import beta_of, fit_w, load_whole, stop_of
from .spectra import spectra_bytes


class Job:
    """`options` is a GpuConsensusNMF, whose rank is ignored."""

    def __init__(self, options: Any, matrix: Matrix) -> None:
        self._options = options
        self.data = load_whole(options, matrix)
        self._budget = Budget(matrix, self.data, options.max_memory)
        #: Whether to warn of a fit that reaches `max_iter`. One warning is enough.
        self._warns = True

    def reserve(self, rank: int, n_restarts: int) -> int:
        """Refuse too little memory before any work is done, and return the size of a batch."""
        later = spectra_bytes(n_restarts, rank, self.data.matrix.n_columns)
        return self._budget.batch_size(rank, beta_of(self._options), "random", later=later)

    def restarts(self, ranks: Sequence[int], task: Task) -> list[Restarts]:
        """Run the restarts of each rank. They have the same seeds, which are cNMF's."""
        count = self._options.n_restarts
        sizes = {rank: self.reserve(rank, count) for rank in sorted(ranks, reverse=True)}
        seeds = check_random_state(self._options.random_state).randint(1, 2**31 - 1, count)
        with Progress(count * len(ranks), stop_of(self._options), task) as progress:
            results = [
                run_restarts(
                    solver_of(self._options, rank), self.data, seeds, sizes[rank], progress
                )
                for rank in ranks
            ]
        self._warns = not progress.unfinished
        return results

    def usages(self, programs: NDArray[Any]) -> Fit:
        fit = fit_w(solver_of(self._options, len(programs)), self.data, programs)
        stop = replace(stop_of(self._options), verbose=False)
        fit.run(stop, Task(), warns=self._warns)
        self._warns &= fit.n_iter < stop.max_iter
        return fit

    def neighbors(self, spectra: NDArray[np.floating]) -> int:
        return max(1, int(self._options.local_neighborhood_size * len(spectra)))


def solver_of(options: Any, rank: int) -> GpuNMF:
    shared = "solver", "beta_loss", "tol", "max_iter", "max_memory"
    return GpuNMF(rank, init="random", **{name: getattr(options, name) for name in shared})
