"""Strided maps, and the convolutions and poolings that run on any map."""

import numpy as np
import pytest
from dense_reference import assert_close, assert_same_bits, to_numpy
from numpy.testing import assert_array_equal
from sparse_reference import gathered_conv, operands, scattered, strided_table

from cukern.sparse import (
    NeighborMap,
    avg_pool3d,
    conv3d,
    inverse_conv3d,
    max_pool3d,
    neighbor_map,
    pack_conv3d_weight,
    strided_neighbor_map,
)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "u4", "i8", "u8", "f4"])
@pytest.mark.parametrize("scenes", [None, 3])
def test_coordinates_of_any_dtype_give_sorted_int32_outputs(rng, dtype, scenes):
    coords = np.abs(scattered(rng, 1, scenes=scenes)) + np.unique(
        np.abs(scattered(rng, 90, scenes=scenes)), axis=0
    )
    neighbors = strided_neighbor_map(coords.astype(dtype), 3, 2, 1)
    outputs, rows = strided_table(coords, 3, 2, 1)
    assert_same_bits(neighbors.out_coords, outputs.astype(np.int32))
    assert_array_equal(neighbors.rows, rows)
    assert (neighbors.n_inputs, neighbors.n_outputs) == (len(coords), len(rows))
    assert neighbors.out_spatial_shape is None


def test_voxels_may_span_all_of_int32(rng):
    coords = rng.integers(-(2**31), 2**31, (50, 4))
    coords[0], coords[1] = -(2**31), 2**31 - 1
    outputs, rows = strided_table(coords, 3, 2, 1)
    neighbors = strided_neighbor_map(coords, 3, 2, 1)
    assert_array_equal(neighbors.out_coords, outputs)
    assert_array_equal(neighbors.rows, rows)


def test_a_spatial_shape_gives_that_of_the_dense_result():
    neighbors = strided_neighbor_map(
        [[8, 0, 0]], (2, 3, 1), (2, 2, 3), (0, 1, 2), spatial_shape=(9, 6, 4)
    )
    assert neighbors.out_spatial_shape == (4, 3, 3)
    assert neighbors.out_coords.shape == (0, 3)
    assert neighbor_map([[0, 0, 0]]).out_coords is None


@pytest.mark.parametrize("coords", [np.zeros((0, 4), int), [[0, 1, 1, 1]]])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_map_with_no_outputs_works_in_both_directions(rng, coords, dtype):
    neighbors = strided_neighbor_map(coords, 1, 2)
    x, weight, bias = operands(rng, len(coords), 8, 8, (1, 1, 1), dtype)
    for y in conv3d(x, neighbors, weight), max_pool3d(x, neighbors), avg_pool3d(x, neighbors):
        assert y.shape == (0, 8)
    assert_array_equal(inverse_conv3d(y, neighbors, weight, bias), np.broadcast_to(bias, x.shape))


def test_the_first_of_duplicates_is_read_and_all_get_the_inverse():
    coords, weight = [[4, 4, 4], [1, 0, 0], [4, 4, 4], [4, 4, 4]], np.ones((1, 2, 2, 2, 1))
    with pytest.raises(ValueError, match=r"duplicate coordinates: row 2 is \[4, 4, 4\]"):
        strided_neighbor_map(coords, 2, 2)
    neighbors = strided_neighbor_map(coords, 2, 2, duplicates="first")
    y = conv3d([[1.0], [2.0], [4.0], [8.0]], neighbors, weight)
    assert y.tolist() == [[2], [1]]
    assert inverse_conv3d(y, neighbors, weight).tolist() == [[1], [2], [1], [1]]


@pytest.mark.parametrize("groups", [1, 4])
def test_the_inverse_is_the_adjoint(rng, groups):
    neighbors = strided_neighbor_map(scattered(rng, 200), (3, 2, 4), (2, 1, 3), 1)
    x, weight, _ = operands(rng, 200, 8, 12, (3, 2, 4), "float64", groups)
    y = rng.normal(size=(neighbors.n_outputs, 12))
    turned = np.concatenate([each.swapaxes(0, 4) for each in np.split(weight, groups)])
    back = inverse_conv3d(y, neighbors, pack_conv3d_weight(turned, groups=groups))
    assert np.vdot(back, x) == pytest.approx(
        np.vdot(y, conv3d(x, neighbors, weight, groups=groups))
    )


