"""scikit-learn's stopping rules, each for all the members of a stack at once."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..._linalg import map_columns
from ..._linalg.factors import REALS
from ..._runtime import Array, Kernel, current_device
from ..._runtime.signature import c_name
from ..._shards import Changed, Sharded, each, total
from .iterate import Round

_TRACK_CHANGE = Kernel("nmf/track_change.cu", "track_change", REALS)

_CHECK_EVERY = 10


@dataclass(frozen=True)
class Stop:
    max_iter: int
    tol: float
    #: Whether to print the progress of the first member, which takes rounds of one iteration.
    verbose: bool = False
    #: Whether to judge by how much W changes, as mini-batch NMF does, and not by the solver's rule.
    by_change: bool = False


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


class Change:
    """Follows a single factor, which may be sharded, from one look at it to the next."""

    def __init__(self, factor: Array | Sharded) -> None:
        self._previous = each(map_columns, factor)

    def is_small(self, factor: Array | Sharded, tol: float) -> bool:
        """Say whether it has moved by at most this share of its Frobenius norm."""
        previous = Changed(self._previous) if isinstance(factor, Sharded) else self._previous
        moved, size = total(_track_change, factor, previous)
        return not moved > tol**2 * size  # The caller reports an overflow.


class SmallChange:
    """Stop a single fit when an iteration changes W by at most `tol` of itself."""

    def __init__(self, stop: Stop, W: Array | Sharded) -> None:
        self._tol, self._change = stop.tol, Change(W)

    def converged(self, current: Round, n_iter: int) -> NDArray[np.bool_]:
        W = current.iterates[-1].W.values
        return np.array([[self._tol > 0 and self._change.is_small(W, self._tol)]])

    def keep(self, members: NDArray[Any]) -> None:
        return


def _track_change(factor: Array, previous: Array) -> NDArray[Any]:
    device = current_device()
    blocks = device.limits.blocks(factor.size, 1024)
    sums = device.empty((blocks, 2), np.float64)
    _TRACK_CHANGE[c_name(factor.dtype)](blocks, 256, factor, previous, sums, factor.size)
    return np.asarray(device.download(sums).sum(axis=0))
