"""submanifold_conv3d, against a dense correlation by SciPy."""

import numpy as np
import pytest
from dense_reference import DTYPES, assert_close, assert_same_bits
from sparse_reference import dense_conv, gathered_conv, mixed, operands, scattered, table

from cukern.sparse import NeighborMap, neighbor_map, pack_conv3d_weight, submanifold_conv3d

every_dtype = pytest.mark.parametrize("dtype", DTYPES)


@every_dtype
@pytest.mark.parametrize(
    ("kernel", "dilation"),
    [((3, 3, 3), 1), ((1, 1, 1), 1), ((3, 1, 1), 2), ((2, 4, 3), (3, 1, 2)), ((7, 7, 7), 1)],
)
def test_the_result_is_the_dense_one_at_the_voxels(rng, kernel, dilation, dtype):
    coords = scattered(rng, 400, scenes=2)
    x, weight, bias = operands(rng, 400, 8, 11, kernel, dtype)
    result = submanifold_conv3d(x, coords, weight, bias, dilation=dilation)
    assert_close(result, dense_conv(x, coords, weight, bias, dilation), dtype)


@every_dtype
@pytest.mark.parametrize(("channels", "filters", "groups"), [(8, 8, 8), (3, 6, 3), (32, 18, 2)])
def test_groups_do_not_mix(rng, channels, filters, groups, dtype):
    coords = scattered(rng, 300)
    x, weight, _ = operands(rng, 300, channels, filters, dtype=dtype, groups=groups)
    result = submanifold_conv3d(x, coords, weight, groups=groups)
    assert_close(result, dense_conv(x, coords, weight, groups=groups), dtype)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.parametrize("layout", ["ODHWI", "OIDHW", "DHWIO", "WHDIO"])
def test_every_layout_packed_or_not_gives_the_same_bits(rng, layout, dtype):
    coords = scattered(rng, 150)
    x, weight, bias = operands(rng, 150, 20, 14, (2, 3, 4), dtype, groups=2)
    expected = submanifold_conv3d(x, coords, weight, bias, groups=2)
    options = {"groups": 2, "weight_layout": layout}
    turned = weight.transpose(["ODHWI".index(axis) for axis in layout])
    assert_same_bits(submanifold_conv3d(x, coords, turned, bias, **options), expected)
    packed = pack_conv3d_weight(turned, **options)
    assert (packed.shape, packed.dtype, packed.groups) == (weight.shape, dtype, 2)
    assert_same_bits(submanifold_conv3d(x, coords, packed, bias), expected)


def test_axis_order_and_sign_turn_the_kernel(rng):
    coords = scattered(rng, 500)
    x, weight, bias = operands(rng, 500, 3, 2, (3, 5, 1), "float64")
    turned = neighbor_map(coords, (3, 5, 1), axis_order=(2, 0, 1), axis_sign=(1, -1, 1))
    expected = dense_conv(x, coords[:, [2, 0, 1]], weight[:, :, ::-1], bias)
    assert_close(submanifold_conv3d(x, turned, weight, bias), expected, "float64")


@every_dtype
def test_a_table_of_some_rows_gives_those_outputs(rng, dtype):
    coords, picks = scattered(rng, 300), rng.integers(300, size=77)
    x, weight, bias = operands(rng, 300, 16, 9, dtype=dtype)
    some = NeighborMap.from_rows(neighbor_map(coords).rows[picks], 300, 3)
    assert_close(
        submanifold_conv3d(x, some, weight, bias), dense_conv(x, coords, weight, bias)[picks], dtype
    )


def test_duplicates_get_the_result_of_their_first_row(rng):
    coords = scattered(rng, 100)
    x, weight, _ = operands(rng, 130, 8, 8)
    neighbors = neighbor_map(np.vstack([coords, coords[:30]]), duplicates="first")
    result = submanifold_conv3d(x, neighbors, weight)
    assert_close(result[:100], dense_conv(x[:100], coords, weight), "float32")
    assert_same_bits(result[100:], result[:30])


@every_dtype
@pytest.mark.parametrize("split_k", [1, 3])
def test_a_voxels_bits_depend_on_neither_row_order_nor_other_scenes(rng, dtype, split_k):
    coords, order = scattered(rng, 600, (6, 7, 8), scenes=3), rng.permutation(600)
    x, weight, bias = operands(rng, 600, 104, 8, dtype=dtype)
    expected = submanifold_conv3d(x, coords, weight, bias, split_k=split_k)
    for rows in (order, coords[:, 0] == 1):
        result = submanifold_conv3d(x[rows], coords[rows], weight, bias, split_k=split_k)
        assert_same_bits(result, expected[rows])


@pytest.mark.parametrize(("x_scale", "weight_scale"), [(1e30, 1e-3), (1e-30, 1e3), (1e-28, 1e30)])
def test_float32_keeps_its_accuracy_at_any_magnitude(rng, x_scale, weight_scale):
    coords = scattered(rng, 200)
    x, weight, _ = operands(rng, 200, 16, 16)
    x, weight = x * np.float32(x_scale), weight * np.float32(weight_scale)
    assert_close(submanifold_conv3d(x, coords, weight), dense_conv(x, coords, weight), "float32")


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_long_sum_of_like_signs_keeps_its_accuracy(rng, dtype):
    rows = rng.integers(50, size=(20, 343))
    x, weight, _ = map(np.abs, operands(rng, 50, 400, 8, (7, 7, 7), dtype))
    result = submanifold_conv3d(x, NeighborMap.from_rows(rows, 50, 7), weight, split_k=1)
    assert_close(result, gathered_conv(x, rows, weight), dtype)


@every_dtype
@pytest.mark.parametrize(("channels", "groups"), [(24, 1), (9, 1), (8, 8)])
def test_a_nan_reaches_only_the_voxels_that_read_it(rng, channels, groups, dtype):
    coords = mixed(rng, 300)
    x, weight, _ = operands(rng, 300, channels, 8, dtype=dtype, groups=groups)
    x[[0, 123]] = np.nan
    touched = np.isin(table(coords), [0, 123]).any(axis=1)
    result = submanifold_conv3d(x, coords, weight, groups=groups)
    assert (np.isnan(result) == touched[:, None]).all()


@every_dtype
@pytest.mark.parametrize(("count", "channels", "filters"), [(0, 16, 8), (5, 0, 8), (5, 16, 0)])
def test_empty_inputs_work(rng, count, channels, filters, dtype):
    x, weight, bias = operands(rng, count, channels, filters, dtype=dtype)
    coords = scattered(rng, count)
    for neighbors in (coords, neighbor_map(coords)):
        result = submanifold_conv3d(x, neighbors, weight, bias)
        assert_same_bits(result, np.tile(bias, (count, 1)))


@every_dtype
@pytest.mark.parametrize("inputs", [0, 4])
def test_an_output_with_no_neighbors_is_the_bias(rng, inputs, dtype):
    x, weight, bias = operands(rng, inputs, 16, 8, dtype=dtype)
    alone = NeighborMap.from_rows(np.full((3, 27), -1), inputs, 3)
    assert_same_bits(submanifold_conv3d(x, alone, weight, bias), np.tile(bias, (3, 1)))
