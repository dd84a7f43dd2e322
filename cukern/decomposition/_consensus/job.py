"""What a consensus fit and a survey of ranks share: X on the device, and fits of it."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from ..._estimator import Task
from ..._shards import Matrix
from .._estimator import GpuNMF
from .._nmf.checkpoint import Checkpoint
from .._nmf.fit import Fit
from .._nmf.memory import Budget
from .._nmf.setup import beta_of, check_init, fit_w, load_whole, stop_of
from .spectra import spectra_bytes

#: The parameters of the consensus that are those of its fits.
SOLVER_OPTIONS = (
    *("init", "solver", "beta_loss", "tol", "max_iter"),
    *("alpha_W", "alpha_H", "l1_ratio", "floor", "max_memory"),
)


class Job:
    """`options` is a GpuConsensusNMF, whose rank is ignored."""

    def __init__(self, options: Any, matrix: Matrix) -> None:
        check_init(options)
        self._options, self._matrix = options, matrix
        self.data = load_whole(solver_of(options, 1), matrix)
        self._budget = Budget(matrix, self.data, options.max_memory)
        #: Whether to warn of a fit that reaches `max_iter`. One warning is enough.
        self._warns = True

    @property
    def spare_memory(self) -> float | None:
        """What `max_memory` leaves beside X."""
        limit = self._budget.max_memory
        return limit and limit - self._budget.own_bytes

    def reserve(self, rank: int, n_restarts: int) -> int:
        """Refuse too little memory before any work is done, and return the size of a batch."""
        later = spectra_bytes(n_restarts, rank, self.data.matrix.n_columns)
        return self._budget.batch_size(
            rank, beta_of(self._options), self._options.init, later=later
        )

    def restarts(
        self,
        ranks: Sequence[int],
        earlier: Checkpoint | None,
        task: Task,
        stack: ExitStack,
        seeds: NDArray[Any] | None = None,
    ) -> Checkpoint:
        """Run the restarts of each rank, all with the same seeds.

        An error in that, or before `stack` is left, gets those that have finished.
        """
        count = self._options.n_restarts
        sizes = {rank: self.reserve(rank, count) for rank in sorted(ranks, reverse=True)}
        seeds = draw_seeds(self._options) if seeds is None else seeds
        models = [
            solver_of(self._options, rank).set_params(verbose=self._options.verbose)
            for rank in ranks
        ]
        saved = Checkpoint._begin(models[0], self.data, ranks, seeds, earlier)
        stack.enter_context(saved._handed_back("spectra"))
        self._warns = not saved._finish(models, sizes, self._matrix, self.data, task)
        return saved

    def usages(self, programs: NDArray[Any]) -> Fit:
        fit = fit_w(solver_of(self._options, len(programs)), self.data, programs)
        stop = replace(stop_of(self._options), verbose=False)
        fit.run(stop, Task(), warns=self._warns)
        self._warns &= fit.n_iter < stop.max_iter
        return fit

    def neighbors(self, spectra: NDArray[np.floating]) -> int:
        return max(1, int(self._options.local_neighborhood_size * len(spectra)))


def draw_seeds(options: Any) -> NDArray[Any]:
    """They are those of cNMF for a single rank."""
    return np.asarray(
        check_random_state(options.random_state).randint(1, 2**31 - 1, options.n_restarts)
    )


def solver_of(options: Any, rank: int) -> GpuNMF:
    return GpuNMF(rank, **{name: getattr(options, name) for name in SOLVER_OPTIONS})


def shares_of(usages: NDArray[Any]) -> NDArray[Any]:
    """Scale each row to a sum of 1, unless it is all zeros."""
    totals = usages.sum(axis=1, keepdims=True)
    return np.asarray(usages / np.where(totals > 0, totals, 1))
