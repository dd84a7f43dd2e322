"""Seeded draws of shapes, options and views, against PyTorch in float64."""

import numpy as np
import pytest
from dense_reference import DTYPES, assert_close, in_layout, normal, wide

from cukern import functional

torch = pytest.importorskip("torch")
F = torch.nn.functional

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
SEEDS = range(120)


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.dtype = DTYPES[seed % 4]
        self.layout = self.one_of("NCHW", "NHWC")

    def one_of(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def pair(self, least, most):
        return tuple(self.rng.integers(least, most + 1, 2).tolist())

    def array(self, *shape, scale=1.0):
        """Return a view with axes in any order, each with a step of 1, 2 or -1."""
        order = self.rng.permutation(len(shape))
        steps = [self.one_of(1, 1, 2, -1) for _ in shape]
        sizes = [shape[axis] * abs(steps[axis]) for axis in order]
        base = normal(self.rng, sizes, self.dtype, scale).transpose(np.argsort(order))
        return base[tuple(slice(None, None, step) for step in steps)]


def in_torch(function, *arguments, **options):
    def convert(value):
        return torch.from_numpy(*wide(value)) if isinstance(value, np.ndarray) else value

    return function(*map(convert, arguments), **options).numpy()


def torch_conv2d(x, weight, bias, padding_mode="zeros", groups=1, **options):
    sizes = x.shape[-3], len(weight), weight.shape[2:]
    layer = torch.nn.Conv2d(*sizes, groups=groups, padding_mode=padding_mode, **options)
    return layer._conv_forward(x, weight, bias)


@pytest.mark.parametrize("seed", SEEDS)
def test_conv2d(seed):
    draw = Draw(seed)
    groups, channels = draw.one_of(1, 1, 2, 5), draw.one_of(1, 3, 8, 13, 16, 40)
    filters = draw.one_of(1, 3, 8, 16, 21)
    taps = draw.one_of((1, 1), (3, 3), (3, 3), draw.pair(1, 5))
    stride, dilation = (draw.one_of((1, 1), (1, 1), draw.pair(1, 3)) for _ in range(2))
    padding = draw.one_of("valid", 1, draw.pair(0, 3), "same" if stride == (1, 1) else 2)
    mode = draw.one_of("zeros", "zeros", "reflect", "replicate", "circular")
    plane = (np.array(taps) - 1) * dilation + draw.pair(4, 20)
    x = draw.array(*draw.one_of((), (1,), (3,)), groups * channels, *plane)
    weight = draw.array(groups * filters, channels, *taps, scale=0.2)
    bias = draw.one_of(None, draw.array(groups * filters))
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    options["padding_mode"] = mode
    result = in_layout(functional.conv2d, draw.layout, x, weight, bias, **options)
    assert_close(result, in_torch(torch_conv2d, x, weight, bias, **options), draw.dtype)


def padded_by_torch(convolve, x, weight, bias, padding, **options):
    sides = [side for pair in padding[::-1] for side in np.broadcast_to(pair, 2).tolist()]
    return convolve(F.pad(x, sides), weight, bias, **options)


@pytest.mark.parametrize("seed", SEEDS[:16])
def test_conv2d_with_padding_for_each_side(seed):
    draw = Draw(seed)
    channels, taps = draw.one_of(3, 16), draw.one_of((3, 3), draw.pair(1, 4))
    x, weight = draw.array(2, channels, *draw.pair(4, 20)), draw.array(8, channels, *taps)
    options = {"padding": (draw.pair(0, 3), draw.pair(0, 3)), "stride": draw.one_of(1, 2)}
    result = in_layout(functional.conv2d, draw.layout, x, weight, **options)
    expected = in_torch(padded_by_torch, F.conv2d, x, weight, None, **options)
    assert_close(result, expected, draw.dtype)


@pytest.mark.parametrize("seed", SEEDS[:48])
def test_conv3d(seed):
    draw = Draw(seed)
    channels, filters = draw.one_of(1, 3, 8, 13, 40), draw.one_of(1, 3, 16)
    taps = draw.one_of(1, 2, 3, 3), *draw.one_of((1, 1), (3, 3), (3, 3), draw.pair(1, 4))
    sides = np.add(taps, (draw.one_of(0, 1, 4), *draw.pair(0, 14)))
    x = draw.array(*draw.one_of((), (1,), (2,)), channels, *sides)
    weight = draw.array(filters, channels, *taps, scale=0.2)
    bias = draw.one_of(None, draw.array(filters))
    options = {
        "stride": draw.one_of(1, 1, (2, 1, 1), (1, *draw.pair(1, 3))),
        "padding": [draw.one_of(0, 1, draw.pair(0, 3)) for _ in taps],
    }
    layout = draw.layout.replace("H", "DH")
    result = in_layout(functional.conv3d, layout, x, weight, bias, **options)
    expected = in_torch(padded_by_torch, F.conv3d, x, weight, bias, **options)
    assert_close(result, expected, draw.dtype)


@pytest.mark.parametrize("padding", ["same", "valid", 2, (1,)])
def test_conv3d_takes_torchs_forms_of_padding(rng, padding):
    x, weight = normal(rng, (1, 2, 4, 5, 6)), normal(rng, (3, 2, 2, 3, 4))
    expected = in_torch(F.conv3d, x, weight, padding=padding)
    assert_close(functional.conv3d(x, weight, padding=padding), expected, "float32")


@pytest.mark.parametrize("seed", SEEDS[:48])
def test_rms_norm(seed):
    draw = Draw(seed)
    channels, frames = draw.one_of(1, 3, 16, 96, 131), draw.one_of((), (1,), (4,))
    x = draw.array(2, channels, *frames, *draw.pair(1, 9))
    weight, eps = draw.one_of(None, draw.array(channels)), draw.one_of(1e-12, channels**0.5)
    activation, layout = (
        draw.one_of(None, "silu"),
        draw.layout.replace("H", "D" * len(frames) + "H"),
    )
    result = in_layout(functional.rms_norm, layout, x, weight, eps, activation=activation)
    expected = np.moveaxis(in_torch(F.normalize, x, dim=1, eps=eps), 1, -1) * channels**0.5
    expected = np.moveaxis(expected if weight is None else expected * wide(weight)[0], -1, 1)
    assert_close(result, in_torch(F.silu, expected) if activation else expected, draw.dtype)


@pytest.mark.parametrize("seed", SEEDS[:48])
def test_group_norm(seed):
    draw = Draw(seed)
    groups, size = draw.one_of(1, 2, 7), draw.one_of(1, 3, 8, 12)
    x = draw.array(draw.one_of(1, 3), groups * size, *draw.pair(2, draw.one_of(6, 90)))
    weight, bias = draw.array(2, groups * size)
    activation = draw.one_of(None, "silu")
    arguments = x, groups, weight, bias, 1e-3
    result = in_layout(functional.group_norm, draw.layout, *arguments, activation=activation)
    expected = in_torch(F.group_norm, *arguments)
    assert_close(result, in_torch(F.silu, expected) if activation else expected, draw.dtype)


@pytest.mark.parametrize("seed", SEEDS[:32])
def test_attention(seed):
    draw = Draw(seed)
    heads, (queries, keys), (depth, width) = draw.pair(1, 2), draw.pair(1, 280), draw.pair(1, 70)
    shapes = (queries, depth), (keys, depth), (keys, width)
    arrays = [draw.array(*heads, *shape) for shape in shapes]
    expected = in_torch(F.scaled_dot_product_attention, *arrays)
    assert_close(functional.attention(*arrays), expected, draw.dtype)


@pytest.mark.parametrize("seed", SEEDS[:24])
def test_the_functions_that_move_pixels(seed):
    draw = Draw(seed)
    x = draw.array(2, draw.one_of(1, 3, 8), *draw.pair(7, 16))
    factors, taps = draw.pair(1, 4), draw.pair(1, 3)
    result = in_layout(functional.upsample_nearest, draw.layout, x, factors)
    assert np.array_equal(*wide(result, in_torch(F.interpolate, x, scale_factor=factors)))
    options = {"stride": draw.pair(1, 3), "padding": draw.pair(0, 2), "dilation": draw.pair(1, 3)}
    unfolded = in_torch(F.unfold, x, taps, **options).reshape(2, x.shape[1], np.prod(taps), -1)
    expected = unfolded.transpose(0, 3, 2, 1).reshape(2, unfolded.shape[-1], -1)
    assert np.array_equal(*wide(functional.im2col(x, taps, **options), expected))


def assert_finite_alike(result, expected, dtype):
    finite = np.isfinite(expected)
    assert np.array_equal(np.isfinite(wide(result)[0]), finite)
    assert_close(result[finite], expected[finite], dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
class TestOutputIsNonFiniteExactlyWhereTorchsIs:
    @pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
    @pytest.mark.parametrize("channels", [3, 13])
    @pytest.mark.parametrize("taps", [(3, 3), (2, 5)])
    @pytest.mark.parametrize("where", range(3))
    def test_conv2d(self, rng, dtype, bad, layout, channels, taps, where):
        shapes = (2, 2 * channels, 10, 19), (6, channels, *taps), 6
        arrays = [normal(rng, shape, dtype) for shape in shapes]
        arrays[where][((1, channels, 9, 0), (4, 0, 0, 0), 2)[where]] = bad
        result = in_layout(functional.conv2d, layout, *arrays, padding=1, groups=2)
        assert_finite_alike(result, in_torch(F.conv2d, *arrays, padding=1, groups=2), dtype)

    @pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
    @pytest.mark.parametrize("plane", [(3, 4), (80, 72)])
    @pytest.mark.parametrize("pixel", [0, -1])
    def test_group_norm(self, rng, dtype, bad, layout, plane, pixel):
        x = normal(rng, (2, 12, *plane), dtype)
        x[1, 3, pixel, pixel] = bad
        result = in_layout(functional.group_norm, layout, x, 4)
        assert_finite_alike(result, in_torch(F.group_norm, x, 4), dtype)

    def test_silu(self, dtype, bad):
        x = np.array([bad, -60000, -200, -100, -20, 0, 1, 20, 100], dtype)
        assert_finite_alike(functional.silu(x), in_torch(F.silu, x), dtype)

    @pytest.mark.parametrize("where", range(3))
    def test_attention(self, rng, dtype, bad, where):
        arrays = [normal(rng, (2, tokens, 12), dtype) for tokens in (9, 140, 140)]
        arrays[where][1, 5, 7] = bad
        expected = in_torch(lambda q, k, v: (q @ k.mT * 12**-0.5).softmax(-1) @ v, *arrays)
        assert_finite_alike(functional.attention(*arrays), expected, dtype)


@pytest.mark.parametrize("name", DTYPES)
def test_a_host_tensor_gives_a_host_tensor(name):
    x = torch.linspace(-2, 2, 24).reshape(2, 3, 4).to(getattr(torch, name))
    result = functional.silu(x)
    torch.testing.assert_close(result, F.silu(x))
    assert functional.silu(x, out=x) is x
    assert torch.equal(x, result)


def test_a_tensor_that_needs_a_gradient_is_refused_unless_gradients_are_off():
    x, layer = torch.ones(1, 2, 4, 4), torch.nn.Conv2d(2, 3, 3)
    with pytest.raises(ValueError, match="weight requires a gradient"):
        functional.conv2d(x, layer.weight)
    with torch.no_grad():
        torch.testing.assert_close(functional.conv2d(x, layer.weight, layer.bias), layer(x))


def test_autograd_notices_a_tensor_written_as_out():
    x, factor = torch.ones(3), torch.ones(3, requires_grad=True)
    product = (x * factor).sum()
    functional.silu(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()
