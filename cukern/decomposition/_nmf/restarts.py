"""Runs restarts side by side in batches. Each restart leaves its batch when it has converged."""

import copy
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..._linalg import Stack
from ..._runtime import DType, ceil_div, current_device
from .data import Data
from .fit import Fit
from .progress import Progress
from .setup import fit_seeds, stop_of
from .stopping import Stop

#: Closing the gaps in a stack costs about as much as this many iterations.
_RESTACK_COST = 4


@dataclass(frozen=True, eq=False)
class Restarts:
    """The result of `nmf_restarts`, in the order of its seeds.

    Attributes
    ----------
    components : numpy.ndarray of shape (n_seeds, n_components, n_features)
    n_iter : numpy.ndarray of shape (n_seeds,)
    reconstruction_err : numpy.ndarray of shape (n_seeds,)
    """

    components: NDArray[Any]
    n_iter: NDArray[np.int64]
    reconstruction_err: NDArray[np.float64]

    @classmethod
    def _unfinished(cls, count: int, rank: int, n_features: int, dtype: DType) -> Self:
        """Return room for results. A restart that has not finished has no iterations."""
        components = np.zeros((count, rank, n_features), dtype)
        return cls(components, np.zeros(count, np.int64), np.full(count, np.nan))

    def _put(self, places: NDArray[Any], found: "Restarts") -> None:
        self.components[places] = found.components
        self.reconstruction_err[places] = found.reconstruction_err
        self.n_iter[places] = found.n_iter  # Last, since an interrupt may come at any line.

    def _take(self, places: NDArray[Any]) -> "Restarts":
        return Restarts(
            self.components[places], self.n_iter[places], self.reconstruction_err[places]
        )


def run_restarts(
    model: Any,
    data: Data,
    seeds: NDArray[Any],
    results: Restarts,
    batch_size: int,
    progress: Progress,
) -> None:
    """Fit a GpuNMF with each seed as its `random_state`, unless `results` has that fit already.

    If this is interrupted or fails, `results` has every restart that had converged.
    """
    stop, left = replace(stop_of(model), verbose=False), np.flatnonzero(results.n_iter == 0)
    for places in np.array_split(left, ceil_div(len(left), batch_size)) if len(left) else ():
        stack = Stack(int(model.n_components), len(places), batched=True)
        batch = _Batch(fit_seeds(model, data, stack, seeds[places].tolist()), model.normalize)
        try:
            batch.converge(stop, progress)
            results._put(places, batch.finished(progress))
        except BaseException:
            with suppress(Exception):  # The device itself may have failed.
                if (done := batch.n_iter > 0).any():
                    results._put(places[done], batch.finished(progress))
            raise
        finally:
            del batch


class _Batch:
    """A member is copied out as it converges, but idles in the stack until dropping it pays."""

    def __init__(self, fit: Fit, normalizes: bool) -> None:
        self._running: Fit | None = fit
        self._normalizes, self._ended = normalizes, copy.copy(fit)
        device = current_device()
        self._ended.W, self._ended.Ht = (device.empty(x.shape, x.dtype) for x in (fit.W, fit.Ht))
        #: When each member converged, or 0.
        self.n_iter = np.zeros(fit.method.stack.members, np.int64)

    def converge(self, stop: Stop, progress: Progress) -> None:
        fit, self._running = self._running, None
        assert fit
        stack, rule = fit.method.stack, fit.rule(stop)
        places = np.arange(stack.members)  # Among all, of the members that are left.
        # Ctrl-C cannot empty the device's queue, so each iteration waits for the one before.
        pace = current_device().mailbox((1,), np.uint8)
        while True:
            running, idled = np.ones(len(places), bool), 0
            for converged in fit.steps(rule, stop.max_iter):
                ended = np.flatnonzero(running & (converged | (fit.n_iter == stop.max_iter)))
                if len(ended):
                    stack.copy(
                        ended, places[ended], (fit.W, self._ended.W), (fit.Ht, self._ended.Ht)
                    )
                    self.n_iter[places[ended]], running[ended] = fit.n_iter, False
                pace.read()
                pace.post()
                progress.report(stack.rank, fit.n_iter, len(ended))
                idled += int(np.count_nonzero(~running))
                if not running.any() or idled >= _RESTACK_COST * len(places):
                    break
            if not len(kept := np.flatnonzero(running)):
                return
            fit.keep(kept)
            rule.keep(kept)
            places = places[kept]

    def finished(self, progress: Progress) -> Restarts:
        """Return the members that have converged, of which there must be some."""
        fit, done = copy.copy(self._ended), np.flatnonzero(self.n_iter)
        if len(done) < len(self.n_iter):
            fit.keep(done)
        progress.problem = fit.check() or progress.problem
        if self._normalizes:
            fit.normalize()
        return Restarts(fit.components(), self.n_iter[done], fit.errors())
