"""The NMF iteration: one pass over the rows improves W, and takes the sums that then improve H."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ..._linalg import Operator, Stack
from ..._runtime import Array, cached_property, current_device
from .solvers import (
    Factor,
    Improve,
    Shuffler,
    Sums,
    Update,
    coordinate_descent,
    multiplicative_update,
    plan_sums,
    shuffled,
)

_BEFORE_RECORDING = 8


class Penalty(NamedTuple):
    l1: float = 0.0
    l2: float = 0.0


class Method(NamedTuple):
    stack: Stack
    solver: str = "cd"
    beta: float = 2.0
    on_w: Penalty = Penalty()
    on_h: Penalty = Penalty()
    floor: float = 0.0
    update_h: bool = True
    #: The unit of X in which the guards of multiplicative updates are measured.
    unit: float = 1.0
    #: What orders the components of each member's sweeps, if anything does.
    shufflers: tuple[Shuffler, ...] = ()

    def of(self, members: NDArray[Any]) -> "Method":
        shufflers = self.shufflers and tuple(self.shufflers[member] for member in members)
        return self._replace(stack=self.stack.of(len(members)), shufflers=shufflers)

    def improver(self, factor: Array, *, is_w: bool) -> Improve:
        penalty = self.on_w if is_w else self.on_h
        terms = {**vars(self.stack), **penalty._asdict(), "floor": self.floor, "is_w": is_w}
        update = Update(rows=len(factor), dtype=factor.dtype, **terms)
        if self.solver == "mu":
            return multiplicative_update(factor, update, self.beta, self.unit)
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
        self._sums_for_w = plan_sums(matrix, method.stack, method.beta, method.unit)
        self._sums: Sums | None = None

    def improve_w(self, Ht: Array) -> Factor:
        # The sums for the Frobenius loss depend on H alone.
        if self._sums is None or self._method.update_h or self._method.beta != 2:
            self._sums = self._sums_for_w(Ht, self.W.values)
        self.W = self._improve(self.W.values, self._sums)
        return self.W

    def sums_for_h(self, Ht: Array) -> Sums:
        return self._sums_for_h(self.W.values, Ht)

    @cached_property
    def _sums_for_h(self) -> Callable[[Array, Array], Sums]:
        method = self._method
        return plan_sums(self._matrix.T, method.stack, method.beta, method.unit)


class Iterate(NamedTuple):
    W: Factor
    Ht: Factor

    def post(self) -> "Iterate":
        """Mark the point on the stream for which `violations` waits."""
        for factor in self:
            if factor.report:
                factor.report.post()
        return self

    def violations(self) -> NDArray[Any]:
        """Wait for each member's sum of the projected gradient's magnitudes, as sweeps met them."""
        reports = (factor.report for factor in self)
        return np.asarray(sum(report.read().sum(axis=1) for report in reports if report))


def iterate(rows: Rows, start: Array, method: Method) -> Iterator[Iterate]:
    """Yield each iteration's factors, without end and without waiting for the device."""
    Ht = Factor(start)
    improve_h = method.improver(start, is_w=False) if method.update_h else None
    while True:
        W = rows.improve_w(Ht.values)
        if improve_h:
            Ht = improve_h(Ht.values, rows.sums_for_h(Ht.values))
        yield Iterate(W, Ht)


def replayed(iterates: Iterator[Iterate]) -> Iterator[Iterate]:
    """Once a fit has proved long, record two iterations, and from then on launch each as a whole.

    That needs iterations that allocate nothing, and that alternate between two sets of arrays.
    """
    device = current_device()
    yield from itertools.islice(iterates, _BEFORE_RECORDING if device.can_record else None)
    for result, replay in itertools.cycle([device.record(iterates.__next__) for _ in range(2)]):
        replay()
        yield result


def one_ahead(iterates: Iterator[Iterate]) -> Iterator[Iterate]:
    """Queue each iteration before yielding the last, so the device works while the host waits."""
    for current, _ in itertools.pairwise(itertools.chain(iterates, [None])):
        assert current is not None
        yield current
