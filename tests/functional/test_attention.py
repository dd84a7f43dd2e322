import numpy as np
import pytest
from dense_reference import DTYPES, assert_close, assert_same_bits, attend, normal

from cukern._runtime import clear_plans
from cukern.functional import attention
from cukern.functional._attention import launch as attention_launch


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("leading", [(), (2,), (2, 1, 3)])
@pytest.mark.parametrize("scale", [None, 0.2, -0.3, 0])
def test_any_leading_axes_and_scale(rng, dtype, leading, scale):
    arrays = [normal(rng, (*leading, *shape), dtype) for shape in ((7, 20), (33, 20), (33, 5))]
    assert_close(attention(*arrays, scale=scale), attend(*arrays, scale), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_head_may_be_512_wide(rng, dtype):
    arrays = normal(rng, (3, 150, 512), dtype)
    assert_close(attention(*arrays), attend(*arrays), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("direction", [1, -1])
def test_scores_far_beyond_the_range_of_exp_pick_the_best_key(rng, dtype, direction):
    query = np.full((3, 1), 200 * direction, dtype)
    key = (np.arange(300) - 150).reshape(-1, 1).astype(dtype)
    value = normal(rng, (300, 4), dtype)
    assert_close(attention(query, key, value), attend(query, key, value), dtype)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_float32_is_as_accurate_at_any_magnitude(rng, scale):
    arrays = [normal(rng, (40, 16), scale=each) for each in (scale, 1 / scale, scale)]
    assert_close(attention(*arrays), attend(*arrays), "float32")


def test_heads_are_packed_in_batches_when_memory_is_short(rng, monkeypatch):
    arrays = normal(rng, (3, 5, 20, 16))
    expected = attention(*arrays)
    monkeypatch.setattr(attention_launch, "_SCRATCH_BYTES", 100_000)
    clear_plans()
    assert_same_bits(attention(*arrays), expected)
    clear_plans()
