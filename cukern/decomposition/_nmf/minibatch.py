"""Mini-batch NMF by scikit-learn's steps: multiplicative updates on consecutive batches."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._estimator import Task
from ..._linalg import Banded, Dense, Operator, Sparse, column_sums, grams, to_factor
from ..._linalg.factors import REALS
from ..._runtime import Array, Kernel, ceil_div, current_device
from ..._runtime.signature import c_name
from ..._shards import Blocks, Matrix
from ..._shards.budget import has_room, own_bytes
from ..._shards.loading import Loading
from .blockwise import ShardedMatrix, on_host, rows_of, upload_for
from .data import Data
from .divergence import divergences
from .fit import Fit
from .iterate import Method, Penalty, Rows, Shard, iterate
from .memory import SingleFitFootprint
from .setup import fit_w
from .solvers import Factor, Sums, plan_denominators
from .stopping import Change, Stop
from .storage import Form, operator_of

_BLEND = Kernel("nmf/blend_update.cu", "blend_update", REALS)


class History(NamedTuple):
    """The running numerators and denominators of H, and what is left of them after a step."""

    numerators: NDArray[Any]
    denominators: NDArray[Any]
    decay: float

    @classmethod
    def at_start(cls, H: NDArray[Any], decay: float, method: Method, unit: float) -> "History":
        """scikit-learn's are H and ones. `unit` is that of X in which we measure those."""
        weight, loss = unit ** (method.loss.beta - 0.5), method.loss
        return cls(H * (weight * unit ** (0.5 / loss.power - 0.5)), np.full_like(H, weight), decay)


class RunningUpdate:
    """Improves the transpose of H in place. `method` has the penalties for all of `n_rows`."""

    def __init__(self, Ht: Array, history: History, method: Method, n_rows: int) -> None:
        self._method, self._decay = method, history.decay
        self._running = [to_factor(each.T, Ht.dtype) for each in history[:2]]
        self._update = method.update(Ht, is_w=False)
        self._stride, self._denominators = plan_denominators(Ht, self._update, method.loss)
        self._all_rows = n_rows
        #: Those of the current batch.
        self.n_rows = n_rows

    @property
    def penalty(self) -> Penalty:
        return Penalty(*(each * self.n_rows / self._all_rows for each in self._method.on_h))

    def __call__(self, Ht: Array, sums: Sums) -> Factor:
        loss, update = self._method.loss, replace(self._update, **self.penalty._asdict())
        for_zero_sum = math.sqrt(loss.unit) * loss.shares_denominators
        blend = _Blend(
            self._decay, loss.power, loss.negligible(is_w=False), for_zero_sum, self._stride
        )
        blocks = current_device().limits.blocks(Ht.size, 256, per_multiprocessor=64)
        arrays = Ht, sums[0], self._denominators(sums[1]), *self._running
        _BLEND[c_name(Ht.dtype)](blocks, 256, *arrays, update, blend)
        return Factor(Ht)

    def history(self) -> History:
        rank = self._method.stack.rank
        above, below = (
            current_device().download(each)[:, :rank].T.copy() for each in self._running
        )
        return History(above, below, self._decay)


class _Blend(NamedTuple):
    decay: float
    power: float
    negligible: float
    for_zero_sum: float
    denominator_stride: int


@dataclass(frozen=True)
class Schedule:
    batch_size: int
    #: `max_iter` counts passes over X, and `tol` is for the change of H in a step.
    stop: Stop
    max_no_improvement: int | None
    #: When to stop finding a batch's W afresh, unless it is updated once from the last pass's.
    fresh: Stop | None


class _Batch(NamedTuple):
    data: Data
    W: Array
    shard: Rows


