"""Rows that share a cell: a tap reads them all, except that a center tap reads the row itself."""

import numpy as np
import pytest
from dense_reference import DTYPES, assert_close, assert_same_bits, wide
from numpy.testing import assert_array_equal
from sparse_reference import operands

from cukern.sparse import (
    avg_pool3d,
    conv3d,
    inverse_conv3d,
    max_pool3d,
    neighbor_map,
    strided_neighbor_map,
)

pytestmark = pytest.mark.usefixtures("device")


def readings(coords, kernel, dilation):
    """Return whether each output reads each row through each tap, by comparing all pairs."""
    offsets = (np.array(list(np.ndindex(*kernel))) - np.array(kernel) // 2) * dilation
    reads = (coords[:, None, None] + offsets[:, None] == coords).all(axis=-1)
    reads[:, ~offsets.any(axis=1)] = np.eye(len(coords), dtype=bool)[:, None]
    return reads


@pytest.mark.parametrize("seed", range(12))
def test_a_submanifold_map_reads_whole_cells_in_both_directions(seed):
    rng, dtype = np.random.default_rng(seed), DTYPES[seed % 4]
    kernel, dilation = rng.integers(1, 5, 3), rng.integers(1, 3, 3)
    coords = rng.integers(-2, 3, (rng.integers(30, 300), 3))
    neighbors = neighbor_map(coords, kernel, dilation=dilation, duplicates="keep")
    x, weight, _ = operands(rng, len(coords), rng.choice([3, 16, 19]), 9, kernel, dtype)
    reads, (rows, taps) = readings(coords, kernel, dilation), wide(x, weight)
    taps = taps.reshape(9, -1, x.shape[1])
    for convolve, order in (conv3d, "oti"), (inverse_conv3d, "ito"):
        expected = np.einsum(f"{order},ic,ftc->of", reads, rows, taps, optimize=True)
        assert_close(convolve(x, neighbors, weight), expected, dtype)


@pytest.mark.parametrize("channels", [3, 8])
@pytest.mark.parametrize("dtype", DTYPES)
def test_pooling_counts_every_row(rng, channels, dtype):
    coords = rng.integers(6, size=(300, 3))
    neighbors = strided_neighbor_map(coords, 2, 2, duplicates="keep")
    x = operands(rng, 300, channels, 1, dtype=dtype)[0]
    windows = [wide(x)[0][(coords // 2 == out).all(axis=1)] for out in neighbors.out_coords]
    assert_array_equal(wide(max_pool3d(x, neighbors))[0], [each.max(axis=0) for each in windows])
    assert_close(avg_pool3d(x, neighbors), np.array([each.mean(axis=0) for each in windows]), dtype)


def test_a_nan_reaches_only_those_that_read_its_cell():
    coords, x = [[0, 0, 0], [0, 0, 0], [0, 0, 1], [9, 9, 9]], [[np.nan], [1.0], [2.0], [4.0]]
    y = max_pool3d(x, neighbor_map(coords, duplicates="keep"))
    assert_array_equal(y, [[np.nan], [2], [np.nan], [4]])


@pytest.mark.parametrize("count", [2, 3, 700, pytest.param(300_000, marks=pytest.mark.gpu)])
def test_all_rows_may_be_in_one_cell(count):
    neighbors = strided_neighbor_map(np.ones((count, 3), int), 2, 2, duplicates="keep")
    assert conv3d(np.ones((count, 1)), neighbors, np.ones((1, 2, 2, 2, 1))).tolist() == [[count]]


@pytest.mark.parametrize("count", [500, pytest.param(200_000, marks=pytest.mark.gpu)])
def test_maps_and_results_repeat(rng, count):
    coords = rng.integers(round(count ** (1 / 3)), size=(count, 3))
    x, weight, _ = operands(rng, count, 16, 16)
    first, second = (neighbor_map(coords, duplicates="keep") for _ in range(2))
    assert_same_bits(first.rows, second.rows)
    assert_same_bits(conv3d(x, first, weight), conv3d(x, second, weight))
