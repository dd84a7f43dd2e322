"""The kernels of strided maps, reversed maps and pooling."""

import numpy as np
import pytest
from dense_reference import DTYPES, assert_close, normal
from numpy.testing import assert_array_equal
from sparse_reference import (
    gathered_conv,
    mixed,
    operands,
    reversed_table,
    scattered,
    strided_table,
    table,
)

from cukern.sparse import avg_pool3d, inverse_conv3d, max_pool3d, neighbor_map, strided_neighbor_map
from cukern.sparse._pool import Pooling, pool_gradient

WINDOWS = [
    (2, 2, 0, 1),
    (3, 2, 1, 1),
    (3, 1, 0, 1),
    ((3, 1, 4), (2, 3, 1), (0, 2, 1), (2, 1, 1)),
    ((2, 5, 4), (3, 2, 2), 1, (1, 2, 3)),
]


@pytest.mark.parametrize("spatial_shape", [None, (9, 11, 13)])
@pytest.mark.parametrize(("kernel", "stride", "padding", "dilation"), WINDOWS)
def test_strided_maps_have_every_window_that_holds_a_voxel(
    card, rng, kernel, stride, padding, dilation, spatial_shape
):
    coords = scattered(rng, 600, scenes=3) + (
        0 if spatial_shape is None else np.array([0, 4, 7, 2])
    )
    neighbors = strided_neighbor_map(
        coords, kernel, stride, padding, dilation=dilation, spatial_shape=spatial_shape
    )
    outputs, rows = strided_table(coords, kernel, stride, padding, dilation, spatial_shape)
    assert_array_equal(neighbors.out_coords, outputs)
    assert_array_equal(neighbors.rows, rows)
    x, weight, bias = operands(rng, len(rows), 2, 3, neighbors.kernel_size, "float64")
    expected = gathered_conv(x, reversed_table(rows, 600), weight, bias)
    assert_close(inverse_conv3d(x, neighbors, weight, bias), expected, "float64")


@pytest.mark.parametrize("kernel", [(3, 3, 3), (2, 4, 5)])
def test_a_submanifold_map_runs_backwards_too(card, rng, kernel):
    coords = mixed(rng, 400)
    x, weight, bias = operands(rng, 400, 8, 8, kernel)
    expected = gathered_conv(x, reversed_table(table(coords, kernel), 400), weight, bias)
    assert_close(inverse_conv3d(x, neighbor_map(coords, kernel), weight, bias), expected, "float32")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("channels", "kernel"), [(3, 3), (16, (4, 3, 3))])
def test_pooling_and_its_gradients_count_only_the_voxels_present(rng, channels, kernel, dtype):
    coords = scattered(rng, 500, scenes=2)
    neighbors, (_, rows) = (
        strided_neighbor_map(coords, kernel, 2, 1),
        strided_table(coords, kernel, 2, 1),
    )
    x, dy = normal(rng, (500, channels), dtype), normal(rng, (len(rows), channels), dtype)
    patches = np.where(rows[..., None] >= 0, x.astype(float)[rows], np.nan)
    assert_array_equal(max_pool3d(x, neighbors).astype(float), np.nanmax(patches, axis=1))
    assert_close(avg_pool3d(x, neighbors), np.nanmean(patches, axis=1), dtype)

    present = ~np.isnan(patches)
    for pooling, shares in (
        (Pooling.MEAN, present / present.sum(axis=1, keepdims=True)),
        (Pooling.MAX, patches == np.nanmax(patches, axis=1, keepdims=True)),
    ):
        expected = np.zeros(x.shape)
        np.add.at(expected, rows, shares * dy.astype(float)[:, None])
        assert_close(pool_gradient(dy, x, neighbors, pooling), expected, dtype)
