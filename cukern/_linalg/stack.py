"""Factors side by side in one array, so that one pass over a matrix serves them all."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._runtime import Array, Kernel, current_device, round_up
from .._runtime.signature import c_name
from .factors import REALS, map_columns, padded

_COPY_MEMBERS = Kernel("linalg/copy_members.cu", "copy_members", REALS)


@dataclass(frozen=True)
class Stack:
    """The layout of `members` factors of one rank. A single factor is a stack of one."""

    rank: int
    members: int = 1
    #: Whether split-K ignores the number of members, so that no member's bits depend on the others.
    #: Otherwise there is one member, and split-K is chosen for its speed alone.
    batched: bool = False

    @property
    def pitch(self) -> int:
        """The columns that each member takes, with its padding."""
        return round_up(self.rank, 4) if self.batched else padded(self.rank)

    @property
    def width(self) -> int:
        return self.pitch * self.members

    @property
    def merged(self) -> Self:
        """The same array as one wide factor, for work that treats each column alone."""
        return replace(self, rank=self.width, members=1)

    def of(self, members: int) -> Self:
        return replace(self, members=members)

    def columns(self, members: ArrayLike | None = None) -> NDArray[Any]:
        """Return, for these members or for all, a row of their columns, with -1 for padding."""
        firsts = np.asarray(np.arange(self.members) if members is None else members) * self.pitch
        components = np.arange(self.pitch)
        return np.where(components < self.rank, firsts[:, None] + components, -1)

    def split(self, values: NDArray[Any]) -> NDArray[Any]:
        """Turn downloaded rows of the stack into (members, rows, rank)."""
        return values.reshape(-1, self.members, self.pitch).transpose(1, 0, 2)[:, :, : self.rank]

    def select(self, factor: Array, members: ArrayLike | None = None, **changes: Any) -> Array:
        """Return a stack of these members, or of all. `changes` are those of `map_columns`."""
        order = self.columns(members)
        return map_columns(factor, width=order.size, order=order, **changes)

    def copy(self, sources: ArrayLike, targets: ArrayLike, *pairs: tuple[Array, Array]) -> None:
        """Copy some members of each pair's first stack over some of its second."""
        device = current_device()
        moves = device.upload(np.column_stack([sources, targets]), np.int32)
        for source, target in pairs:
            blocks = device.limits.blocks(len(source) * len(moves) * self.pitch, 256)
            sizes = len(moves), len(source), self.pitch, source.shape[1], target.shape[1]
            _COPY_MEMBERS[c_name(source.dtype)](blocks, 256, source, target, moves, *sizes)
