"""Runs restarts side by side in batches. Each restart leaves its batch when it has converged."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._linalg import Stack
from ..._runtime import ceil_div, current_device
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


def run_restarts(
    model: Any, data: Data, seeds: NDArray[Any], batch_size: int, progress: Progress
) -> Restarts:
    """Fit a GpuNMF with each seed as its `random_state`."""
    rank, count = int(model.n_components), len(seeds)
    components = np.empty((count, rank, data.matrix.n_columns), data.result_dtype)
    n_iter, errors = np.empty(count, np.int64), np.empty(count)
    stop = replace(stop_of(model), verbose=False)
    for batch in np.array_split(np.arange(count), ceil_div(count, batch_size)):
        fit = fit_seeds(model, data, Stack(rank, len(batch), batched=True), seeds[batch].tolist())
        n_iter[batch] = _converge(fit, stop, progress)
        progress.problem = fit.check() or progress.problem
        if model.normalize:
            fit.normalize()
        components[batch], errors[batch] = fit.components(), fit.errors()
        del fit
    return Restarts(components, n_iter, errors)


def _converge(fit: Fit, stop: Stop, progress: Progress) -> NDArray[np.int64]:
    """Leave each member of `fit` as it was when it converged, and return when that was.

    It is copied out at once, but idles in the stack until dropping it pays.
    """
    device, method, rule = current_device(), fit.method, fit.rule(stop)
    stack = method.stack
    finished = [device.empty(factor.shape, factor.dtype) for factor in (fit.W, fit.Ht)]
    n_iter = np.zeros(stack.members, np.int64)
    places = np.arange(stack.members)  # In `finished`, of the members that are left.
    # Ctrl-C cannot empty the device's queue, so each iteration waits for the one before.
    pace = device.mailbox((1,), np.uint8)
    while True:
        running, idled = np.ones(len(places), bool), 0
        for converged in fit.steps(rule, stop.max_iter):
            ended = np.flatnonzero(running & (converged | (fit.n_iter == stop.max_iter)))
            if len(ended):
                stack.copy(ended, places[ended], (fit.W, finished[0]), (fit.Ht, finished[1]))
                n_iter[places[ended]], running[ended] = fit.n_iter, False
            pace.read()
            pace.post()
            progress.report(stack.rank, fit.n_iter, len(ended))
            idled += int(np.count_nonzero(~running))
            if not running.any() or idled >= _RESTACK_COST * len(places):
                break
        kept = np.flatnonzero(running)
        if not len(kept):
            (fit.W, fit.Ht), fit.method = finished, method
            return n_iter
        fit.keep(kept)
        rule.keep(kept)
        places = places[kept]
