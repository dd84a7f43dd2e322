"""GroupNorm's and RMSNorm's kernels, over each way in which threads are spread."""

import numpy as np
import pytest
from dense_reference import DTYPES, assert_close, in_layout, normal, normalize, normalize_pixels

from cukern.functional import group_norm, rms_norm


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    ("shape", "groups"),
    [
        ((3, 6, 5, 7), 2),  # One launch.
        ((2, 24, 40, 36), 2),  # Whole vectors in both layouts.
        ((2, 9, 75, 77), 3),  # Single values in both.
        ((1, 296, 9, 8), 1),  # More columns than a warp.
    ],
)
def test_group_norm_is_scipys(card, rng, dtype, layout, shape, groups):
    x = (normal(rng, shape) + normal(rng, (*shape[:2], 1, 1))).astype(dtype)
    weight, bias = normal(rng, (2, shape[1]), dtype)
    result = in_layout(group_norm, layout, x, groups, weight, bias, activation="silu")
    assert_close(result, normalize(x, groups, weight, bias, activation="silu"), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("shape", [(3, 1, 5, 7), (2, 24, 5, 8), (2, 37, 3, 7), (1, 1040, 3, 8)])
def test_rms_norm_is_numpys(card, rng, dtype, layout, shape):
    x, weight = normal(rng, shape, dtype), normal(rng, shape[1], dtype)
    result = in_layout(rms_norm, layout, x, weight, activation="silu")
    assert_close(result, normalize_pixels(x, weight, activation="silu"), dtype)


@pytest.mark.parametrize(("dtype", "most"), [("float64", 300), ("float32", 37), ("bfloat16", 37)])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("eps", [0, 1e-12])
def test_rms_norm_takes_pixels_of_any_size_and_keeps_them_apart(rng, dtype, most, layout, eps):
    x = (normal(rng, (1, 24, 8, 8), float) * np.logspace(3 - most, most, 64).reshape(8, 8)).astype(
        dtype
    )
    expected = normalize_pixels(x, eps=eps)
    x[:, 5, 3, 3] = np.nan
    result = in_layout(rms_norm, layout, x, eps=eps)
    for row, column in np.ndindex(8, 8):
        pixel = result[..., row, column]
        if (row, column) == (3, 3):
            assert np.isnan(pixel).all()
        else:
            assert_close(pixel, expected[..., row, column], dtype)


def test_rms_norm_leaves_a_pixel_of_zeros_alone():
    assert (rms_norm(np.zeros((3, 2, 2), np.float32)) == 0).all()
