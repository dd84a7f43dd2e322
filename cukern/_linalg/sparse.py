"""Products of a sparse matrix, or of its transpose, with factors."""

from typing import Any, Self

from numpy.typing import NDArray

from .._runtime import Array, Kernel, cached_property, ceil_div, current_device
from .._runtime.signature import c_name
from .csr import Csr, transpose
from .factors import REALS
from .pieces import TEAMS, CsrPieces, choose_team, cut, longest_piece, team_columns
from .products import LEAST_BASE, UNWEIGHTED, WEIGHTS, Operator, Product, plan_sum, weight_for
from .rows import CsrRows
from .stack import Stack

#: A weight needs a whole row in one team. Without one, narrow panels keep more rows in the cache.
_TEAMS = {weight: TEAMS[:3] if weight == UNWEIGHTED else TEAMS for weight in WEIGHTS}


def _threads(real: str, weight: str) -> int:
    """As many as registers allow: the more teams, the more often a row of the factor serves."""
    return 1024 if (real, weight) == ("float", UNWEIGHTED) else 512


_PRODUCT = Kernel(
    "linalg/products/csr_product.cu",
    "csr_product",
    [
        (real, *team, weight, _threads(real, weight))
        for real in REALS
        for weight, teams in _TEAMS.items()
        for team in teams
    ],
)


class Sparse(Operator):
    """The transpose is a second copy, which is built when it is first needed."""

    def __init__(self, rows: CsrRows, starts: NDArray[Any] | None = None) -> None:
        self.n_rows, self.n_columns, self.dtype = rows.n_rows, rows.n_features, rows.values.dtype
        self.values, self.rows = rows.values, rows
        self.csr = Csr(rows, current_device().download(rows.starts) if starts is None else starts)
        self._cuts: dict[int, CsrPieces] = {}

    @cached_property
    def T(self) -> Self:
        return type(self)(*transpose(self.csr))

    def pieces(self, stack: Stack) -> CsrPieces:
        longest = longest_piece(len(self.values), stack, current_device().limits)
        if longest not in self._cuts:
            self._cuts[longest] = cut(*self.csr, longest)
        return self._cuts[longest].beside(stack)

    def partial_rows(self, stack: Stack) -> int:
        matrix = self.pieces(stack)
        return 0 if matrix.starts is None else matrix.count

    def product(self, stack: Stack, power: float = 0, least_base: float = LEAST_BASE) -> Product:
        device, width, weight = current_device(), stack.width, weight_for(power)
        matrix = self.pieces(stack).beside(stack if power else stack.merged)
        team = choose_team(matrix.pitch, self.dtype, _TEAMS[weight])
        threads = _threads(c_name(self.dtype), weight)
        panels = ceil_div(matrix.pitch, team_columns(team, self.dtype))
        blocks = ceil_div(matrix.count * team[0], threads) * panels * matrix.members
        kernel = _PRODUCT[c_name(self.dtype), *team, weight, threads]
        multiply = kernel.prepare(blocks, threads, matrix, power, least_base)
        partials = total = device.empty((matrix.count, width), self.dtype)
        add_up = None
        if matrix.starts is not None:
            total = device.empty((self.n_rows, width), self.dtype)
            add_up = plan_sum(partials, total, matrix.most_in_a_row, matrix.starts)

        def run(other: Array, own: Array | None = None) -> Array:
            multiply(own, other, partials)
            if add_up:
                add_up()
            return total

        return run
