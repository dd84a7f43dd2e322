"""Tells the user how the restarts are getting on."""

from typing import Self

from sklearn.exceptions import ConvergenceWarning

from ..._estimator import Task, warn
from ..._runtime import progress_bar
from .stopping import Stop


class Progress:
    """A bar and scikit-learn's callbacks while restarts run, and one warning of a kind after."""

    def __init__(self, total: int, stop: Stop, task: Task, *, is_shown: bool = True) -> None:
        self._stop, self._task = stop, task
        self._total, self.unfinished = total, 0
        self.problem: str | None = None
        self._bar = progress_bar(total, "restart", verbose=stop.verbose, is_hidden=not is_shown)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._bar.close()
        if failure is None and self.problem:
            warn(self.problem)
        if failure is None and self.unfinished:
            warn(
                f"{self.unfinished} of {self._total} restarts reached max_iter="
                f"{self._stop.max_iter}. Increase it to improve convergence.",
                ConvergenceWarning,
            )

    def report(self, rank: int, n_iter: int, ended: int) -> None:
        """Note that a batch has made an iteration, with which some of its restarts have ended."""
        if n_iter == self._stop.max_iter and self._stop.tol > 0:
            self.unfinished += ended
        self._bar.set_postfix_str(f"rank {rank}, iteration {n_iter}", refresh=False)
        self._bar.update(ended)
        for _ in range(ended):
            self._task.begin("restart").end(dict)
