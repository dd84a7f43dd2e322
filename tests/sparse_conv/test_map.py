"""Neighbor maps, against a k-d tree."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sparse_reference import scattered, table

from cukern.sparse import NeighborMap, neighbor_map

INTEGERS = [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)]


@pytest.mark.parametrize("seed", range(40))
def test_any_geometry_finds_what_a_tree_finds(seed):
    rng = np.random.default_rng(seed)
    coords = scattered(rng, rng.integers(1, 900), scenes=[None, 1, 3][seed % 3])
    kernel = rng.integers(1, 6, 3)
    options = {
        "dilation": rng.integers(1, 4, 3),
        "axis_order": rng.permutation(3),
        "axis_sign": rng.choice([-1, 1], 3),
    }
    neighbors = neighbor_map(coords.astype(["i4", "i8"][seed % 2]), kernel, **options)
    assert_array_equal(neighbors.rows, table(coords, kernel, **options), strict=True)
    assert neighbors.kernel_size == tuple(kernel)
    assert all(getattr(neighbors, name) == tuple(value) for name, value in options.items())


def test_a_kernel_may_have_hundreds_of_taps(rng):
    coords = scattered(rng, 300, scenes=2)
    assert_array_equal(neighbor_map(coords, 7).rows, table(coords, (7, 7, 7)))


@pytest.mark.parametrize("dtype", [*INTEGERS, ">i4", ">u8", "f2", "f4", "f8"])
def test_coordinates_may_have_any_dtype(rng, dtype):
    coords = scattered(rng, 200, scenes=2) + 7
    assert_array_equal(neighbor_map(coords.astype(dtype)).rows, table(coords))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_the_ends_of_a_dtypes_range_are_not_neighbors(rng, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    places = np.array([least, least + 1, most // 2, most // 2 + 1, most - 1, most], dtype)
    picks = rng.permutation(list(np.ndindex(2, 6, 6, 6)))[:300]
    nearby = np.array([0, 1, 10, 11, 20, 21])
    assert_array_equal(neighbor_map(places[picks]).rows, table(nearby[picks]))


@pytest.mark.parametrize("spacing", [4, 2**16, 2**27, 2**32, 2**56])
def test_cells_that_share_their_low_bits_stay_apart(rng, spacing):
    coords = scattered(rng, 1200)
    expected = table(coords) if spacing < 2**30 else table(2 * coords)
    rows = neighbor_map(coords * spacing, dilation=spacing if spacing < 2**30 else 1).rows
    assert_array_equal(rows, expected)


def test_an_offset_may_exceed_the_range_of_the_coordinates():
    coords = np.array([[-(2**31), 0, 0], [0, 0, 0], [2**30, 0, 0]], np.int32)
    options = {"dilation": (2**29, 1, 1)}
    assert_array_equal(
        neighbor_map(coords, (17, 1, 1), **options).rows, table(coords, (17, 1, 1), **options)
    )


def test_a_full_box_has_all_of_its_neighbors():
    coords = np.argwhere(np.ones((16, 16, 16)))
    assert (neighbor_map(coords).rows >= 0).sum() == (3 * 16 - 2) ** 3


def test_strides_and_lists_give_the_map_of_a_clean_copy(rng):
    coords = scattered(rng, 100)
    for view in (np.asfortranarray(coords), coords.repeat(2, axis=1)[:, ::2], coords.tolist()):
        assert_array_equal(neighbor_map(view).rows, table(coords))


def test_a_map_does_not_follow_changes_to_its_source_or_its_rows(rng):
    coords = scattered(rng, 100)
    expected, neighbors = table(coords), neighbor_map(coords)
    coords[:] = 0
    neighbors.rows[:] = 0
    assert_array_equal(neighbors.rows, expected)


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8", "u8"])
def test_a_callers_table_may_have_any_integer_dtype(rng, dtype):
    rows = rng.integers(-1 if dtype[0] == "i" else 0, 90, (40, 6))
    neighbors = NeighborMap.from_rows(rows.astype(dtype), 90, (1, 2, 3))
    assert_array_equal(neighbors.rows, rows)
    assert (neighbors.n_inputs, neighbors.n_outputs) == (90, 40)


def test_a_map_describes_itself_and_refuses_to_be_pickled():
    neighbors = neighbor_map([[0, 0, 0]], (3, 1, 2), dilation=2)
    assert "n_outputs=1, kernel_size=(3, 1, 2), dilation=(2, 2, 2)" in repr(neighbors)
    assert copy.deepcopy(neighbors) is neighbors
    with pytest.raises(TypeError, match="NeighborMap cannot be pickled"):
        pickle.dumps(neighbors)