class Batches:
    """`Rows` that are the next batch at each step.

    The batches of an X that is whole on the device stay there too, if there is room.
    """

    def __init__(
        self, model: Any, matrix: Matrix, fit: Fit, schedule: Schedule, update_h: RunningUpdate
    ) -> None:
        self._model, self._matrix, self._fit = model, replace(matrix, dtype=fit.Ht.dtype), fit
        self._schedule, self._update_h = schedule, update_h
        size, n_rows = schedule.batch_size, matrix.n_rows
        self._spans = itertools.cycle(
            slice(first, min(first + size, n_rows)) for first in range(0, n_rows, size)
        )
        self._is_sharded = isinstance(fit.data.matrix, ShardedMatrix)
        #: W on the host, if X is not on the device.
        self._W: Any = on_host(fit.W) if self._is_sharded else None
        self._kept: dict[int, _Batch] = {}
        self._keeps = not self._is_sharded and self._has_room()
        self._current: _Batch | None = None
        #: That of the current batch before H is updated, if anything needs it.
        self.cost = 0.0

    def improve_w(self, Ht: Array) -> Factor:
        span, self._current = next(self._spans), None
        batch = self._kept.get(span.start) or self._load(span)
        if self._keeps:
            self._kept[span.start] = batch
        if self._schedule.fresh:
            solved = fit_w(self._model, batch.data, self._fit.components()[0])
            solved.run(self._schedule.fresh, Task())
            current_device().copy(solved.W, batch.W)
        else:
            batch.shard.improve_w(Ht)
        if self._is_sharded:
            self._W[span] = current_device().download(batch.W)
        self._current, self._update_h.n_rows = batch, len(batch.W)
        if self._schedule.max_no_improvement or self._schedule.stop.verbose:
            self.cost = self._cost(batch, Ht)
        return Factor(batch.W)

    def sums_for_h(self, Ht: Array) -> Sums:
        assert self._current
        return self._current.shard.sums_for_h(Ht)

    def finish(self) -> None:
        """Leave W in the fit."""
        self._kept.clear()
        self._current = None
        if self._is_sharded:
            self._fit.W = upload_for(self._fit.data.matrix, self._W)

    def _load(self, span: slice) -> _Batch:
        data = self._fit.data
        if isinstance(data.matrix, ShardedMatrix):
            blocks = Blocks(self._matrix.take(np.arange(span.start, span.stop)))
            rows, W = blocks.only(blocks.rows), current_device().upload(self._W[span])
        else:
            loading = Loading()
            rows, W = loading.rows(_source(data.matrix), span, data.matrix.dtype), self._fit.W[span]
            loading.run()
        operator = operator_of(rows)
        return _Batch(replace(data, matrix=operator), W, Shard(operator, W, self._fit.method))

    def _has_room(self) -> bool:
        matrix, size = self._matrix, self._schedule.batch_size
        count, rank = ceil_div(matrix.n_rows, size), self._fit.method.stack.rank
        footprint = SingleFitFootprint.of(matrix, self._fit.data.form, rank, has_svd=False)
        needed = count * replace(footprint, form=Form.CSR)(size, ceil_div(matrix.entries, count))
        needed += own_bytes(matrix, matrix.n_rows, matrix.entries)
        return self._model.max_memory is None and has_room(2 * needed, None)

    def _cost(self, batch: _Batch, Ht: Array) -> float:
        """Return the loss and the penalties for each row, as scikit-learn counts them."""
        method, operator = self._fit.method, batch.data.matrix
        assert isinstance(operator, Operator)
        stack, loss = method.stack, method.loss
        cost = float(divergences(operator, batch.W, Ht, stack, loss.beta, loss.unit)[0])
        for factor, (l1, l2) in (batch.W, method.on_w), (Ht, self._update_h.penalty):
            cost += l1 and l1 * float(column_sums(factor, stack).sum())
            cost += l2 and l2 * float(grams(factor, stack)[0].trace())
        return cost / len(batch.W)


class EarlyStopping:
    """Stop when a step hardly changes H, or when the smoothed cost has stopped falling."""

    def __init__(self, schedule: Schedule, n_rows: int, n_steps: int, Ht: Array) -> None:
        self._schedule, self._n_rows, self._n_steps = schedule, n_rows, n_steps
        self._change = Change(Ht)
        self._smoothed: float | None = None
        self._least, self._stale_steps = math.inf, 0

    def reached(self, step: int, cost: float, batch_rows: int, Ht: Array) -> bool:
        stop, patience = self._schedule.stop, self._schedule.max_no_improvement
        is_still = stop.tol > 0 and self._change.is_small(Ht, stop.tol)
        where = f"step {step}/{self._n_steps}"
        if step == 1:  # Its cost is that of the start.
            self._say(f"Minibatch {where}: mean batch cost: {cost}")
            return False
        share = batch_rows / (self._n_rows + 1)
        self._smoothed = (
            cost if self._smoothed is None else self._smoothed * (1 - share) + cost * share
        )
        self._say(f"Minibatch {where}: mean batch cost: {cost}, ewa cost: {self._smoothed}")
        self._stale_steps = 0 if self._smoothed < self._least else self._stale_steps + 1
        self._least = min(self._least, self._smoothed)
        if is_still:
            self._say(f"Converged (small H change) at {where}")
        elif is_stale := patience is not None and self._stale_steps >= patience:
            self._say(f"Converged (lack of improvement in objective function) at {where}")
        return is_still or is_stale

    def _say(self, line: str) -> None:
        if self._schedule.stop.verbose:
            print(line)


def run_batches(
    model: Any, matrix: Matrix, fit: Fit, schedule: Schedule, history: History, task: Task
) -> tuple[int, History]:
    """Improve a fit until a stopping rule holds. Return the steps taken, and the new history."""
    n_rows = matrix.n_rows
    most = schedule.stop.max_iter * ceil_div(n_rows, schedule.batch_size)
    update_h = RunningUpdate(fit.Ht, history, fit.method, n_rows)
    batches = Batches(model, matrix, fit, schedule, update_h)
    stopping = EarlyStopping(schedule, n_rows, most, fit.Ht)
    for step, _ in enumerate(iterate(batches, fit.Ht, fit.method, update_h), 1):
        is_done = stopping.reached(step, batches.cost, update_h.n_rows, fit.Ht)
        if task.begin("step").end(fit.attributes) or is_done or step == most:
            break
    batches.finish()
    return step, update_h.history()


def take_step(fit: Fit, history: History) -> History:
    """Improve H once from all of a fit's rows, whose W has been found."""
    fit.method = fit.method._replace(update_w=False, update_h=True)
    update_h = RunningUpdate(fit.Ht, history, fit.method, fit.data.matrix.n_rows)
    next(iterate(rows_of(fit.data.matrix, fit.W, fit.method), fit.Ht, fit.method, update_h))
    return update_h.history()


def _source(matrix: Operator) -> Any:
    """Return what `Loading` cuts rows from."""
    matrix = matrix.sparse if isinstance(matrix, Banded) else matrix
    assert isinstance(matrix, Dense | Sparse)
    return matrix.csr if isinstance(matrix, Sparse) else matrix.values
