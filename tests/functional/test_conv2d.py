import copy
import pickle

import numpy as np
import pytest
from dense_reference import (
    DTYPES,
    PAD_MODES,
    assert_close,
    assert_same_bits,
    correlate,
    normal,
    patches,
    relative_error,
    wide,
)
from scipy import ndimage, signal

from cukern.functional import conv2d, im2col, linear, pack_conv2d_weight

#: One count for the direct kernel, and one for the tensor cores.
CHANNELS = 3, 12


@pytest.mark.parametrize(
    ("channels", "filters", "plane", "side"),
    [(3, 8, (5, 7), 1), (35, 17, (40, 40), 1), (4, 6, (6, 8), 3), (35, 17, (40, 40), 3)],
)
def test_float32_is_close_in_every_value(rng, channels, filters, plane, side):
    shapes = (1, channels, *plane), (filters, channels, side, side), filters
    x, weight, bias = (rng.uniform(-0.5, 0.5, shape).astype(np.float32) for shape in shapes)
    result, expected = (each(x, weight, bias, padding=side // 2) for each in (conv2d, correlate))
    assert_close(result, expected, "float32")
    assert np.abs(result - expected).max() < 1e-3


@pytest.mark.parametrize("mode", PAD_MODES)
@pytest.mark.parametrize("channels", CHANNELS)
@pytest.mark.parametrize("padding", [(1, 2), "same", "valid", 11, ((0, 7), (2, 1))])
@pytest.mark.parametrize("taps", [(3, 3), (4, 2)])
def test_padding_is_numpys_even_when_wider_than_the_image(rng, mode, channels, padding, taps):
    x, weight = normal(rng, (2, channels, 5, 4)), normal(rng, (2, channels, *taps))
    options = {"padding": padding, "padding_mode": mode}
    assert_close(conv2d(x, weight, **options), correlate(x, weight, **options), "float32")


@pytest.mark.parametrize(
    ("ours", "scipys"),
    [
        ("zeros", "constant"),
        ("reflect", "mirror"),
        ("replicate", "nearest"),
        ("circular", "wrap"),
        ("symmetric", "reflect"),
    ],
)
def test_a_one_channel_filter_is_ndimages_to_plain_float32_accuracy(rng, ours, scipys):
    image, taps = normal(rng, (37, 41)), normal(rng, (15, 15))
    result = conv2d(image[None], taps[None, None], padding="same", padding_mode=ours)[0]
    assert_close(result, ndimage.correlate(*wide(image, taps), mode=scipys), "float32", 5e-7)


def test_a_flipped_kernel_gives_scipys_convolution(rng):
    image, taps = rng.normal(size=(9, 12)), rng.normal(size=(4, 3))
    flipped = taps[None, None, ::-1, ::-1]
    for mode, padding in {"valid": "valid", "full": (3, 2)}.items():
        result = conv2d(image[None], flipped, padding=padding)[0]
        assert_close(result, signal.convolve2d(image, taps, mode), "float64")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("channels", CHANNELS)
def test_every_form_of_a_weight_gives_the_same_bits(rng, dtype, channels):
    x, weight = normal(rng, (2, 2 * channels, 6, 7), dtype), normal(rng, (6, channels, 3, 2), dtype)
    expected, last = conv2d(x, weight, groups=2), weight.transpose(0, 2, 3, 1)
    assert_same_bits(conv2d(x, last, groups=2, weight_layout="OHWI"), expected)
    assert_same_bits(conv2d(x, pack_conv2d_weight(weight, groups=2), groups=2), expected)
    packed = pack_conv2d_weight(last, groups=2, weight_layout="OHWI")
    assert_same_bits(conv2d(x, packed), expected)
    assert (packed.shape, packed.dtype, packed.groups) == (weight.shape, weight.dtype, 2)


def test_a_packed_weight_is_a_snapshot_that_copies_but_does_not_pickle(rng):
    x, weight = normal(rng, (3, 5, 5)), normal(rng, (2, 3, 3, 3))
    expected, packed = conv2d(x, weight), pack_conv2d_weight(weight)
    weight[:] = 0
    assert_same_bits(conv2d(x, copy.deepcopy(packed)), expected)
    with pytest.raises(TypeError, match="Store the weight"):
        pickle.dumps(packed)


@pytest.mark.parametrize("channels", CHANNELS)
def test_the_batch_axis_is_optional(rng, channels):
    x, weight = normal(rng, (2, channels, 6, 7)), normal(rng, (4, channels, 3, 3))
    assert_same_bits(conv2d(x[1], weight), conv2d(x[1:], weight)[0])


@pytest.mark.parametrize("channels", CHANNELS)
@pytest.mark.parametrize(
    ("x_scale", "weight_scale"), [(1e-30, 1), (1e30, 1), (1, 1e-30), (1, 1e30), (1e-30, 1e30)]
)
def test_float32_is_as_accurate_at_any_magnitude(rng, channels, x_scale, weight_scale):
    x = normal(rng, (1, channels, 8, 8), scale=x_scale)
    weight = normal(rng, (4, channels, 3, 3), scale=weight_scale)
    assert_close(conv2d(x, weight), correlate(x, weight), "float32")


def test_the_greatest_float32_survives_its_split():
    x = np.full((1, 8), np.finfo(np.float32).max)
    weight = np.eye(8, dtype=np.float32) / 2
    assert_close(linear(x, weight), wide(x)[0] / 2, "float32")


def test_under_cancellation_the_error_follows_the_terms(rng):
    """This is the bound that the manual gives."""
    x, weight = 1000 + normal(rng, (1, 16, 8, 8)), normal(rng, (4, 16, 3, 3))
    weight -= weight.mean(axis=(1, 2, 3), keepdims=True)
    error = np.abs(conv2d(x, weight) - correlate(x, weight))
    assert (error <= 1e-6 * correlate(np.abs(x), np.abs(weight))).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(20,), (5, 3), (2, 3, 70), (131, 1)])
def test_linear_is_numpys_product(rng, dtype, shape):
    x, weight = normal(rng, shape, dtype), normal(rng, (13, shape[-1]), dtype)
    bias = normal(rng, 13, dtype)
    product = np.inner(*wide(x, weight))
    assert_close(linear(x, weight), product, dtype)
    assert_close(linear(x, weight, bias), product + wide(bias)[0], dtype)


@pytest.mark.parametrize("sign", ["mixed", "positive"])
def test_a_very_long_sum_keeps_its_accuracy(rng, sign):
    x, weight = normal(rng, (2, 16, 100_000))
    if sign == "positive":
        x, weight = np.abs(x), np.abs(weight)
    assert relative_error(linear(x, weight), np.inner(*wide(x, weight))) < 2e-6


def test_im2col_and_linear_make_a_convolution(rng):
    x, weight = normal(rng, (2, 5, 6, 7)), normal(rng, (4, 5, 3, 3))
    rows = linear(im2col(x, 3, padding="same"), weight.transpose(0, 2, 3, 1).reshape(4, -1))
    assert_close(
        rows.swapaxes(1, 2).reshape(2, 4, 6, 7), correlate(x, weight, padding=1), "float32"
    )


@pytest.mark.parametrize(
    "rows",
    [slice(3, 11), slice(-4, None), slice(None, None, -3), slice(5, 5), slice(2, 999, 10**20)],
)
def test_im2col_takes_any_slice_of_its_rows(rng, rows):
    x = normal(rng, (2, 3, 6, 7))
    expected = patches(x, (2, 2))[:, rows]
    assert_same_bits(im2col(x, 2, rows=rows), expected)
    assert_same_bits(im2col(x[1], 2, rows=rows), expected[1])
