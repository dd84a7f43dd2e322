"""Each row's several best centers, exactly: two screens on the tensor cores, then float64."""

import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from ..._linalg import CSR_TYPES, DENSE_TYPES, CsrRows, DenseRows, power_of_two_scale
from ..._runtime import FLOAT64, INT32, Array, Kernel, ceil_div, current_device, round_up
from ..._runtime.signature import c_name
from ..._shards.budget import ROW_ALIGNMENT
from .packing import LOWER_BOUNDS, Frame, Panels, Scoring
from .rows import Centers
from .screen import REFINING_START, split_centers
from .tiling import VARIANTS_FOR_MANY, Selection, Tiling, most_shared_bytes, tiling_for_many

_SCREENS = "kmeans/ranking/screen_ranks.cu"
_BUCKET_MINIMA = Kernel(_SCREENS, "bucket_minima", VARIANTS_FOR_MANY, shared=most_shared_bytes)
_BOUND = Kernel(_SCREENS, "bound_ranks")
_LIST = Kernel(_SCREENS, "list_candidates", VARIANTS_FOR_MANY, shared=most_shared_bytes)
_RANK = Kernel("kmeans/ranking/rank_centers.cu", "rank_centers", DENSE_TYPES + CSR_TYPES)
_STORE = Kernel("kmeans/ranking/rank_centers.cu", "store_ranks", ("float", "double"))

_THREADS, _WARPS = 256, 8
#: A row has this many slots for each split of the centers, and at least four for each result.
_SLOTS, _SLOTS_PER_RESULT = 64, 4
#: A few rows are spread over the GPU by at most so many splits.
_MOST_SPREADING_SPLITS = 16
#: For inner products, the rows are this long in the panels, and no center is longer.
_PRODUCT_LENGTH = 2.0**13


@dataclass(frozen=True)
class Ranks:
    """The struct of raw_kernels/kmeans/ranking/rank_centers.cu."""

    centers: Array
    keys: Array
    n: int
    by_product: bool


@dataclass(frozen=True)
class _Slots:
    """The struct of raw_kernels/kmeans/ranking/slots.cuh."""

    values: Array | None = None
    splits: int = 0
    split_groups: int = 0


class _Screen(NamedTuple):
    """How one attempt packs the rows and the centers."""

    of_rows: Frame
    of_centers: Frame
    split: bool = False
    scoring: Scoring = LOWER_BOUNDS

    def pack(self, centers: Centers, width: int, order: Array | None = None) -> Panels:
        options = self.of_centers, width, order
        return Panels.of_centers(centers, *options, split=self.split, scoring=self.scoring)


def rank_centers(
    rows: DenseRows | CsrRows, centers: Centers, frame: Frame, labels: Array, *, by_product: bool
) -> Ranks:
    """Fill `labels`, which is (rows, n). For inner products, rows need their unit factors."""
    ranks = Ranks(
        labels, current_device().empty(labels.shape, FLOAT64), labels.shape[1], by_product
    )
    left: Array | None = None
    if isinstance(rows, DenseRows) and _is_screened(len(centers), ranks.n):
        for screen in _product_screens(centers) if by_product else _distance_screens(frame):
            left = _screen_and_rank(rows, left, centers, screen, ranks)
            if len(left) * len(centers) * rows.n_features <= REFINING_START:
                break
    _rank(rows, left, centers, ranks)
    return ranks


def write_values(rows: DenseRows | CsrRows, centers: Centers, ranks: Ranks, out: Array) -> None:
    """Write the distances or the inner products of the ranked centers."""
    blocks = current_device().limits.blocks(out.size, _THREADS)
    described = SimpleNamespace(values=None, factors=rows.factors, n_rows=rows.n_rows, n_features=0)
    _STORE[c_name(out.dtype)](blocks, _THREADS, described, ranks, 1 / centers.scale, out)


def pack_for_products(centers: Centers) -> None:
    """Keep with the centers what ranking them by inner products will need."""
    tiling = tiling_for_many(ceil_div(centers.rows.n_features, 16), current_device().limits)
    _kept_panels(centers, _product_screens(centers)[0], tiling.shape.width)


def ranking_bytes(n_centers: int, n_nearest: int) -> int:
    """Return the most that a row takes, besides its results and its float16 copies."""
    splits = max(_least_splits(n_nearest), min(ceil_div(n_centers, 128), _MOST_SPREADING_SPLITS))
    return 8 * n_nearest + 4 * _SLOTS * splits * _is_screened(n_centers, n_nearest)


def _is_screened(n_centers: int, n_nearest: int) -> bool:
    return n_centers > 16 + 8 * n_nearest


def _least_splits(n_nearest: int) -> int:
    return ceil_div(_SLOTS_PER_RESULT * n_nearest, _SLOTS)


def _distance_screens(frame: Frame) -> list[_Screen]:
    frames = [frame] if frame.zoom == frame.wide_zoom else [frame, frame.wide]
    return [_Screen(frame, frame), *(_Screen(each, each, split=True) for each in frames)]


