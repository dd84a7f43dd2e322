"""Picks the form in which a sparse X is multiplied, from the shapes and the device's limits."""

from enum import Enum, auto
from typing import NamedTuple

from ..._linalg import Banded, CsrRows, Dense, DenseRows, Operator, Sparse, padded
from ..._linalg.banded import LINE_BYTES, banded_bytes, count_strips
from ..._linalg.csr import expand, table_size
from ..._linalg.tiling import divided_block, is_tiled
from ..._runtime import FLOAT32, DType, Limits

#: A dense copy has at most so many values for each stored one, or more if it stays small.
_MOST_GROWTH, _MOST_SMALL_GROWTH, _SMALL_VALUES = 4, 16, 2**29
#: Restarts are priced at this width, because their bits must not depend on their batch.
_RESTART_WIDTH = 1024
#: For each 16 bytes of a panel. With fewer entries, a product would wait for its longest bundle.
LEAST_BANDED_ENTRIES = 2**20
_LEAST_BANDED_SIDE = 512


class Form(Enum):
    CSR = auto()
    BANDED = auto()
    DENSE = auto()


class Size(NamedTuple):
    n_rows: int
    n_columns: int
    entries: int
    dtype: DType

    @property
    def sides(self) -> tuple[tuple[int, int], ...]:
        """The shapes of the matrix and of its transpose."""
        return (self.n_rows, self.n_columns), (self.n_columns, self.n_rows)


def choose_form(size: Size, rank: int | None, beta: float, limits: Limits) -> Form:
    """Return the form whose products should be quickest. Restarts have no `rank`."""
    width = _RESTART_WIDTH if rank is None else padded(rank)
    row_bytes = width * size.dtype.itemsize
    # The clock cycles that a multiprocessor of an H100 takes for a product.
    cycles = {Form.CSR: size.entries * max(1.5, row_bytes / 60) * (1 if beta == 2 else 2)}
    if beta == 2 and _suits_bands(size, min(row_bytes, LINE_BYTES), limits):
        cycles[Form.BANDED] = size.entries * max(0.6, row_bytes / 100)
    if _suits_tiles(size, rank, beta, limits):
        arithmetic = width / (300 if size.dtype == FLOAT32 else 85) * (1 if beta == 2 else 2)
        cycles[Form.DENSE] = (
            size.n_rows * size.n_columns * max(size.dtype.itemsize / 14, arithmetic)
        )
    return min(cycles, key=cycles.__getitem__)


def form_bytes(form: Form, size: Size, limits: Limits) -> int:
    """Return the most that this form takes, beside the CSR matrix that it is made from."""
    n_rows, n_columns, entries, dtype = size
    if form is Form.DENSE:
        return n_rows * n_columns * dtype.itemsize
    table = 4 * table_size(n_rows, n_columns, entries, limits)
    # The transpose, the table that makes it, and two cuts of each side into pieces.
    transposing = entries * (dtype.itemsize + 4 + 2) + table + 96 * (n_rows + n_columns)
    if form is Form.CSR:
        return transposing
    # The transpose is dropped once it is in bundles, before its product has partial sums.
    forward, backward = (LINE_BYTES * count_strips(*side, limits) for side in size.sides)
    bundles = sum(banded_bytes(*side, entries, dtype, limits) for side in size.sides)
    return bundles + forward + max(transposing, backward + 2 * entries)


def operator_of(rows: DenseRows | CsrRows, form: Form = Form.CSR) -> Operator:
    if isinstance(rows, DenseRows):
        return Dense.of(rows.values)
    if form is Form.DENSE:
        return Dense.of(expand(rows))
    return Banded(Sparse(rows)) if form is Form.BANDED else Sparse(rows)


def _suits_bands(size: Size, panel_bytes: int, limits: Limits) -> bool:
    """The strips must be long enough for their sums to cost less than their entries."""
    strips = max(count_strips(*side, limits) for side in size.sides)
    return (
        min(size.n_rows, size.n_columns) >= _LEAST_BANDED_SIDE
        and size.entries >= LEAST_BANDED_ENTRIES * (panel_bytes // 16)
        and size.entries >= strips * max(8, panel_bytes // 8)
    )


def _suits_tiles(size: Size, rank: int | None, beta: float, limits: Limits) -> bool:
    values = size.n_rows * size.n_columns
    growth = _MOST_SMALL_GROWTH if values <= _SMALL_VALUES else _MOST_GROWTH
    if values > growth * size.entries or not all(is_tiled(*side) for side in size.sides):
        return False
    if size.dtype != FLOAT32:
        return beta == 2 and limits.has_fast_float64
    return beta == 2 or (beta == 1 and bool(divided_block(rank or 1, limits)))
