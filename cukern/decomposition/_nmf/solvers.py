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


def plan_sums(
    matrix: Operator, stack: Stack, beta: float, unit: float
) -> Callable[[Array, Array], Sums]:
    """Return what takes the other factor and then this one, whose rows are the matrix's."""
    if beta == 2:
        product_and_gram = matrix.product_and_gram(stack)
        return lambda other, own: product_and_gram(other)
    numerators = matrix.product(stack, beta - 2, LEAST_BASE * unit)
    all_ones = ones(1 if beta == 1 else matrix.n_rows, matrix.n_columns, matrix.dtype)
    denominators = all_ones.product(stack, beta - 1, LEAST_BASE * unit)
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


def multiplicative_update(factor: Array, update: Update, beta: float, unit: float) -> Improve:
    """Févotte and Idier's update, with scikit-learn's guards. It changes `factor` in place."""
    power = 1 / (2 - beta) if beta < 1 else 1 / (beta - 1) if beta > 2 else 1
    clears = beta < 1 or (beta == 1 and not update.is_w)
    negligible = float(np.finfo(np.float64).eps) * math.sqrt(unit) if clears else 0.0
    blocks = current_device().limits.blocks(update.rows * update.width, 256, per_multiprocessor=64)
    step = 0 if beta == 1 else update.width
    rescale = _RESCALE[c_name(update.dtype)].prepare(blocks, 256, update, step, power, negligible)
    times_gram = Dense.of_members(factor, update).product(update) if beta == 2 else None

    def improve(factor: Array, sums: Sums) -> Factor:
        rescale(factor, sums[0], times_gram(sums[1]) if times_gram else sums[1])
        return Factor(factor)

    return improve
