"""The kernels that only map or move values."""

import numpy as np
import pytest
from dense_reference import (
    DTYPES,
    assert_close,
    assert_same_bits,
    in_layout,
    normal,
    patches,
    swish,
)

from cukern.functional import im2col, silu, upsample_nearest


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [1, 255, 256, 257, 9001])
def test_silu_is_scipys_at_any_length(rng, dtype, length):
    x = normal(rng, length, dtype, 3)
    assert_close(silu(x), swish(x), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    ("shape", "factors"),
    [
        ((2, 8, 5, 12), (2, 2)),
        ((2, 3, 4, 7), (3, 1)),
        ((1, 1, 3, 8), (1, 3)),
        ((1, 5, 2, 2), (2, 4)),
    ],
)
def test_upsampling_repeats_each_pixel_exactly(rng, dtype, layout, shape, factors):
    x = normal(rng, shape, dtype)
    expected = x.repeat(factors[0], axis=2).repeat(factors[1], axis=3)
    assert_same_bits(in_layout(upsample_nearest, layout, x, factors), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("channels", [3, 8])
@pytest.mark.parametrize("options", [{}, {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 3)}])
def test_im2col_copies_each_patch_exactly(rng, dtype, channels, options):
    x = normal(rng, (2, channels, 7, 9), dtype)
    expected = patches(x, (3, 2), **options)
    assert_same_bits(im2col(x, (3, 2), **options), expected)
    assert_same_bits(im2col(np.moveaxis(x, 1, -1), (3, 2), layout="NHWC", **options), expected)
