"""The kernels that sort, hash and voxelize, in both thread orders."""

import numpy as np
import pytest
from sparse_reference import mixed, scattered, table

from cukern._linalg import sort_order
from cukern._runtime import begin_call
from cukern.sparse import (
    NeighborMap,
    cache_info,
    clear_cache,
    neighbor_map,
    submanifold_conv3d,
    voxelize,
)


@pytest.mark.parametrize(
    ("count", "bits"), [(1, 3), (33, 0), (255, 9), (511, 29), (9001, 26), (32769, 0), (33333, 19)]
)
def test_the_sort_is_stable(device, rng, count, bits):
    keys = rng.choice(rng.integers(2**bits, size=count // 4 + 1), count).astype(np.int32)
    with begin_call(keys) as call:
        order = call.download(sort_order(call, device.upload(keys), bits))
    np.testing.assert_array_equal(order, np.argsort(keys, kind="stable"))


@pytest.mark.parametrize("kernel", [(3, 3, 3), (1, 1, 1), (2, 4, 4), (5, 3, 5)])
def test_a_map_finds_every_neighbor(card, rng, kernel):
    coords = mixed(rng, 601)
    np.testing.assert_array_equal(neighbor_map(coords, kernel).rows, table(coords, kernel))


def test_the_lowest_duplicate_wins_whichever_thread_comes_first(card, rng):
    cells = scattered(rng, 200, (6, 6, 7), scenes=2)
    picks = rng.integers(len(cells), size=900)
    kept, first, inverse = np.unique(picks, return_index=True, return_inverse=True)
    expected = np.append(first, -1)[table(cells[kept])][inverse]
    np.testing.assert_array_equal(neighbor_map(cells[picks], duplicates="first").rows, expected)
    later = np.setdiff1d(np.arange(900), first)[0]
    with pytest.raises(ValueError, match=f"rows {first[inverse[later]]} and {later} are both"):
        neighbor_map(cells[picks])


def test_a_table_survives_being_cut_into_map_tiles(card, rng):
    rows = np.where(rng.random((530, 36)) < 0.01, rng.integers(77, size=(530, 36)), -1)
    np.testing.assert_array_equal(NeighborMap.from_rows(rows, 77, (3, 3, 4)).rows, rows)


def test_grids_that_differ_in_their_last_value_are_told_apart(card, rng):
    clear_cache()
    coords = scattered(rng, 700).astype(np.float64)
    for last in (50, 51, 50):
        coords[-1, -1] = last
        submanifold_conv3d(np.ones((700, 1)), coords, np.ones((1, 1, 1, 1, 1)))
    assert cache_info()[:2] == (1, 2)


def test_points_are_merged_in_crowded_and_in_lonely_voxels(card, rng):
    points = rng.normal(size=(4500, 3)) ** 7
    features = rng.normal(size=(4500, 3))
    voxels = voxelize(points, 0.01, features, reduce="sum")
    coords, inverse = np.unique(np.floor(points / 0.01), axis=0, return_inverse=True)
    sums = np.zeros((len(coords), 3))
    np.add.at(sums, inverse.ravel(), features)
    np.testing.assert_array_equal(voxels.coords, coords)
    np.testing.assert_array_equal(voxels.inverse, inverse.ravel())
    np.testing.assert_allclose(voxels.features, sums, rtol=0, atol=1e-12)