def _product_screens(centers: Centers) -> list[_Screen]:
    """A row's length changes no rank, and centers that all count as equally long rank by x.c."""
    if not isinstance(screen := centers.panels.get("products"), _Screen):
        device = current_device()
        longest = math.sqrt(device.download(centers.squared_lengths()).max())
        zoom = power_of_two_scale(longest) * _PRODUCT_LENGTH
        origin = device.zeros((1, centers.rows.n_features), FLOAT64)
        screen = centers.panels["products"] = _Screen(
            Frame(origin, 1.0, _PRODUCT_LENGTH, _PRODUCT_LENGTH),
            Frame(origin, centers.scale, zoom, zoom),
            scoring=Scoring(least_square=1.001 * _PRODUCT_LENGTH**2),
        )
    return [screen, screen._replace(split=True)]


def _kept_panels(centers: Centers, screen: _Screen, width: int) -> Panels:
    """They have the key of `packed_centers`, so that `assign_clusters` shares them."""
    key = screen.of_centers.origin, screen.of_centers.unit, width
    if not isinstance(packed := centers.panels.get(key), Panels):
        packed = centers.panels[key] = screen.pack(centers, width)
    return packed


def _screen_and_rank(
    rows: DenseRows, picked: Array | None, centers: Centers, screen: _Screen, ranks: Ranks
) -> Array:
    """Rank the picked rows, or all. Return those that had too many candidates."""
    device, count = current_device(), rows.n_rows if picked is None else len(picked)
    # Split panels are three times as large, so they take the rows in batches.
    size = round_up(ceil_div(rows.n_rows, 8), ROW_ALIGNMENT) if screen.split else rows.n_rows
    room = Panels.for_rows(min(size, count), rows.n_features, split=screen.split)
    tiling = tiling_for_many(room.k_steps, device.limits)
    # Neighbors often have close numbers, which would crowd them into one split's slots.
    order = _scattered(len(centers)) if _least_splits(ranks.n) > 1 else None
    if order is None and not screen.split:
        packed = _kept_panels(centers, screen, tiling.shape.width)
    else:
        packed = screen.pack(centers, tiling.shape.width, order)
    left = SimpleNamespace(rows=device.empty(count, INT32), count=device.zeros(1, np.uint64))
    for first in range(0, count, max(size, 1)):
        batch = None if picked is None else picked[first : first + size]
        panels = room[0 : min(size, count - first)]
        panels.pack_rows(rows, screen.of_rows, batch)
        _rank(rows, batch, centers, ranks, _shortlist(panels, packed, tiling, ranks.n), order, left)
    result: Array = left.rows[: device.download(left.count).item()]
    return result


def _shortlist(panels: Panels, centers: Panels, tiling: Tiling, n_nearest: int) -> _Slots:
    device, tiles = current_device(), len(centers.vec8s)
    spreading = min(split_centers(tiling, panels, centers.n_rows).splits, _MOST_SPREADING_SPLITS)
    split_tiles = ceil_div(tiles, max(spreading, _least_splits(n_nearest)))
    selection = Selection(splits := ceil_div(tiles, split_tiles), split_tiles)
    values = device.empty((panels.n_rows, splits, _SLOTS), INT32)
    slots = _Slots(values, splits, split_tiles * centers.panel_rows // _SLOTS)
    thresholds = device.empty(panels.n_rows, np.float32)
    grid = tiling.blocks(panels.n_rows, device.limits) * splits, tiling.threads
    operands = panels, centers, tiling, selection
    # A raised square errs in the last step as a real one would, and the float64 product errs too.
    margin = centers.scoring.least_square * (2.0**-17 + panels.k_steps * 2.0**-46)
    _BUCKET_MINIMA[tiling.variant](*grid, *operands, slots, shared=tiling.shared_bytes)
    blocks = device.limits.blocks(panels.n_rows, _WARPS)
    _BOUND(blocks, _THREADS, panels, centers, slots, n_nearest, margin, thresholds)
    _LIST[tiling.variant](*grid, *operands, thresholds, slots, shared=tiling.shared_bytes)
    return slots


def _rank(
    rows: DenseRows | CsrRows,
    picked: Array | None,
    centers: Centers,
    ranks: Ranks,
    slots: _Slots | None = None,
    order: Array | None = None,
    left: SimpleNamespace | None = None,
) -> None:
    if count := rows.n_rows if picked is None else len(picked):
        transposed = centers.transposed()[0] if isinstance(rows, CsrRows) else None
        _RANK[rows.c_type](
            current_device().limits.blocks(count, _WARPS),
            _THREADS,
            *(rows, picked, count, centers, transposed, order, slots or _Slots(), ranks),
            left or SimpleNamespace(rows=None, count=None),
        )


def _scattered(count: int) -> Array:
    """Return a permutation that spreads every run of numbers evenly."""
    golden = np.arange(count) * (math.sqrt(5) - 1) / 2 % 1
    return current_device().upload(np.argsort(golden), INT32)
