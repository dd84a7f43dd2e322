"""The NMF iteration: one pass over the rows improves W, and takes the sums that then improve H."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ..._linalg import Dense, Operator, Stack
from ..._runtime import Array, cached_property, ceil_div, current_device
from .missing import masked_descent
from .one_read import OneReadShard, choose_layout
from .solvers import (
    Factor,
    Improve,
    Loss,
    Shuffler,
    Sums,
    Update,
    coordinate_descent,
    multiplicative_update,
    plan_sums,
    shuffled,
)

_BEFORE_RECORDING = 8
#: The iterations in a round of a small fit. Each keeps its own factors until it has been judged.
ROUND_LENGTH = 8
_MOST_ROUND_WORK, _MOST_ROUND_VALUES = 2**26, 2**17


class Penalty(NamedTuple):
    l1: float = 0.0
    l2: float = 0.0


class Method(NamedTuple):
    stack: Stack
    loss: Loss = Loss()
    on_w: Penalty = Penalty()
    on_h: Penalty = Penalty()
    floor: float = 0.0
    update_w: bool = True
    update_h: bool = True
    #: What orders the components of each member's sweeps, if anything does.
    shufflers: tuple[Shuffler, ...] = ()
    #: A round is the iterations that are launched, and then judged, together.
    round_length: int = 1

    def of(self, members: NDArray[Any]) -> "Method":
        shufflers = self.shufflers and tuple(self.shufflers[member] for member in members)
        return self._replace(stack=self.stack.of(len(members)), shufflers=shufflers)

    def update(self, factor: Array, *, is_w: bool) -> Update:
        penalty = self.on_w if is_w else self.on_h
        terms = {**vars(self.stack), **penalty._asdict(), "floor": self.floor, "is_w": is_w}
        return Update(rows=len(factor), dtype=factor.dtype, round_length=self.round_length, **terms)

    def improver(self, factor: Array, *, is_w: bool) -> Improve:
        update = self.update(factor, is_w=is_w)
        if self.loss.solver == "mu":
            return multiplicative_update(factor, update, self.loss)
        if self.loss.is_masked:
            return masked_descent(update, self.shufflers)
        improve = coordinate_descent(update)
        return shuffled(improve, self.stack, self.shufflers) if self.shufflers else improve


class Rows(Protocol):
    """The rows of X, with those of W."""

    def improve_w(self, Ht: Array) -> Factor: ...

    def sums_for_h(self, Ht: Array) -> Sums: ...


class Shard:
    """`Rows` that are on this device."""

    def __init__(self, matrix: Operator, W: Array, method: Method) -> None:
        self._matrix = matrix
        self.W = Factor(W)
        self._method = method
        self._improve = method.improver(W, is_w=True)
        self._sums_for_w = plan_sums(matrix, method.stack, method.loss)
        self._sums: Sums | None = None

    def improve_w(self, Ht: Array) -> Factor:
        if self._sums is None or self._method.update_h or not self._method.loss.takes_grams:
            self._sums = self._sums_for_w(Ht, self.W.values)
        self.W = self._improve(self.W.values, self._sums)
        return self.W

    def sums_for_h(self, Ht: Array) -> Sums:
        return self._sums_for_h(self.W.values, Ht)

    @cached_property
    def _sums_for_h(self) -> Callable[[Array, Array], Sums]:
        method = self._method
        return plan_sums(self._matrix.T, method.stack, method.loss)


class FixedShard:
    """`Rows` on this device whose W stays as it is."""

    def __init__(self, matrix: Operator, W: Array, method: Method) -> None:
        self._W, self._loss = W, method.loss
        self._sums_for_h = plan_sums(matrix.T, method.stack, method.loss)
        self._sums: Sums | None = None

    def improve_w(self, Ht: Array) -> Factor:
        return Factor(self._W)

    def sums_for_h(self, Ht: Array) -> Sums:
        if self._sums is None or not self._loss.takes_grams:
            self._sums = self._sums_for_h(self._W, Ht)
        return self._sums


def suits_rounds(n_rows: int, n_columns: int, width: int) -> bool:
    """Say whether a fit's iterations are short and its factors small."""
    is_short = n_rows * n_columns * width <= _MOST_ROUND_WORK
    return is_short and (n_rows + n_columns) * width <= _MOST_ROUND_VALUES


def shard_of(matrix: Operator, W: Array, method: Method) -> Rows:
    if not method.update_w:
        return FixedShard(matrix, W, method)
    is_plain = method.loss.solver == "cd" and not method.shufflers and not method.stack.batched
    if (
        isinstance(matrix, Dense)
        and is_plain
        and method.update_h
        and (layout := choose_layout(matrix, method.stack.pitch))
    ):
        return OneReadShard(matrix, W, method.update(W, is_w=True), layout)
    return Shard(matrix, W, method)


class Iterate(NamedTuple):
    W: Factor
    Ht: Factor


class Round(NamedTuple):
    iterates: list[Iterate]

    def post(self) -> "Round":
        """Mark the point on the stream for which `violations` waits."""
        for factor in self.iterates[-1]:
            if factor.report:
                factor.report.post()
        return self

    def violations(self) -> NDArray[Any]:
        """Wait for the sums of the projected gradient's magnitudes, as (iterations, members)."""
        reports = (factor.report for factor in self.iterates[-1])
        return np.asarray(sum(report.read().sum(axis=2) for report in reports if report))


def iterate(
    rows: Rows, start: Array, method: Method, improve_h: Improve | None = None
) -> Iterator[Round]:
    """Yield rounds of iterations, without end and without waiting for the device.

    `improve_h` takes the place of the solver's own update.
    """
    Ht = Factor(start)
    if method.update_h:
        improve_h = improve_h or method.improver(start, is_w=False)
    while True:
        iterates = []
        for _ in range(method.round_length):
            W = rows.improve_w(Ht.values)
            if improve_h:
                Ht = improve_h(Ht.values, rows.sums_for_h(Ht.values))
            iterates.append(Iterate(W, Ht))
        yield Round(iterates)


def replayed(rounds: Iterator[Round], round_length: int) -> Iterator[Round]:
    """Once a fit has proved long, record two rounds, and from then on launch each as a whole.

    That needs rounds that alternate between two sets of arrays.
    """
    device = current_device()
    before = ceil_div(_BEFORE_RECORDING, round_length) if device.can_record else None
    yield from itertools.islice(rounds, before)
    for result, replay in itertools.cycle(device.record(rounds.__next__) for _ in range(2)):
        replay()
        yield result


def one_ahead(rounds: Iterator[Round]) -> Iterator[Round]:
    """Queue each round before yielding the last, so the device works while the host waits."""
    for current, _ in itertools.pairwise(itertools.chain(rounds, [None])):
        assert current is not None
        yield current
