"""How much device memory NMF takes: a single fit for a block of rows, and restarts for a batch."""

from dataclasses import dataclass, replace
from typing import Self

from ..._linalg import Dense, Operator, Stack, ones, padded
from ..._runtime import DType, current_device, round_up
from ..._shards import Matrix
from ..._shards.budget import own_bytes
from .data import Data
from .iterate import ROUND_LENGTH, suits_rounds
from .missing import pairs_width
from .storage import Form, Size, form_bytes
from .svd import OVERSAMPLES

#: Wider batches are no faster.
_MOST_COLUMNS = 2**14
#: Of each factor, while it is running or finished: its versions, products, and float64 copies.
_COPIES = 12
#: Of the pairs of components: their products, packed and not, and their sums in float64 too.
_PAIR_COPIES = 6
#: The tensor cores take a narrow stack at this width.
_NARROWEST = 16
#: Of the float64 sketches of an SVD.
_SKETCHES = 6
#: For the partial sums of products that are cut to fill the multiprocessors.
_BYTES_A_MULTIPROCESSOR = 2**19


@dataclass(frozen=True)
class SingleFitFootprint:
    n_features: int
    dtype: DType
    is_sparse: bool
    rank: int
    has_svd: bool
    #: The form of a sparse X that has this many rows. Blocks of fewer stay CSR.
    form: Form
    all_rows: int
    #: The solver, if X may have missing values.
    masked_solver: str | None = None

    @classmethod
    def of(
        cls,
        matrix: Matrix,
        form: Form,
        rank: int,
        *,
        has_svd: bool,
        masked_solver: str | None = None,
    ) -> Self:
        shape = matrix.n_features, matrix.dtype, matrix.is_sparse
        return cls(*shape, rank, has_svd, form, matrix.n_rows, masked_solver)

    def __call__(self, n_rows: int, entries: int) -> int:
        plain = self._plain(n_rows, entries)
        if not self.masked_solver:
            return plain
        # A dense copy with zeros, the mask, and the sums of a fit that is as wide as the pairs.
        values = n_rows * self.n_features
        rank = pairs_width(self.rank) if self.masked_solver == "cd" else self.rank
        wide = replace(self, is_sparse=False, rank=rank, has_svd=False)
        copies = (2 + self.is_sparse) * values * self.dtype.itemsize
        return plain + copies + wide._plain(n_rows, values, _PAIR_COPIES)

    def _plain(self, n_rows: int, entries: int, copies: int = _COPIES) -> int:
        width, itemsize, limits = padded(self.rank), self.dtype.itemsize, current_device().limits
        form = self.form if n_rows == self.all_rows else Form.CSR
        is_dense = not self.is_sparse or form is Form.DENSE
        sides = n_rows + self.n_features + 2 * width
        if n_rows == self.all_rows and suits_rounds(n_rows, self.n_features, width):
            copies += 2 * (ROUND_LENGTH - 1)
        factors = (copies * width + _NARROWEST) * sides * itemsize
        if self.has_svd:
            width = padded(self.rank + OVERSAMPLES)
            factors = max(factors, (_SKETCHES + 2) * (sides + 2 * width) * width * 8)
        # A product has a partial sum for at least 16 terms, and for at most 8192.
        terms = 2 * (n_rows + width) * (self.n_features + width) * width * 8
        filling = _BYTES_A_MULTIPROCESSOR * limits.multiprocessors
        parts = min(terms // 16, filling + (terms // 8192 if is_dense else 0))
        if not self.is_sparse:
            return factors + parts
        pieces = 2 * entries * itemsize * min(width, 64) // 64 if form is Form.CSR else 0
        size = Size(n_rows, self.n_features, entries, self.dtype)
        return factors + parts + pieces + form_bytes(form, size, limits)


@dataclass(frozen=True)
class Budget:
    """For restarts, whose X is on the device as a whole."""

    source: Matrix
    data: Data
    max_memory: float | None

    @property
    def own_bytes(self) -> int:
        source = replace(self.source, dtype=self.data.matrix.dtype)
        size = Size(source.n_rows, source.n_features, source.entries, source.dtype)
        extra = form_bytes(self.data.form, size, current_device().limits) if source.is_sparse else 0
        return own_bytes(source, source.n_rows, source.entries) + extra

    def spare(self, needed: int) -> float:
        """Return what may be allocated besides X and `needed` bytes. Refuse if that is too many."""
        device = current_device()
        free = max(device.free_bytes() // 2 - needed, 0)
        if self.max_memory is None:
            return free
        least = needed + self.own_bytes + _BYTES_A_MULTIPROCESSOR * device.limits.multiprocessors
        if self.max_memory < least:
            raise ValueError(
                f"max_memory is {self.max_memory:,.0f} bytes, but this call needs at least"
                f" {least:,}, of which X takes {self.own_bytes:,}."
            )
        return min(self.max_memory - least, free)

    def batch_size(self, rank: int, beta: float, init: str | None, *, later: int = 0) -> int:
        """Return how many restarts fit at a time, if `later` bytes fit once they have ended."""
        matrix, stack = self.data.matrix, Stack(rank, batched=True)
        assert isinstance(matrix, Operator)
        sides, itemsize = matrix.n_rows + matrix.n_columns, matrix.dtype.itemsize
        parts = sum(each.partial_rows(stack) for each in _multiplied(matrix, stack, beta))
        member = stack.pitch * itemsize * (_COPIES * (sides + stack.pitch) + parts)
        if beta == 1 and isinstance(matrix, Dense):  # Each member is packed twice, and padded.
            member += 2 * sides * round_up(stack.pitch, 2 * _NARROWEST) * itemsize
        first = member + sides * _NARROWEST * itemsize
        if init != "random":
            first += _SKETCHES * sides * padded(rank + OVERSAMPLES) * 8
        spare = self.spare(max(first, later)) + max(later - first, 0)
        return min(1 + int(spare // member), max(_MOST_COLUMNS // stack.pitch, 1))


def _multiplied(matrix: Operator, stack: Stack, beta: float) -> list[Operator]:
    """Return what an iteration may multiply stacks by."""
    operators: list[Operator] = []
    for side in matrix, matrix.T:
        denominators = ones(1 if beta == 1 else side.n_rows, side.n_columns, side.dtype)
        factor = Dense(None, side.n_rows, stack.pitch, side.dtype)
        operators += [side, factor if beta == 2 else denominators]
    return operators
