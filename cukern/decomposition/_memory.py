"""How much device memory the restarts take, and so how many run at a time."""

from dataclasses import dataclass

from .._linalg import Dense, Operator, Stack, ones, padded
from .._runtime import current_device
from ._data import Data

#: Wider batches are no faster.
_MOST_COLUMNS = 2**14
#: Of each factor, while it is running or finished: its versions, products, and float64 copies.
_COPIES = 12
#: The tensor cores take a narrow stack at this width.
_NARROWEST = 16
#: Of the float64 sketches of an SVD, which have up to this many columns more than its rank.
_SKETCHES, _OVERSAMPLES = 6, 10
#: For the partial sums of products that are cut to fill the multiprocessors.
_BYTES_A_MULTIPROCESSOR = 2**19


@dataclass(frozen=True)
class Budget:
    data: Data
    max_memory: float | None

    def spare(self, needed: int) -> float:
        """Return what may be allocated besides X and `needed` bytes. Refuse if that is too many."""
        device = current_device()
        free = max(device.free_bytes() // 2 - needed, 0)
        if self.max_memory is None:
            return free
        least = needed + self.data.nbytes + _BYTES_A_MULTIPROCESSOR * device.limits.multiprocessors
        if self.max_memory < least:
            raise ValueError(
                f"max_memory is {self.max_memory:,.0f} bytes, but this call needs at least"
                f" {least:,}, of which X takes {self.data.nbytes:,}."
            )
        return min(self.max_memory - least, free)

    def batch_size(self, rank: int, beta: float, init: str | None, *, later: int = 0) -> int:
        """Return how many restarts fit at a time, if `later` bytes fit once they have ended."""
        matrix, stack = self.data.matrix, Stack(rank, batched=True)
        sides, itemsize = matrix.n_rows + matrix.depth, matrix.dtype.itemsize
        parts = sum(each.partial_rows(stack) for each in _multiplied(matrix, stack, beta))
        member = stack.pitch * itemsize * (_COPIES * (sides + stack.pitch) + parts)
        first = member + sides * _NARROWEST * itemsize
        if init != "random":
            first += _SKETCHES * sides * padded(rank + _OVERSAMPLES) * 8
        spare = self.spare(max(first, later)) + max(later - first, 0)
        return min(1 + int(spare // member), max(_MOST_COLUMNS // stack.pitch, 1))


def _multiplied(matrix: Operator, stack: Stack, beta: float) -> list[Operator]:
    """Return what an iteration may multiply stacks by."""
    operators: list[Operator] = []
    for side in matrix, matrix.T:
        denominators = ones(1 if beta == 1 else side.n_rows, side.depth, side.dtype)
        factor = Dense(None, side.n_rows, stack.pitch, side.dtype)
        operators += [side, factor if beta == 2 else denominators]
    return operators
