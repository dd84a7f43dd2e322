"""Cells that hold several rows. sparse/maps/shared_cells.cuh describes how a map reads them."""

from dataclasses import dataclass
from typing import Self

from ..._layers.elements import THREADS, VECTORS, vector_within
from ..._linalg import sort_order
from ..._runtime import INT32, Array, Call, Kernel
from ..._runtime.signature import c_name

_FIND = Kernel("sparse/maps/share_cells.cu", "find_shared")
_REDIRECT = Kernel("sparse/maps/share_cells.cu", "redirect_table")
_MERGE = Kernel("sparse/maps/merge_rows.cu", "merge_rows", VECTORS)


@dataclass(frozen=True)
class SharedCells:
    """The kernels' struct, and what a map reads in place of each cell's lowest row."""

    order: Array
    sizes: Array
    starts: Array
    stand_ins: Array

    @classmethod
    def of(cls, call: Call, firsts: Array) -> Self:
        """`firsts` has the lowest row of each row's cell."""
        count = len(firsts)
        with call.scope() as device:
            device.copy(firsts, keys := call.scratch((count,), INT32))
            order = sort_order(call, keys, count.bit_length())
            shared = cls(order, *call.integers((count // 2,), (count // 2,), (count,)))
            device.fill_bytes(shared.sizes, 0)
            _FIND(device.limits.blocks(count, THREADS), THREADS, firsts, shared.stand_ins, shared)
        return shared

    @property
    def n_rows(self) -> int:
        return len(self.order)

    @property
    def merged_rows(self) -> int:
        return self.n_rows + len(self.sizes)

    def redirect(self, call: Call, table: Array, own_tap: int = -1) -> None:
        """Make a table of lowest rows read whole cells, except through `own_tap`."""
        with call.scope() as device:
            blocks = device.limits.blocks(table.size, THREADS)
            _REDIRECT(blocks, THREADS, table, self.stand_ins, *table.shape, own_tap)

    def merge(self, call: Call, x: Array, *, takes_max: bool = False) -> Array:
        """Return the features, followed by the spare rows."""
        device, channels = call.device, x.shape[1]
        merged = call.scratch((self.merged_rows, channels), x.dtype)
        length = vector_within(channels, x.dtype)
        blocks = device.limits.blocks(merged.size // length, THREADS, per_multiprocessor=64)
        launch = _MERGE[c_name(x.dtype), length].bind(
            device, blocks, THREADS, channels, takes_max, self
        )
        launch(call.stream, x, merged)
        return merged
