"""Each path through the sparse convolution's kernels, with each card's tiles."""

import numpy as np
import pytest
from dense_reference import DTYPES, assert_close, normal, wide
from sparse_reference import gathered_conv, mixed, operands, table

from cukern.sparse import neighbor_map, submanifold_conv3d
from cukern.sparse._conv.api import layer_conv
from cukern.sparse._conv.weights import Norm


def check(rng, count, channels, filters, dtype, kernel=(3, 3, 3), groups=1, split_k=None):
    coords = mixed(rng, count)
    x, weight, bias = operands(rng, count, channels, filters, kernel, dtype, groups)
    neighbors = neighbor_map(coords, kernel)
    result = submanifold_conv3d(x, neighbors, weight, bias, groups=groups, split_k=split_k)
    assert_close(result, gathered_conv(x, table(coords, kernel), weight, bias, groups), dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("count", "channels", "filters", "kernel"),
    [
        (1400, 16, 24, (3, 3, 3)),
        (1400, 72, 64, (3, 1, 1)),
        (700, 8, 136, (1, 2, 2)),
        (1400, 40, 128, (1, 1, 3)),
        (300, 24, 256, (3, 1, 2)),
        (300, 104, 56, (3, 3, 3)),
    ],
)
def test_tiles_of_each_size_give_the_sum_over_neighbors(
    card, rng, count, channels, filters, kernel, dtype
):
    check(rng, count, channels, filters, dtype, kernel)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("channels", "filters", "groups"), [(3, 17, 1), (67, 5, 1), (22, 26, 2), (48, 24, 3)]
)
def test_rows_need_not_be_whole_vectors(card, rng, channels, filters, groups, dtype):
    check(rng, 290, channels, filters, dtype, (3, 3, 1), groups)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("filters", "split_k"), [(24, 2), (13, 5), (24, 1000)])
def test_split_k_slices_add_up(card, rng, filters, split_k, dtype):
    check(rng, 270, 72, filters, dtype, (3, 1, 3), split_k=split_k)


@pytest.mark.parametrize("split_k", [1, 2])
def test_a_float32_sum_may_have_many_taps(card, rng, split_k):
    check(rng, 130, 40, 8, "float32", (5, 5, 4), split_k=split_k)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("channels", "filters", "groups"), [(16, 16, 16), (5, 5, 5), (6, 12, 6), (12, 18, 3), (7, 1, 1)]
)
def test_small_groups_use_plain_multiply_adds(rng, channels, filters, groups, dtype):
    check(rng, 300, channels, filters, dtype, (3, 4, 3), groups)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("count", "channels", "filters", "kernel", "groups"),
    [
        pytest.param(1400, 16, 74, (3, 1, 1), 2, id="whole tiles"),
        pytest.param(90, 136, 24, (3, 3, 3), 1, id="split-K"),
        pytest.param(1100, 40, 8, (5, 5, 4), 1, id="many taps"),
        pytest.param(300, 12, 18, (3, 1, 1), 3, id="small groups"),
        pytest.param(300, 16, 16, (3, 1, 1), 16, id="depthwise"),
    ],
)
def test_each_epilogue_normalizes_and_rectifies(
    card, rng, count, channels, filters, kernel, groups, dtype
):
    coords = mixed(rng, count)
    x, weight, bias = operands(rng, count, channels, filters, kernel, dtype, groups)
    mean, root, gain, shift = normal(rng, (4, filters), dtype)
    norm = Norm(mean, root * root, gain, shift, 0.5)
    result = layer_conv(
        x, neighbor_map(coords, kernel), weight, bias, groups, "ODHWI", False, norm, True
    )
    mean, variance, gain, shift = wide(*norm[:4])
    y = gathered_conv(x, table(coords, kernel), weight, bias, groups)
    assert_close(result, np.maximum((y - mean) / np.sqrt(variance + 0.5) * gain + shift, 0), dtype)
