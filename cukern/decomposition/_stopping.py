"""scikit-learn's stopping rules. Each passes iterates on until one has converged."""

import itertools
import time
from collections.abc import Callable, Iterator

from ._iterate import Iterate

_CHECK_EVERY = 10


def one_ahead(iterates: Iterator[Iterate]) -> Iterator[Iterate]:
    """Queue each iteration before yielding the last, so the device works while the host waits."""
    for current, _ in itertools.pairwise(itertools.chain(iterates, [None])):
        assert current is not None
        yield current


def until_stationary(
    iterates: Iterator[Iterate], tol: float, *, verbose: bool
) -> Iterator[Iterate]:
    """Stop when the projected gradient is at most `tol` of the first iteration's."""
    first = None
    for count, current in enumerate(iterates, 1):
        violation = current.violation()
        first = violation if first is None else first
        if verbose and first:
            print("violation:", violation / first)
        yield current
        if not violation > tol * first:
            if verbose and first:
                print("Converged at iteration", count)
            return


def until_level(
    iterates: Iterator[Iterate],
    error: Callable[[], float],
    tol: float,
    *,
    verbose: bool,
) -> Iterator[Iterate]:
    """Stop when ten iterations have lowered the error by less than `tol` of the start's.

    `error` measures the factors as they stand.
    """
    began = time.perf_counter()
    first = previous = error() if tol > 0 else 0.0
    for count, current in enumerate(iterates, 1):
        yield current
        if tol > 0 and count % _CHECK_EVERY == 0:
            latest = error()
            if verbose:
                seconds = time.perf_counter() - began
                print(f"Epoch {count:02d} reached after {seconds:.3f} seconds, error: {latest:f}")
            if previous - latest < tol * first:
                return
            previous = latest
