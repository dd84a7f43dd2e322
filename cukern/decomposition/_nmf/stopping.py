"""scikit-learn's stopping rules, each for all the members of a stack at once."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .iterate import Round

_CHECK_EVERY = 10


@dataclass(frozen=True)
class Stop:
    max_iter: int
    tol: float
    #: Whether to print the progress of the first member, which takes rounds of one iteration.
    verbose: bool = False


class Rule(Protocol):
    def converged(self, current: Round, n_iter: int) -> NDArray[np.bool_]:
        """Judge a round that starts with iteration `n_iter`, as (iterations, members)."""

    def keep(self, members: NDArray[Any]) -> None:
        """Forget all other members."""


class ProjectedGradient:
    """Stop when the projected gradient is at most `tol` of the first iteration's."""

    def __init__(self, stop: Stop) -> None:
        self._stop = stop
        self._first = np.empty(0)

    def converged(self, current: Round, n_iter: int) -> NDArray[np.bool_]:
        violations = current.violations()
        if n_iter == 1:
            self._first = violations[0]
        with np.errstate(invalid="ignore", over="ignore"):  # The caller reports an overflow.
            converged = ~(violations > self._stop.tol * self._first)
        if self._stop.verbose and self._first[0]:
            print("violation:", float(violations[0, 0]) / float(self._first[0]))
            if converged[0, 0]:
                print("Converged at iteration", n_iter)
        return converged

    def keep(self, members: NDArray[Any]) -> None:
        self._first = self._first[members]


class LossPlateau:
    """Stop when ten iterations have lowered the error by less than `tol` of the start's.

    `errors` measures the factors as they stand.
    """

    def __init__(self, stop: Stop, members: int, errors: Callable[[], NDArray[Any]]) -> None:
        self._stop, self._errors = stop, errors
        self._began = time.perf_counter()
        self._first = self._previous = errors() if stop.tol > 0 else np.zeros(members)

    def converged(self, current: Round, n_iter: int) -> NDArray[np.bool_]:
        if not self._stop.tol > 0 or n_iter % _CHECK_EVERY:
            return np.zeros((1, len(self._first)), bool)
        previous, latest = self._previous, self._errors()
        self._previous = latest
        if self._stop.verbose:
            seconds = time.perf_counter() - self._began
            print(f"Epoch {n_iter:02d} reached after {seconds:.3f} seconds, error: {latest[0]:f}")
        with np.errstate(invalid="ignore", over="ignore"):
            return np.asarray([previous - latest < self._stop.tol * self._first])

    def keep(self, members: NDArray[Any]) -> None:
        self._first, self._previous = self._first[members], self._previous[members]
