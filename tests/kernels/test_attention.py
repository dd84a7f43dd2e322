"""Each of attention's panels and ways of keeping its queries, on each kind of card."""

import pytest
from dense_reference import DTYPES, assert_close, attend, normal

from cukern.functional import attention


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("heads", "queries", "keys", "depth", "value_depth"),
    [
        (3, 130, 257, 40, 37),  # Several tiles a block, each with its queries kept.
        (1, 5, 140, 150, 100),
        (1, 3, 131, 650, 300),  # Queries too deep to keep, and several panels.
    ],
)
def test_attention_is_scipys(card, rng, dtype, heads, queries, keys, depth, value_depth):
    query = normal(rng, (heads, queries, depth), dtype)
    key = normal(rng, (heads, keys, depth), dtype)
    value = normal(rng, (heads, keys, value_depth), dtype)
    assert_close(attention(query, key, value), attend(query, key, value), dtype)
