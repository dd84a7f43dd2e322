"""Sparse products that gather from shared memory. See linalg/banded/bundles.cuh."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .._runtime import Array, DType, Kernel, Limits, cached_property, ceil_div, current_device
from .._runtime.signature import c_name
from .csr import Csr, transpose
from .factors import REALS
from .products import LEAST_BASE, Operator, Product, plan_sum
from .sparse import Sparse
from .stack import Stack

LINE_BYTES = 128
_LANES, _TURN_ENTRIES = 32, 4
#: Wider bands would leave too little of the L1 cache for the loads in flight.
_WIDEST_BAND = 1536
#: Starting a bundle and writing its sums take as long as this many turns.
_BUNDLE_COST = 3
#: For each number of vectors in a panel, as many threads as registers allow.
_THREADS = {
    "float": {2: 1024, 4: 1024, 8: 640},
    "double": {4: 768, 8: 512},
}


def band_columns(limits: Limits) -> int:
    return min(_WIDEST_BAND, (limits.shared_bytes - 1024) // LINE_BYTES // _LANES * _LANES)


_FIND = Kernel("linalg/banded/make_bundles.cu", "find_strips")
_SORT = Kernel("linalg/banded/make_bundles.cu", "sort_strips")
_FILL = Kernel("linalg/banded/make_bundles.cu", "fill_bundles", REALS)
_PRODUCT = Kernel(
    "linalg/banded/banded_product.cu",
    "banded_product",
    [(real, *each) for real in REALS for each in _THREADS[real].items()],
    hot=True,
    shared=lambda limits, *_: band_columns(limits) * LINE_BYTES,
)


def count_strips(n_rows: int, n_columns: int, limits: Limits) -> int:
    return n_rows * ceil_div(n_columns, band_columns(limits))


def banded_bytes(n_rows: int, n_columns: int, entries: int, dtype: DType, limits: Limits) -> int:
    """Return the most that the bundles of one side take, without the partial sums of a product."""
    strips = count_strips(n_rows + _LANES, n_columns, limits)
    # The bundles of a band are sorted, so their padding adds up to at most one full bundle.
    padding = (_TURN_ENTRIES - 1) * strips + _LANES * (n_columns + band_columns(limits))
    return (entries + padding) * (dtype.itemsize + 2) + 9 * strips


class _Strips(NamedTuple):
    begins: Array
    n_rows: int
    n_bands: int
    band_columns: int


class _Panel(NamedTuple):
    first: int
    columns: int
    width: int


@dataclass(frozen=True)
class _Bundles:
    """The struct of bundles.cuh, with the entries, and the first bundle of each block."""

    rows: Array
    starts: Array
    n_rows: int
    n_columns: int
    band_columns: int
    per_band: int
    values: Array
    columns: Array
    shares: Array

    @classmethod
    def of(cls, matrix: Csr) -> Self:
        device, csr = current_device(), matrix.rows
        limits, width = device.limits, band_columns(device.limits)
        n_bands = ceil_div(csr.n_features, width)
        begins = device.empty((n_bands + 1, csr.n_rows), np.int32)
        strips = _Strips(begins, csr.n_rows, n_bands, width)
        _FIND(limits.blocks(begins.size, 256), 256, csr.features, csr.starts, strips)
        rows, turns = _sorted(strips)

        starts, costs = np.append(0, np.cumsum(turns)), np.cumsum(turns + _BUNDLE_COST)
        ends = costs[-1] * np.arange(limits.multiprocessors + 1) // limits.multiprocessors
        shares = device.upload(np.searchsorted(costs, ends, side="right"), np.int32)
        size = int(starts[-1]) * _LANES * _TURN_ENTRIES
        entries = device.empty(size, csr.values.dtype), device.empty(size, np.uint16)
        sizes = csr.n_rows, csr.n_features, width, len(turns) // n_bands
        bundles = cls(rows, device.upload(starts, np.int64), *sizes, *entries, shares)
        blocks = limits.blocks(len(turns), 4, per_multiprocessor=64)
        _FILL[c_name(csr.values.dtype)](blocks, 128, csr, strips, bundles, *entries)
        return bundles


def _sorted(strips: _Strips) -> tuple[Array, NDArray[Any]]:
    """Return the rows of each bundle's strips, and its number of turns."""
    device, n_bands, n_rows = current_device(), strips.n_bands, strips.n_rows
    most, per_band = strips.band_columns // _TURN_ENTRIES, ceil_div(n_rows, _LANES)
    blocks = device.limits.blocks(n_bands * n_rows, 256)
    _SORT(blocks, 256, strips, on_device := device.zeros((n_bands, most + 1), np.uint64), None)
    counts = device.download(on_device).astype(np.int64)
    firsts = (counts.cumsum(axis=1) - counts + _LANES * per_band * np.c_[:n_bands]).ravel()
    rows = device.minus_ones((n_bands * per_band, _LANES))
    _SORT(blocks, 256, strips, device.upload(firsts, np.uint64), rows)
    keys = np.searchsorted(firsts, _LANES * np.arange(len(rows)), side="right") - 1
    return rows, most - keys % (most + 1)


class Banded(Operator):
    """A sparse matrix, or its transpose, for products that have no weights."""

    def __init__(self, sparse: Sparse, *, transposed: bool = False) -> None:
        #: The matrix that is not transposed.
        self.sparse, self._transposed, self.dtype = sparse, transposed, sparse.dtype
        self.n_rows, self.n_columns = (sparse.n_rows, sparse.n_columns)[:: -1 if transposed else 1]

    @cached_property
    def T(self) -> Self:
        return type(self)(self.sparse, transposed=not self._transposed)

    def partial_rows(self, stack: Stack) -> int:
        return 0  # They are for one panel at a time, however wide the stack.

    def product(self, stack: Stack, power: float = 0, least_base: float = LEAST_BASE) -> Product:
        assert power == 0
        device, step = current_device(), min(LINE_BYTES // self.dtype.itemsize, stack.width)
        n_bands = ceil_div(self.n_columns, self._bundles.band_columns)
        partials = device.empty((n_bands, self.n_rows, step), self.dtype)
        total = device.empty((self.n_rows, stack.width), self.dtype)
        panels = [
            self._plan_panel(partials, total, range(stack.width)[first : first + step])
            for first in range(0, stack.width, step)
        ]

        def run(other: Array, own: Array | None = None) -> Array:
            for multiply in panels:
                multiply(other)
            return total

        return run

    def _plan_panel(self, partials: Array, total: Array, panel: range) -> Callable[[Array], None]:
        bundles, real = self._bundles, c_name(self.dtype)
        needed = len(panel) * self.dtype.itemsize // 16
        vectors, threads = next(each for each in _THREADS[real].items() if each[0] >= needed)
        multiply = _PRODUCT[real, vectors, threads].prepare(
            *(len(bundles.shares) - 1, threads, bundles.values, bundles.columns, bundles),
            *(bundles.shares, _Panel(panel.start, len(panel), total.shape[1])),
        )
        add_up = plan_sum(partials, total, len(partials), panel=panel)

        def run(other: Array) -> None:
            multiply(other, partials)
            add_up()

        return run

    @cached_property
    def _bundles(self) -> _Bundles:
        return _Bundles.of(transpose(self.sparse.csr) if self._transposed else self.sparse.csr)
