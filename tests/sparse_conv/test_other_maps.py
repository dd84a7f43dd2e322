"""Transposed maps, and maps of fewer than three axes, against SciPy."""

import numpy as np
import pytest
from dense_reference import assert_close
from numpy.testing import assert_array_equal
from scipy import signal
from sparse_reference import operands, scattered

from cukern.sparse import (
    conv3d,
    neighbor_map,
    pack_conv3d_weight,
    strided_neighbor_map,
    submanifold_conv3d,
    transposed_neighbor_map,
)


def image(rng, shape):
    """Return the coordinates and features of some pixels, and the image that they make."""
    pixels = rng.normal(size=shape) * (rng.random(shape) < 0.3)
    coords = rng.permutation(np.argwhere(pixels))
    return coords, pixels[tuple(coords.T)][:, None], pixels


@pytest.mark.parametrize("seed", range(12))
def test_a_transposed_map_spreads_each_voxel(seed):
    rng, ndim = np.random.default_rng(seed), 1 + seed % 3
    kernel, stride, dilation, more = rng.integers(1, [[4], [4], [3], [3]], (4, ndim))
    padding, shape = rng.integers(kernel), rng.integers(7, 12, ndim)
    coords, x, pixels = image(rng, shape)
    taps = rng.normal(size=kernel)

    def spread(values, steps):
        result = np.zeros((values.shape - np.ones(ndim, int)) * steps + 1)
        result[tuple(slice(None, None, step) for step in steps)] = values
        return result

    full = signal.convolve(spread(pixels, stride), spread(taps, dilation), method="direct")
    crop = (slice(*ends) for ends in zip(padding, full.shape - padding + more, strict=True))
    expected = np.pad(full, (0, 2))[tuple(crop)]
    neighbors = transposed_neighbor_map(
        *(coords, kernel, stride, padding),
        dilation=dilation,
        spatial_shape=shape,
        output_padding=more,
    )
    assert neighbors.out_spatial_shape == expected.shape
    assert_array_equal(neighbors.out_coords, np.argwhere(expected))
    y = conv3d(x, neighbors, taps.reshape(1, *[1] * (3 - ndim), *kernel, 1))
    assert_close(y[:, 0], expected[expected != 0], "float64")


def test_a_transposed_map_with_no_shape_has_no_edge():
    neighbors = transposed_neighbor_map([[7, -3]], (3,), 2, 1)
    assert neighbors.out_coords.tolist() == [[7, -7], [7, -6], [7, -5]]
    with pytest.raises(ValueError, match="fit int32, as their outputs must too"):
        transposed_neighbor_map([[2**30, 0, 0]], 2, 2)


@pytest.mark.parametrize("dtype", ["i4", "u1", "u8", "f4"])
def test_a_2d_map_correlates_an_image(rng, dtype):
    coords, x, pixels = image(rng, (9, 14))
    taps = rng.normal(size=(3, 5))
    same = signal.correlate(pixels, taps, "same")
    neighbors = neighbor_map(coords.astype(dtype), (3, 5))
    y = submanifold_conv3d(x, neighbors, taps[None, None], weight_layout="OIHW")
    assert_close(y[:, 0], same[tuple(coords.T)], "float64")
    halving = strided_neighbor_map(coords.astype(dtype), (3, 5), 2, (1, 2), spatial_shape=(9, 14))
    y = conv3d(x, halving, pack_conv3d_weight(taps[None, :, :, None], weight_layout="OHWI"))
    assert halving.out_spatial_shape == (5, 7)
    assert_close(y[:, 0], same[tuple(2 * halving.out_coords.T)], "float64")


def test_a_2d_map_keeps_scenes_apart_and_has_two_of_each_option(rng):
    coords, options = (
        scattered(rng, 200),
        {"dilation": (2, 1), "axis_order": (1, 0), "axis_sign": (1, -1)},
    )
    flat = neighbor_map(coords, (3, 2), **options)
    assert {name: getattr(flat, name) for name in options} == options
    assert flat.kernel_size == (3, 2)
    lifted = neighbor_map(
        np.insert(coords, 1, 0, axis=1),
        (1, 3, 2),
        dilation=(1, 2, 1),
        axis_order=(0, 2, 1),
        axis_sign=(1, 1, -1),
    )
    assert_array_equal(flat.rows, lifted.rows)
    x, weight, _ = operands(rng, 200, 2, 2, (3, 2, 1))
    with pytest.raises(ValueError, match="kernel_size"):
        conv3d(x, flat, weight)
    with pytest.raises(ValueError, match=r"\(n, 3\) for \(batch, x, y\)"):
        neighbor_map(np.zeros((1, 4), int), (3, 3))
