"""Each path through the kernels of the sparse convolution's gradients, with each card's tiles."""

import numpy as np
import pytest
from dense_reference import DTYPES, assert_close, normal
from sparse_reference import gathered_gradients, mixed, operands, table

from cukern.sparse import NeighborMap, neighbor_map
from cukern.sparse._conv.backward import conv_gradients

ALL = True, True, True


def check(rng, count, channels, filters, dtype, kernel=(3, 3, 3), groups=1):
    coords = mixed(rng, count)
    x, weight, _ = operands(rng, count, channels, filters, kernel, dtype, groups)
    dy = normal(rng, (count, filters), dtype)
    found = conv_gradients(dy, x, neighbor_map(coords, kernel), weight, ALL, inverse=False)
    expected = gathered_gradients(dy, x, table(coords, kernel), weight, groups)
    for result, exact in zip(found, expected, strict=True):
        assert_close(result, exact, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("count", "channels", "filters", "kernel"),
    [
        (2700, 16, 24, (3, 3, 3)),
        (1400, 72, 64, (3, 1, 1)),
        (700, 8, 136, (1, 2, 2)),
        (300, 200, 128, (1, 1, 3)),
        (300, 8, 16, (5, 3, 5)),
    ],
)
def test_tiles_of_each_size_give_the_sums_over_pairs(
    card, rng, count, channels, filters, kernel, dtype
):
    check(rng, count, channels, filters, dtype, kernel)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("channels", "filters", "groups"),
    [(3, 17, 1), (67, 5, 1), (12, 68, 1), (22, 26, 2), (48, 24, 3)],
)
def test_rows_need_not_be_whole_vectors(card, rng, channels, filters, groups, dtype):
    check(rng, 290, channels, filters, dtype, (3, 3, 1), groups)


def test_a_long_float32_sum_of_like_signs_is_not_biased_by_truncation(card, rng):
    count = 40_000
    x, dy = rng.uniform(1, 2, (2, count, 8)).astype(np.float32)
    rows, weight = np.c_[:count], np.ones((8, 1, 1, 1, 8), np.float32)
    neighbors = NeighborMap.from_rows(rows, count, 1)
    _, found, _ = conv_gradients(dy, x, neighbors, weight, (False, True, False), inverse=False)
    assert_close(found, gathered_gradients(dy, x, rows, weight)[1], "float32")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("channels", "filters", "groups"), [(16, 16, 16), (5, 5, 5), (6, 12, 6), (12, 18, 3), (7, 1, 1)]
)
def test_small_groups_use_plain_multiply_adds(rng, channels, filters, groups, dtype):
    check(rng, 600, channels, filters, dtype, (3, 4, 3), groups)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("filters", [1, 7, 37, 48, 264])
def test_the_gradient_of_a_bias_is_the_sum_of_the_rows(card, rng, filters, dtype):
    x, weight, _ = operands(rng, 1300, 1, filters, (1, 1, 1), dtype)
    dy, neighbors = (
        normal(rng, (1300, filters), dtype),
        NeighborMap.from_rows(np.c_[:1300], 1300, 1),
    )
    *_, found = conv_gradients(dy, x, neighbors, weight, (False, False, True), inverse=False)
    assert_close(found, dy.astype(float).sum(axis=0), dtype)
