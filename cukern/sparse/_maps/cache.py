"""Keeps the maps of the grids that were most recently passed as coordinates."""

from dataclasses import dataclass
from typing import NamedTuple

from ..._runtime import Array, Call, fork_safe_lock
from .geometry import Geometry
from .hash_table import copy_cells, find_equal, find_neighbors
from .tiled_map import TiledMap


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    entries: int
    bytes: int
    max_entries: int
    max_bytes: int


@dataclass(eq=False)
class _Entry:
    key: tuple[str, int, Geometry]
    cells: Array
    tiled: TiledMap

    @property
    def nbytes(self) -> int:
        return self.cells.nbytes + self.tiled.nbytes


class MapCache:
    """A grid is recognized by comparing every cell with a copy, never by a hash or an address."""

    def __init__(self, max_entries: int = 32, max_bytes: int = 2**30) -> None:
        self._max_entries, self._max_bytes = max_entries, max_bytes
        self._entries: list[_Entry] = []  # The latest is last.
        self._hits = self._misses = 0
        self._lock = fork_safe_lock()

    def tiled_map_for(self, call: Call, coords: Array, geometry: Geometry, name: str) -> TiledMap:
        cells, key = copy_cells(call, coords, name), (coords.device, len(coords), geometry)
        with self._lock:
            alike = [entry for entry in self._entries if entry.key == key]
        index = find_equal(call, cells, [entry.cells for entry in alike])
        if index is None:
            entry = _Entry(key, cells, find_neighbors(call, coords, geometry, name))
        else:
            entry = alike[index]
        with self._lock:
            self._hits += index is not None
            self._misses += index is None
            self._keep(entry)
        return entry.tiled

    def info(self) -> CacheInfo:
        with self._lock:
            held = len(self._entries), self._nbytes
            return CacheInfo(self._hits, self._misses, *held, self._max_entries, self._max_bytes)

    def clear(self) -> None:
        with self._lock:
            self._entries, self._hits, self._misses = [], 0, 0

    @property
    def _nbytes(self) -> int:
        return sum(entry.nbytes for entry in self._entries)

    def _keep(self, latest: _Entry) -> None:
        if latest.nbytes <= self._max_bytes:
            self._entries = [*(entry for entry in self._entries if entry is not latest), latest]
        while len(self._entries) > self._max_entries or self._nbytes > self._max_bytes:
            del self._entries[0]


CACHE = MapCache()


def cache_info() -> CacheInfo:
    """Report on the maps that `submanifold_conv3d` keeps when it is given coordinates.

    Returns
    -------
    CacheInfo
        A named tuple of ``hits``, ``misses``, ``entries``, ``bytes``, ``max_entries`` and
        ``max_bytes``, for all devices together.

    Examples
    --------
    >>> import numpy as np
    >>> from cukern.sparse import cache_info, clear_cache, submanifold_conv3d
    >>> clear_cache()
    >>> for _ in range(3):
    ...     y = submanifold_conv3d([[1.0]], [[0, 0, 0]], np.ones((1, 3, 3, 3, 1)))
    >>> cache_info().hits, cache_info().misses
    (2, 1)
    """
    return CACHE.info()


def clear_cache() -> None:
    """Drop every cached map, and set the counts of `cache_info` to zero."""
    CACHE.clear()
