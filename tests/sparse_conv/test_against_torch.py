"""Seeded draws of grids, layers and options, against PyTorch's dense conv3d in float64."""

import numpy as np
import pytest
from dense_reference import DTYPES, assert_close, assert_same_bits, wide
from sparse_reference import operands, scattered

from cukern.sparse import neighbor_map, submanifold_conv3d, voxelize

torch = pytest.importorskip("torch")


def dense(x, coords, weight, bias, dilation, groups):
    x, weight, bias = map(torch.from_numpy, wide(x, weight, bias))
    cells = tuple(torch.from_numpy(coords - coords.min(axis=0)).T)
    grid = x.new_zeros(*(int(axis.max()) + 1 for axis in cells), x.shape[1])
    grid[cells] = x
    kernel = np.array(weight.shape[1:4])
    padding = np.stack([kernel // 2, (kernel - 1) // 2], axis=1) * dilation[:, None]
    grid = torch.nn.functional.pad(grid.movedim(-1, 1), padding[::-1].ravel().tolist())
    options = {"dilation": dilation.tolist(), "groups": groups}
    return torch.conv3d(grid, weight.movedim(-1, 1), bias, **options).movedim(1, -1)[cells].numpy()


@pytest.mark.parametrize("seed", range(120))
def test_any_layer_is_the_dense_one(seed):
    rng, dtype = np.random.default_rng(seed), DTYPES[seed % 4]
    groups, count = rng.choice([1, 1, 1, 2, 3, 8]), rng.integers(1, 500)
    channels, filters = groups * rng.choice([1, 2, 7, 8, 16, 19, 40, 72, 140][: 9 - groups // 2], 2)
    kernel, dilation = rng.integers(1, 5, 3), rng.integers(1, 3, 3)
    coords = scattered(rng, count, (5, 8, 7), scenes=2)
    x, weight, bias = operands(rng, count, channels, filters, kernel, dtype, groups)
    neighbors = neighbor_map(coords, kernel, dilation=dilation) if seed % 3 else coords
    options = {"dilation": dilation, "groups": groups, "split_k": rng.choice([None, None, 1, 2, 7])}
    result = submanifold_conv3d(x, neighbors, weight, bias, **options)
    assert_close(result, dense(x, coords, weight, bias, dilation, groups), dtype)


def test_host_tensors_give_host_tensors(rng):
    arrays = scattered(rng, 50), *operands(rng, 50, 8, 8)
    coords, x, weight, bias = map(torch.from_numpy, arrays)
    neighbors = neighbor_map(coords)
    result = submanifold_conv3d(x, neighbors, weight, bias)
    assert_same_bits(result.numpy(), submanifold_conv3d(arrays[1], arrays[0], *arrays[2:]))
    assert neighbors.rows.dtype == torch.int32
    voxels = voxelize(coords, 2, x.bfloat16(), batch=coords[:, 0])
    assert [part.dtype for part in voxels] == [torch.int32, torch.bfloat16, torch.int64]


def test_a_tensor_that_needs_a_gradient_is_refused(rng):
    x, weight, _ = map(torch.from_numpy, operands(rng, 1, 3, 3))
    with pytest.raises(ValueError, match="weight requires a gradient"):
        submanifold_conv3d(x, [[0, 0, 0]], weight.requires_grad_())
    with pytest.raises(ValueError, match="points requires a gradient"):
        voxelize(x.requires_grad_(), 1)