def test_pooling_passes_on_nan_and_gives_zero_for_no_voxels():
    neighbors = NeighborMap.from_rows([[0, 1], [1, 0], [-1, -1], [2, -1]], 3, (2, 1, 1))
    x = np.array([[np.nan], [1], [-np.inf]])
    for pool in max_pool3d, avg_pool3d:
        assert_array_equal(pool(x, neighbors).ravel(), [np.nan, np.nan, 0, -np.inf])


ONE, WEIGHT = [[0, 0, 0]], np.ones((1, 2, 2, 2, 1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: strided_neighbor_map(ONE, 2, 0), "stride must be from 1"),
        (lambda: strided_neighbor_map(ONE, 2, 2, -1), "padding must be from 0"),
        (
            lambda: strided_neighbor_map(ONE, 2, 2, spatial_shape=(4, 4)),
            "spatial_shape must have one",
        ),
        (lambda: strided_neighbor_map(ONE, 3, 2, spatial_shape=(4, 2, 4)), "smaller than a kernel"),
        (lambda: strided_neighbor_map([*ONE, [0, 4, 0]], 2, 2, spatial_shape=4), "lie in.*row 1"),
        (lambda: strided_neighbor_map([[0, -1, 0]], 2, 2, spatial_shape=4), "lie in.*row 0"),
        (lambda: strided_neighbor_map([[2**31, 0, 0]], 2, 2), "fit int32"),
        (lambda: strided_neighbor_map([[2**31, 0, 0, 0]], 2, 2), "fit int32"),
        (lambda: strided_neighbor_map([[-(2**31), 0, 0]], 2, 1), "fit int32"),
        (lambda: strided_neighbor_map(np.full((1, 3), 2**64 - 1, "u8"), 2, 2), "fit int32"),
        (lambda: strided_neighbor_map([[0.5, 0, 0]], 2, 2), "fractional"),
        (lambda: conv3d([[1.0]], ONE, WEIGHT), "must be a NeighborMap, got list"),
        (lambda: max_pool3d([[1.0]], ONE), "must be a NeighborMap"),
        (lambda: avg_pool3d([1.0], neighbor_map(ONE)), r"shape \(n, C\)"),
        (lambda: max_pool3d([[1.0], [2.0]], neighbor_map(ONE)), "2 rows.*of 1 voxels"),
        (lambda: conv3d([[1.0]], strided_neighbor_map(ONE, 3, 2), WEIGHT), "kernel of size"),
        (
            lambda: inverse_conv3d([[1.0]], strided_neighbor_map(ONE, 2, 1), WEIGHT),
            "with 8 outputs",
        ),
        (
            lambda: inverse_conv3d(
                [[1.0], [1.0]], neighbor_map(2 * ONE, 2, duplicates="first"), WEIGHT
            ),
            "cannot be run backwards.*input 0",
        ),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.gpu
def test_a_large_grid_on_the_gpu_gives_its_own_kind_of_array(to_gpu, rng):
    coords = scattered(rng, 60_000, (60, 60, 60), scenes=2)
    (outputs, rows), arrays = strided_table(coords, 3, 2, 1), operands(rng, 60_000, 16, 16)
    neighbors, (x, weight, bias) = (
        strided_neighbor_map(to_gpu(coords), 3, 2, 1),
        map(to_gpu, arrays),
    )
    y = conv3d(x, neighbors, weight, bias)
    assert_array_equal(to_numpy(neighbors.out_coords), outputs)
    assert_close(to_numpy(y), gathered_conv(arrays[0], rows, *arrays[1:]), "float32")
    for result in (
        inverse_conv3d(y, neighbors, weight),
        max_pool3d(x, neighbors),
        neighbors.out_coords,
    ):
        assert type(result) is type(x)


@pytest.mark.gpu
def test_every_op_on_a_strided_map_can_be_captured(torch, rng):
    neighbors = strided_neighbor_map(torch.tensor(scattered(rng, 900)).cuda(), 3, 2, 1)
    x, weight, _ = (torch.tensor(each).cuda() for each in operands(rng, 900, 16, 16))

    def work():
        pooled = max_pool3d(x, neighbors) + avg_pool3d(x, neighbors)
        return inverse_conv3d(conv3d(x, neighbors, weight) + pooled, neighbors, weight)

    work()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = work()
    x.normal_()
    graph.replay()
    assert torch.equal(result, work())
