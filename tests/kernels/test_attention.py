"""Each of attention's panels and ways of keeping its queries, on each kind of card."""

import numpy as np
import pytest
from dense_reference import DTYPES, assert_close, attend, normal

from cukern.functional import attention


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("heads", "queries", "keys", "head_dim", "value_dim"),
    [
        (3, 130, 257, 40, 37),  # Several tiles a block, each with its queries kept.
        (1, 5, 140, 150, 100),
        (1, 3, 131, 650, 300),  # Queries too long to keep, and several panels.
        (3, 130, 129, 150, 200),  # The widest panel, with as many queries kept as can be.
        (3, 129, 130, 200, 130),  # One more stage of them.
    ],
)
def test_attention_is_scipys(card, rng, dtype, heads, queries, keys, head_dim, value_dim):
    query = normal(rng, (heads, queries, head_dim), dtype)
    key = normal(rng, (heads, keys, head_dim), dtype)
    value = normal(rng, (heads, keys, value_dim), dtype)
    assert_close(attention(query, key, value), attend(query, key, value), dtype)


@pytest.mark.parametrize("dtype", DTYPES[2:])
@pytest.mark.parametrize(
    ("heads", "queries", "keys", "head_dim", "value_dim"),
    [(3, 130, 257, 40, 24), (2, 1, 1, 8, 64), (1, 70, 128, 64, 8), (5, 3, 700, 72, 128)],
)
def test_narrow_heads_are_scipys(card, rng, dtype, heads, queries, keys, head_dim, value_dim):
    query = normal(rng, (heads, queries, head_dim), dtype, 2)
    key = normal(rng, (heads, keys, head_dim), dtype)
    value = normal(rng, (heads, keys, value_dim), dtype)
    assert_close(attention(query, key, value), attend(query, key, value), dtype)


def test_a_narrow_head_does_not_see_the_next(card, rng):
    query, key, value = normal(rng, (3, 2, 37, 24), "float16")
    query[1] = key[1] = value[1] = np.nan
    assert_close(attention(query, key, value)[0], attend(query[0], key[0], value[0]), "float16")


@pytest.mark.parametrize("value_dim", [2, 300])
def test_no_keys_give_zeros(card, rng, value_dim):
    query, key, value = (
        normal(rng, shape, "float16") for shape in ((300, 8), (0, 8), (0, value_dim))
    )
    np.testing.assert_array_equal(attention(query, key, value), np.zeros((300, value_dim)))
