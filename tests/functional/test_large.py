"""Sizes that only a GPU can take, against PyTorch in float64."""

import pytest
from dense_reference import TOLERANCES

from cukern import functional

pytestmark = pytest.mark.gpu


@pytest.fixture
def F(torch):
    torch.manual_seed(0)
    with torch.device("cuda"):
        yield torch.nn.functional
    torch.cuda.empty_cache()


@pytest.fixture
def huge(room_for_huge, torch, F):
    """A float16 NCHW image of over 2**31 values."""
    yield torch.randn(1, 8, 16400, 16400, dtype=torch.float16)
    torch.cuda.empty_cache()


def assert_close(result, expected, tolerance=None):
    tolerance = tolerance or TOLERANCES[str(result.dtype).removeprefix("torch.")]
    assert result.shape == expected.shape
    difference = result.double() - expected
    assert difference.norm() <= tolerance * expected.norm()
    assert difference.abs().max() <= 4 * tolerance * expected.abs().max()


def in_layout(function, layout, x, *arguments, **options):
    if layout == "NCHW":
        return function(x, *arguments, **options)
    return function(x.movedim(1, -1), *arguments, layout=layout, **options).movedim(-1, 1)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    ("channels", "filters", "side", "taps"),
    [
        (16, 3, 512, 1),
        (384, 192, 256, 1),
        (384, 384, 64, 3),
        (384, 192, 128, 3),
        (192, 96, 256, 3),
        (96, 96, 512, 3),
        (96, 3, 512, 3),
        (1024, 128, 40, 3),
    ],
)
def test_a_decoders_convolutions(torch, F, layout, dtype, channels, filters, side, taps):
    shapes = (1, channels, side, side), (filters, channels, taps, taps), (filters,)
    arrays = [(torch.rand(shape) - 0.5).to(getattr(torch, dtype)) for shape in shapes]
    result = in_layout(functional.conv2d, layout, *arrays, padding="same")
    expected = F.conv2d(*(array.double() for array in arrays), padding="same")
    assert_close(result, expected)
    assert dtype != "float32" or (result - expected).abs().max() < 1e-3
    assert torch.equal(in_layout(functional.conv2d, layout, *arrays, padding="same"), result)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(("mean", "deviation"), [(0, 1), (100, 0.01)])
def test_a_decoders_group_norm(torch, F, layout, mean, deviation):
    x = mean + deviation * torch.randn(1, 96, 512, 512)
    result = in_layout(functional.group_norm, layout, x, 32, eps=1e-6)
    assert_close(result, F.group_norm(x.double(), 32, eps=1e-6), 2e-7)
    assert torch.equal(in_layout(functional.group_norm, layout, x, 32, eps=1e-6), result)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    ("heads", "queries", "keys", "depth"),
    [(1, 4096, 16384, 512), (40, 1000, 1500, 64), (8, 2000, 3000, 128), (1, 130, 600_000, 32)],
)
@pytest.mark.parametrize("mean", [0, 3])
def test_attention_over_many_tokens(torch, F, dtype, heads, queries, keys, depth, mean):
    query, key, value = (torch.randn(heads, tokens, depth) for tokens in (queries, keys, keys))
    arrays = [array.to(getattr(torch, dtype)) for array in (query, key, value + mean)]
    result = functional.attention(*arrays)
    expected = F.scaled_dot_product_attention(*(array.double() for array in arrays))
    growth = max(keys / 8192, 1) ** 0.5 if dtype == "float32" else 1
    assert_close(result, expected, TOLERANCES[dtype] * growth)
    assert torch.equal(functional.attention(*arrays), result)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("terms", [2**16, 2**20])
def test_truncation_does_not_add_up_in_a_long_positive_sum(torch, F, dtype, terms):
    x, weight = (torch.rand(2, 20, terms) / 8).to(getattr(torch, dtype))
    assert_close(functional.linear(x, weight), x.double() @ weight.double().T)


class TestMoreThanTwoBillionValues:
    """Each looks at the last rows, whose offsets are the greatest."""

    @pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
    @pytest.mark.parametrize(("groups", "taps"), [(1, 3), (1, 1), (8, 3)])
    def test_conv2d(self, torch, F, huge, layout, groups, taps):
        weight = torch.randn(8, 8 // groups, taps, taps).half()
        options = {"padding": "same", "groups": groups}
        result = in_layout(functional.conv2d, layout, huge, weight, **options)
        expected = F.conv2d(huge[:, :, -9:].double(), weight.double(), **options)
        assert_close(result[:, :, -8:], expected[:, :, 1:])

    @pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
    def test_group_norm(self, torch, F, huge, layout):
        huge[:, -1] += 4
        planes = [torch.var_mean(plane.double()) for plane in huge[0]]
        variances, means = torch.tensor(planes, dtype=torch.float64).T
        deviation = (variances.mean() + means.var(correction=0)).sqrt()
        result = in_layout(functional.group_norm, layout, huge, 1, eps=0)
        assert_close(result[:, :, -8:], (huge[:, :, -8:].double() - means.mean()) / deviation)

    def test_silu(self, F, huge):
        expected = F.silu(huge[:, :, -8:].double())
        assert_close(functional.silu(huge, out=huge)[:, :, -8:], expected)

    @pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
    def test_upsample_nearest(self, torch, huge, layout):
        result = in_layout(functional.upsample_nearest, layout, huge, (1, 2))
        assert torch.equal(result[:, :, -8:], huge[:, :, -8:].repeat_interleave(2, dim=3))

    def test_im2col(self, torch, huge):
        assert torch.equal(functional.im2col(huge, 1)[0, -99:], huge[0, :, -1, -99:].T)

    @pytest.mark.parametrize("features", [1, 64])
    def test_linear(self, torch, huge, features):
        rows, weight = huge.reshape(-1, features), torch.randn(features, features).half()
        expected = rows[-99:].double() @ weight.double().T
        assert_close(functional.linear(rows, weight)[-99:], expected)

    def test_attention(self, F, huge):
        heads = huge.reshape(-1, 400, 64)
        expected = F.scaled_dot_product_attention(*[heads[-3:].double()] * 3)
        assert_close(functional.attention(heads, heads, heads)[-3:], expected)
