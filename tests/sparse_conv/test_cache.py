"""The cache of maps behind submanifold_conv3d's coordinates."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from dense_reference import assert_close
from sparse_reference import dense_conv, operands, scattered

from cukern.sparse import cache_info, clear_cache, submanifold_conv3d
from cukern.sparse._maps import cache


@pytest.fixture(autouse=True)
def empty_cache():
    clear_cache()


def convolve(coords, kernel=(3, 3, 3), channels=2, dilation=1):
    """Check a result, and say whether its map came from the cache."""
    hits = cache_info().hits
    x, weight, _ = operands(np.random.default_rng(1), len(coords), channels, 2, kernel, "float64")
    result = submanifold_conv3d(x, coords, weight, dilation=dilation)
    assert_close(result, dense_conv(x, coords.astype(int), weight, dilation=dilation), "float64")
    return cache_info().hits > hits


def test_equal_content_hits_whatever_the_array_and_the_channels(rng):
    coords = scattered(rng, 300)
    assert not convolve(coords)
    assert convolve(coords.copy(), channels=5)
    assert convolve(np.pad(coords, ((0, 0), (1, 0))).astype(np.int16))
    assert cache_info()[:3] == (2, 1, 1)


def test_a_change_in_place_of_order_or_of_geometry_misses(rng):
    coords = scattered(rng, 300, scenes=2)
    assert not convolve(coords)
    coords[[0, 1]] = coords[[1, 0]]
    assert not convolve(coords)
    coords[-1, 0] = 2
    assert not convolve(coords)
    assert not convolve(coords[:-1])
    assert not convolve(coords, kernel=(3, 9, 1))
    assert not convolve(coords, dilation=2)
    assert convolve(coords)


@pytest.mark.parametrize("limit", ["_max_entries", "_max_bytes"])
def test_the_least_recently_used_map_goes_first(rng, monkeypatch, limit):
    first, second, third = (scattered(rng, 100) for _ in range(3))
    convolve(first)
    size = cache_info().bytes
    assert size > 100 * 27 * 4
    monkeypatch.setattr(cache.CACHE, limit, 2 if limit == "_max_entries" else 3 * size - 1)
    hits = [convolve(coords) for coords in (second, first, third, first, second)]
    assert hits == [False, True, False, True, False]
    assert cache_info()[2:4] == (2, 2 * size)


def test_a_map_larger_than_the_cache_is_used_and_evicts_nothing(rng, monkeypatch):
    small, large = scattered(rng, 10), scattered(rng, 900)
    convolve(small)
    monkeypatch.setattr(cache.CACHE, "_max_bytes", 2 * cache_info().bytes)
    assert [convolve(coords) for coords in (large, large, small)] == [False, False, True]


def test_a_refused_grid_is_not_kept():
    for _ in range(2):
        with pytest.raises(ValueError, match="duplicate"):
            convolve(np.zeros((2, 3), int))
    assert cache_info().entries == 0


def test_clearing_drops_the_maps_and_the_counts(rng):
    convolve(scattered(rng, 10))
    clear_cache()
    assert cache_info() == (0, 0, 0, 0, 32, 2**30)


def test_threads_each_get_their_own_grids_map(rng, monkeypatch):
    monkeypatch.setattr(cache.CACHE, "_max_entries", 3)
    grids = [scattered(rng, 200) for _ in range(5)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(convolve, [grids[index] for index in rng.integers(5, size=40)]))
    assert cache_info().hits + cache_info().misses == 40
