import numpy as np
import pytest
from dense_reference import DTYPES, assert_close, assert_same_bits, in_layout, normal, normalize

from cukern.functional import group_norm

pytestmark = pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
#: One plane for the single launch, and one for the two passes.
PLANES = (6, 8), (80, 72)


@pytest.mark.parametrize("plane", PLANES)
@pytest.mark.parametrize("group_channels", [3, 6, 12])
def test_a_distant_mean_costs_no_accuracy(rng, layout, plane, group_channels):
    x = 100 + normal(rng, (1, 32 * group_channels, *plane), scale=0.01)
    result = in_layout(group_norm, layout, x, 32, eps=1e-6)
    assert_close(result, normalize(x, 32, eps=1e-6), "float32", 2e-7)


@pytest.mark.parametrize("plane", PLANES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", None), ("float32", 3e-7)])
def test_an_outlier_in_first_place_costs_no_accuracy(rng, layout, plane, dtype, tolerance):
    x = 1000 + normal(rng, (1, 8, *plane), dtype)
    x[:, :, 0, 0] = -1e6
    assert_close(in_layout(group_norm, layout, x, 2), normalize(x, 2), dtype, tolerance)


@pytest.mark.parametrize("plane", PLANES)
@pytest.mark.parametrize(("scale", "eps"), [(1e-30, 0), (1e30, 0), (1e30, 1e-5)])
def test_float32_is_as_accurate_at_any_magnitude(rng, layout, plane, scale, eps):
    x = normal(rng, (1, 8, *plane), scale=scale)
    assert_close(in_layout(group_norm, layout, x, 2, eps=eps), normalize(x, 2, eps=eps), "float32")


@pytest.mark.parametrize("plane", PLANES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_constant_group_becomes_its_bias(rng, layout, plane, dtype):
    x, (weight, bias) = np.full((1, 8, *plane), 123.4, dtype), normal(rng, (2, 8), dtype)
    expected = np.broadcast_to(bias[:, None, None], x.shape)
    assert_same_bits(in_layout(group_norm, layout, x, 2, weight, bias), expected)


@pytest.mark.parametrize("plane", PLANES)
@pytest.mark.parametrize("given", ["weight", "bias"])
def test_weight_and_bias_are_each_optional(rng, layout, plane, given):
    x, affine = normal(rng, (2, 8, *plane)), {given: normal(rng, 8)}
    result = in_layout(group_norm, layout, x[1], 2, **affine)
    assert_close(result, normalize(x, 2, **affine)[1], "float32")
