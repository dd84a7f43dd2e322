"""GroupNorm's kernels, over each way in which threads are spread."""

import pytest
from dense_reference import DTYPES, assert_close, in_layout, normal, normalize

from cukern.functional import group_norm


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
