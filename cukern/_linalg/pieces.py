"""Cuts a sparse matrix's rows into pieces of like length. See linalg/products/csr_mainloop.cuh."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._runtime import Array, DType, Kernel, Limits, current_device
from .rows import CsrRows
from .stack import Stack

#: Lanes, and the vectors that each holds. Eight lanes read a whole cache line.
TEAMS = ((4, 1), (8, 1), (8, 2), (16, 2), (32, 2), (32, 4))

_TAKE = Kernel("linalg/csr/take.cu", "take")

_SHORTEST_CUT = 64
#: Teams drift apart along a piece, and the cache holds fewer rows of a wide factor.
_LONGEST_CUT, _LONGEST_WIDE_CUT, _NARROW = 2048, 256, 32
_PIECES_A_MULTIPROCESSOR = 1024


@dataclass(frozen=True)
class CsrPieces:
    values: Array
    columns: Array
    pieces: Array
    #: Where each row's pieces start, or None if no row is cut.
    starts: Array | None
    most_in_a_row: int
    width: int = 0
    pitch: int = 0
    members: int = 0

    @property
    def entries(self) -> int:
        return len(self.values)

    @property
    def count(self) -> int:
        return len(self.pieces)

    def beside(self, stack: Stack) -> Self:
        """Return the same pieces, for a product with this stack."""
        return replace(self, width=stack.width, pitch=stack.pitch, members=stack.members)


def team_columns(team: tuple[int, int], dtype: DType) -> int:
    return team[0] * team[1] * 16 // dtype.itemsize


def choose_team(
    width: int, dtype: DType, teams: tuple[tuple[int, int], ...] = TEAMS
) -> tuple[int, int]:
    return next((team for team in teams if team_columns(team, dtype) >= width), teams[-1])


def longest_piece(entries: int, stack: Stack, limits: Limits) -> int:
    """Give every team several pieces, but keep their sums smaller than the matrix."""
    if stack.batched:
        return max(_LONGEST_WIDE_CUT, stack.pitch)
    wanted = entries // (_PIECES_A_MULTIPROCESSOR * limits.multiprocessors)
    longest = _LONGEST_CUT if stack.width <= _NARROW else _LONGEST_WIDE_CUT
    return max(min(wanted, longest), _SHORTEST_CUT, stack.width)


def cut(rows: CsrRows, starts: NDArray[Any], longest: int) -> CsrPieces:
    """Cut each row into equal pieces of at most `longest` entries, sorted for the L1 cache."""
    device, lengths = current_device(), np.diff(starts)
    counts = np.maximum(-(-lengths // longest), 1)
    firsts = np.append(0, np.cumsum(counts))
    row, slot = np.repeat(np.arange(rows.n_rows), counts), np.arange(firsts[-1])
    begin = starts.take(row) + (slot - firsts.take(row)) * lengths.take(row) // counts.take(row)
    end = np.append(begin[1:], starts[-1])

    # Lengths within a factor of 1.4 count as equal. NumPy sorts 16-bit keys in linear time.
    size = np.round(2 * np.log2(end - begin + 8, dtype=np.float32))
    place = _first_columns(rows, begin) * (1024 / rows.n_features)
    order = np.argsort(((63 - size) * 1024 + place).astype(np.uint16), kind="stable")
    pieces = device.upload(np.column_stack([begin, end, row, slot]).take(order, axis=0), np.int64)
    most = int(counts.max())
    return CsrPieces(
        rows.values, rows.features, pieces, device.upload(firsts) if most > 1 else None, most
    )


def _first_columns(rows: CsrRows, begin: NDArray[Any]) -> NDArray[Any]:
    device, entries = current_device(), len(rows.features)
    taken = device.zeros(len(begin), np.int32)
    places = device.upload(np.minimum(begin, entries - 1), np.int64)
    _TAKE(
        device.limits.blocks(entries and len(begin), 256),
        256,
        rows.features,
        places,
        taken,
        len(begin),
    )
    return device.download(taken)
