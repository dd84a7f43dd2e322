"""The two ways to improve one factor, in every member of a stack, while the other stays fixed.

Each first takes sums over the data, which add up across shards of the other factor's rows, and
then makes the new factor from them.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ..._linalg import LEAST_BASE, Dense, Operator, Stack, map_columns, ones
from ..._linalg.factors import REALS, TEAM_LANES, team_lanes
from ..._runtime import Array, DType, Kernel, Mailbox, current_device
from ..._runtime.signature import c_name

_TEAM_ROWS = {"float": 3, "double": 1}

_SWEEP = Kernel(
    "nmf/hals_sweep.cu",
    "hals_sweep",
    [(real, lanes, _TEAM_ROWS[real]) for real in REALS for lanes in TEAM_LANES],
    hot=True,
)
_RESCALE = Kernel("nmf/rescale.cu", "rescale", REALS)

Sums = tuple[Array, Array]


class Shuffler(Protocol):
    def permutation(self, rank: int, /) -> NDArray[Any]: ...


class Factor(NamedTuple):
    #: An array, or for W a `Sharded`.
    values: Any
    #: The violations of the sweeps of its round, as (sweeps, members, blocks).
    report: Mailbox | None = None


class Loss(NamedTuple):
    """What a solver minimizes, and so which sums it takes over the data."""

    solver: str = "cd"
    beta: float = 2.0
    #: The unit of X in which the guards of multiplicative updates are measured.
    unit: float = 1.0
    #: Whether X has missing values, which are left out.
    is_masked: bool = False

    @property
    def takes_grams(self) -> bool:
        """Such sums depend on the other factor alone. The rest are numerators and denominators."""
        return self.beta == 2 and not (self.is_masked and self.solver == "mu")

    @property
    def shares_denominators(self) -> bool:
        return self.beta == 1 and not self.is_masked

    @property
    def power(self) -> float:
        """That of a multiplicative update's ratio, which makes sure that the loss falls."""
        return 1 / (2 - self.beta) if self.beta < 1 else 1 / (self.beta - 1) if self.beta > 2 else 1

    def negligible(self, *, is_w: bool) -> float:
        """Return the value under which a multiplicative update gives zero."""
        clears = self.beta < 1 or (self.beta == 1 and not is_w)
        return float(np.finfo(np.float64).eps) * math.sqrt(self.unit) if clears else 0.0


@dataclass(frozen=True, kw_only=True)
class Update(Stack):
    """A stack, with what else the solvers need to know of it."""

    rows: int
    dtype: DType
    l1: float
    l2: float
    floor: float
    is_w: bool
    round_length: int

    def new_factor(self) -> Array:
        return current_device().empty((self.rows, self.width), self.dtype)


Improve = Callable[[Array, Sums], Factor]


def plan_sums(matrix: Operator, stack: Stack, loss: Loss) -> Callable[[Array, Array], Sums]:
    """Return what takes the other factor and then this one, whose rows are the matrix's."""
    if loss.takes_grams:
        product_and_gram = matrix.product_and_gram(stack)
        return lambda other, own: product_and_gram(other)
    numerators = matrix.product(stack, loss.beta - 2, LEAST_BASE * loss.unit)
    rows = 1 if loss.shares_denominators else matrix.n_rows
    counted = matrix.observed or ones(rows, matrix.n_columns, matrix.dtype)
    denominators = counted.product(stack, loss.beta - 1, LEAST_BASE * loss.unit)
    return lambda other, own: (numerators(other, own), denominators(other, own))


def places(update: Update, blocks: int) -> Iterator[tuple[Factor, Array]]:
    """Yield each sweep's result and where it writes its violations. They recur after two rounds."""
    shape = update.round_length, update.members, blocks
    reports = [current_device().mailbox(shape, np.float64) for _ in range(2)]
    return itertools.cycle(
        [
            (Factor(update.new_factor(), report), report.array[turn : turn + 1])
            for report in reports
            for turn in range(update.round_length)
        ]
    )


def coordinate_descent(update: Update) -> Improve:
    """HALS. Each result is good until the round after the next."""
    device, real, lanes = current_device(), c_name(update.dtype), team_lanes(update.pitch)
    threads = 256 if lanes > 4 else 128  # The larger the Gram matrix, the more should share it.
    blocks = device.limits.blocks(
        update.rows, threads // lanes * _TEAM_ROWS[real], per_multiprocessor=32
    )
    sweep = _SWEEP[real, lanes, _TEAM_ROWS[real]].prepare(update.members * blocks, threads, update)
    targets = places(update, blocks)

    def improve(factor: Array, sums: Sums) -> Factor:
        swept, violations = next(targets)
        sweep(factor, *sums, swept.values, violations)
        return swept

    return improve


def shuffled(improve: Improve, stack: Stack, randoms: Sequence[Shuffler]) -> Improve:
    """Visit the components in a new order each time, by moving them into that order and back."""
    firsts, padding = stack.columns()[:, :1], np.arange(stack.rank, stack.pitch)

    def moved(values: Array, order: NDArray[Any]) -> Array:
        return map_columns(values, width=order.size, order=order)

    def improve_shuffled(factor: Array, sums: Sums) -> Factor:
        orders = np.array([np.append(each.permutation(stack.rank), padding) for each in randoms])
        columns = firsts + orders
        gram = moved(sums[1].reshape(1, sums[1].size), orders.T[:, :, None] * stack.width + columns)
        swept = improve(moved(factor, columns), (moved(sums[0], columns), gram))
        return swept._replace(values=moved(swept.values, np.argsort(columns.ravel())))

    return improve_shuffled


def multiplicative_update(factor: Array, update: Update, loss: Loss) -> Improve:
    """Févotte and Idier's update, with scikit-learn's guards. It changes `factor` in place."""
    blocks = current_device().limits.blocks(update.rows * update.width, 256, per_multiprocessor=64)
    step, denominators = plan_denominators(factor, update, loss)
    terms = update, step, loss.power, loss.negligible(is_w=update.is_w)
    rescale = _RESCALE[c_name(update.dtype)].prepare(blocks, 256, *terms)

    def improve(factor: Array, sums: Sums) -> Factor:
        rescale(factor, sums[0], denominators(sums[1]))
        return Factor(factor)

    return improve


def plan_denominators(
    factor: Array, update: Update, loss: Loss
) -> tuple[int, Callable[[Array], Array]]:
    """Return the stride between their rows, and what makes them from the second of the sums."""
    if loss.takes_grams:
        return update.width, Dense.of_members(factor, update).product(update)
    return 0 if loss.shares_denominators else update.width, lambda denominators: denominators
