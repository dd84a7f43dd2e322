"""What every function does with odd, empty and wrong arguments."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import scipy.sparse
from dense_reference import DTYPES, assert_same_bits, normal

from cukern.functional import (
    attention,
    conv2d,
    conv3d,
    group_norm,
    im2col,
    linear,
    pack_conv2d_weight,
    rms_norm,
    silu,
    upsample_nearest,
)

WEIGHT = normal(np.random.default_rng(1), (8, 8, 3, 3))
#: These take `out`, and keep the shape of an image with 8 channels.
SHAPE_KEEPING = {
    "conv2d": partial(conv2d, weight=WEIGHT, padding=1),
    "group_norm": partial(group_norm, num_groups=2),
    "conv3d": lambda x, out=None: conv3d(
        x, WEIGHT[: len(x), : len(x), None], padding="same", out=out
    ),
    "rms_norm": rms_norm,
    "silu": silu,
    "upsample_nearest": partial(upsample_nearest, scale_factor=1),
}
FUNCTIONS = {
    **SHAPE_KEEPING,
    "im2col": partial(im2col, kernel_size=2),
    "linear": lambda x: linear(x, x[0, 0]),
    "attention": lambda x: attention(x, x, x),
}
every_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
with_out = pytest.mark.parametrize("function", SHAPE_KEEPING.values(), ids=SHAPE_KEEPING)


def zeros(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


@pytest.fixture
def x(rng):
    return normal(rng, (2, 8, 9, 20))


@every_function
def test_byte_order_and_alignment_do_not_matter_and_input_is_left_alone(function, x):
    expected, before = function(x), x.copy()
    misaligned = np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    for same in (misaligned, x.astype(">f4"), np.asfortranarray(x)):
        assert_same_bits(function(same), expected)
    assert_same_bits(x, before)


@every_function
def test_calls_from_several_threads_are_safe(function, rng):
    inputs = normal(rng, (12, 1, 8, 6, 9))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(function, inputs))
    for result, x in zip(results, inputs, strict=True):
        assert_same_bits(result, function(x))


@with_out
def test_out_may_be_the_input_or_any_view(function, x):
    expected, strided = function(x), zeros(2, 8, 9, 40)
    assert function(x, out=strided[..., ::2]).base is strided
    assert_same_bits(strided[..., ::2], expected)
    assert not strided[..., 1::2].any()
    assert function(x, out=x) is x
    assert_same_bits(x, expected)


@with_out
@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (zeros(2, 8, 20, 9), ValueError, r"out must have shape \(2, 8, 9, 20\)"),
        (zeros(2, 8, 9, 20, dtype="float64"), TypeError, "out must be float32"),
        (np.broadcast_to(np.float32(0), (2, 8, 9, 20)), ValueError, "out must be writable"),
        ([], TypeError, "out must be an array"),
    ],
)
def test_an_unfit_out_is_refused(function, x, out, error, message):
    with pytest.raises(error, match=message):
        function(x, out=out)


@every_function
@pytest.mark.parametrize("dtype", ["int32", "uint8", "bool", "complex64", "object"])
def test_only_floats_are_taken(function, x, dtype):
    with pytest.raises(TypeError, match=f"must be float64, float32, .* got {dtype}"):
        function(x.astype(dtype))


def test_lists_take_the_dtype_of_the_first_array():
    assert linear([1, 2], [[3, 4]]).dtype == np.float64
    assert_same_bits(linear(np.float16([1, 2]), [[3, 4]], [1]), np.float16([12]))


def test_silu_takes_a_scalar():
    assert silu(np.float32(50)) == 50


@pytest.mark.parametrize("dtype", DTYPES)
def test_empty_inputs_work(dtype):
    def ones(*shape):
        return np.ones(shape, dtype)

    for result, expected in [
        (conv2d(ones(0, 8, 5, 5), ones(4, 8, 3, 3)), ones(0, 4, 3, 3)),
        (conv2d(ones(0, 2, 5, 5), ones(4, 2, 3, 3)), ones(0, 4, 3, 3)),
        (conv2d(ones(1, 8, 5, 5), ones(0, 8, 3, 3)), ones(1, 0, 3, 3)),
        (conv2d(ones(1, 0, 5, 5), ones(4, 0, 3, 3), ones(4)), ones(1, 4, 3, 3)),
        (conv2d(ones(1, 8, 0, 0), ones(4, 8, 3, 3), ones(4), padding=2), ones(1, 4, 2, 2)),
        (linear(ones(0, 9), ones(4, 9)), ones(0, 4)),
        (linear(ones(3, 0), ones(4, 0), ones(4)), ones(3, 4)),
        (linear(ones(3, 9), ones(0, 9)), ones(3, 0)),
        (group_norm(ones(0, 4, 3, 3), 2), ones(0, 4, 3, 3)),
        (group_norm(ones(2, 4, 0, 3), 2), ones(2, 4, 0, 3)),
        (group_norm(ones(2, 0, 3, 3), 2), ones(2, 0, 3, 3)),
        (silu(ones(3, 0)), ones(3, 0)),
        (upsample_nearest(ones(1, 2, 0, 3)), ones(1, 2, 0, 6)),
        (im2col(ones(0, 2, 3, 3), 2), ones(0, 4, 8)),
        (im2col(ones(1, 0, 3, 3), 2), ones(1, 4, 0)),
        (attention(ones(0, 4), ones(3, 4), ones(3, 2)), ones(0, 2)),
        (attention(ones(5, 4), ones(0, 4), ones(0, 2)), zeros(5, 2, dtype=dtype)),
        (attention(ones(5, 0), ones(4, 0), ones(4, 2)), ones(5, 2)),
    ]:
        assert_same_bits(result, expected)


IMAGES, TOKENS, HALF = zeros(1, 8, 5, 5), zeros(2, 5, 4), zeros(8, dtype="float16")


def convolving(x=IMAGES, weight=WEIGHT, **options):
    return partial(conv2d, x, weight, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (convolving(zeros(5, 5)), r"x must have the axes \(N, C, H, W\).*got shape \(5, 5\)"),
        (convolving(weight=zeros(3, 3)), r"weight must have the axes \(O, I, H, W\)"),
        (convolving(layout="NHWC"), "x has 5 channels in layout NHWC, but weight needs 8"),
        (convolving(groups=2), "x has 8 channels .* weight needs 16"),
        (convolving(groups=3), "groups=3 must divide the weight's 8 output channels"),
        (convolving(groups=0), "groups must be from 1"),
        (convolving(bias=zeros(7)), r"bias must have shape \(8,\), got \(7,\)"),
        (convolving(weight=zeros(8, 8, 0, 3)), "weight must be at least 1x1"),
        (convolving(dilation=(1, 3)), "x has a width of 5 with its padding, but needs from 7"),
        (convolving(stride=0), "stride must be from 1"),
        (convolving(stride=(1, 1, 1)), "stride must have one value for each of 2 axes"),
        (convolving(padding=-1), "padding must be from 0"),
        (convolving(padding=((0, -1), 0)), "padding must be from 0"),
        (convolving(padding=((0, 1, 2), 0)), r"padding must be a number or \(before, after\)"),
        (convolving(padding=(0, 1, 0, 1)), "padding must have one value for each of 2 axes"),
        (partial(conv3d, IMAGES, WEIGHT), r"weight must have the axes \(O, I, D, H, W\)"),
        (partial(conv3d, TOKENS, WEIGHT[None]), r"x must have the axes \(N, C, D, H, W\)"),
        (partial(conv3d, zeros(8, 7, 5, 5), WEIGHT[None]), "x has a depth of 7 .* from 8"),
        (partial(conv3d, IMAGES, WEIGHT[None], layout="NCHW"), "layout must be one of"),
        (partial(rms_norm, IMAGES, zeros(5)), r"weight must have shape \(8,\)"),
        (partial(rms_norm, IMAGES[None], layout="NHWC"), "x must have the axes"),
        (partial(rms_norm, IMAGES, eps=-1), "eps must be finite and at least 0"),
        (convolving(padding=2**29), "x has a height of 1,073,741,829"),
        (convolving(padding="full"), "padding must be one of 'same', 'valid'"),
        (convolving(padding="same", stride=2), "needs a stride of 1"),
        (convolving(padding_mode="edge"), "padding_mode must be one of"),
        (convolving(zeros(8, 0, 4), padding=2, padding_mode="reflect"), "needs pixels"),
        (convolving(layout="nchw"), "layout must be one of"),
        (convolving(weight_layout="HWIO"), "weight_layout must be one of"),
        (lambda: conv2d(IMAGES, pack_conv2d_weight(WEIGHT), groups=2), "packed for groups=1"),
        (partial(group_norm, IMAGES, 3), "num_groups=3 must divide the 8 channels"),
        (partial(group_norm, TOKENS[0], 1), "x must have the axes"),
        (partial(group_norm, IMAGES, 2, zeros(2)), r"weight must have shape \(8,\)"),
        (partial(group_norm, IMAGES, 2, eps=-1), "eps must be finite and at least 0"),
        (partial(group_norm, IMAGES, 2, activation="relu"), "activation must be one of 'silu'"),
        (partial(upsample_nearest, IMAGES, 0), "scale_factor must be from 1"),
        (partial(im2col, IMAGES, 6), "x has a height of 5"),
        (partial(im2col, IMAGES, 2, rows=slice(0, 1, 0)), "rows must be a slice"),
        (partial(linear, TOKENS, zeros(4, 5)), r"got \(2, 5, 4\) and \(4, 5\)"),
        (partial(silu, [[1.0], [1.0, 2.0]]), "x must be a rectangular array"),
        (partial(attention, zeros(4), TOKENS, TOKENS), "query must have the axes"),
        (partial(attention, TOKENS, zeros(2, 5, 3), TOKENS), "key must have query's shape"),
        (partial(attention, TOKENS, TOKENS, zeros(2, 6, 4)), "value must have key's shape"),
        (partial(attention, TOKENS, TOKENS, TOKENS, scale=np.nan), "scale must be finite"),
    ],
)
def test_a_wrong_shape_or_option_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (convolving(weight=WEIGHT.astype(float)), "weight must be float32, .* got float64"),
        (convolving(bias=HALF), "bias must be float32, .* got float16"),
        (convolving(weight=None), "weight must be a dense array, got NoneType"),
        (convolving(stride=1.5), "stride must be an integer, got 1.5"),
        (convolving(groups=True), "groups must be an integer"),
        (
            lambda: conv2d(IMAGES.astype(float), pack_conv2d_weight(WEIGHT)),
            "weight must be float64",
        ),
        (partial(group_norm, IMAGES, 2, HALF), "weight must be float32"),
        (partial(group_norm, IMAGES, 2, eps="small"), "eps must be a number"),
        (partial(upsample_nearest, IMAGES, 1.5), "scale_factor must be an integer"),
        (partial(im2col, IMAGES, 2, rows=3), "rows must be a slice"),
        (partial(attention, TOKENS, TOKENS, TOKENS.astype(float)), "value must be float32"),
        (partial(silu, scipy.sparse.eye_array(3)), "x must be a dense array"),
    ],
)
def test_a_wrong_type_is_named(call, message):
    with pytest.raises(TypeError, match=message):
        call()
