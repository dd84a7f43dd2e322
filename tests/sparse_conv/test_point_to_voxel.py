"""The voxel generators, against a loop over the points."""

import numpy as np
import pytest
from layer_reference import PLACE, spconv, torch
from numpy.testing import assert_allclose, assert_array_equal


def one_by_one(points, size, least, sides, most_voxels, most_points):
    voxels, ids = {}, []
    for point in points:
        cell = np.floor((point[: len(size)] - least) / size)
        key = tuple(cell[::-1])
        if ((cell >= 0) & (cell < sides)).all() and (key in voxels or len(voxels) < most_voxels):
            voxels.setdefault(key, []).append(point)
        ids.append(list(voxels).index(key) if key in voxels else -1)
    return {key: np.array(own[:most_points], np.float32) for key, own in voxels.items()}, ids


@pytest.mark.parametrize("seed", range(12))
def test_voxels_come_in_order_of_appearance_up_to_the_caps(seed):
    rng, ndim, empty_mean = np.random.default_rng(seed), 1 + seed % 3, seed % 2 == 1
    size, least = (
        np.float32(rng.choice([0.1, 0.16, 0.3], ndim)),
        np.float32(-rng.random(ndim).round(1)),
    )
    sides, caps = rng.integers(3, 8, ndim), rng.integers(1, [60, 6]).tolist()
    points = rng.normal(size=(400, ndim + 2)).round(1).astype("f8" if seed % 4 == 0 else "f4")
    points[:3, 0] = np.nan, np.inf, 1e30
    edges = [*least, *(least + (sides + 0.3) * size)]
    generator = spconv.PointToVoxel(size, edges, ndim + 2, *caps, device=PLACE)
    found = generator.generate_voxel_with_id(torch.tensor(points).to(PLACE), empty_mean=empty_mean)
    voxels, indices, counts, ids = (each.cpu().numpy() for each in found)
    expected, expected_ids = one_by_one(points, size, least, sides, *caps)
    assert [each.dtype for each in (voxels, indices, counts, ids)] == ["f4", "i4", "i4", "i8"]
    assert generator.grid_size == sides[::-1].tolist()
    assert list(map(tuple, indices)) == list(expected)
    assert ids.tolist() == expected_ids
    for voxel, count, own in zip(voxels, counts, expected.values(), strict=True):
        assert_array_equal(voxel[:count], own)
        assert_allclose(voxel[count:] - own.mean(axis=0) * empty_mean, 0, atol=1e-6)


@pytest.mark.parametrize("count", [0, 3])
def test_a_cloud_may_have_no_point_in_range(count):
    generator = spconv.PointToVoxel([1, 1, 1], [0, 0, 0, 2, 2, 2], 3, 9, 4)
    *results, ids = generator.generate_voxel_with_id(torch.full((count, 3), 2.0), empty_mean=True)
    assert [each.shape for each in results] == [(0, 4, 3), (0, 3), (0,)]
    gathered = spconv.gather_features_by_pc_voxel_id(torch.ones(0, 2), ids, 7)
    assert gathered.tolist() == [[7, 7]] * count


def test_points_gather_their_voxels_features():
    features = torch.tensor([[1.0], [2.0]], requires_grad=True)
    gathered = spconv.gather_features_by_pc_voxel_id(features, torch.tensor([1, -1, 1, 0]))
    assert gathered[:, 0].tolist() == [2, 0, 2, 1]
    assert torch.autograd.grad(gathered.sum(), features)[0].tolist() == [[1], [2]]
    with pytest.raises(ValueError, match="less than 2"):
        spconv.gather_features_by_pc_voxel_id(features, torch.tensor([2]))


@pytest.mark.parametrize(
    ("arguments", "points", "message"),
    [
        (([0, 1], [0, 0, 1, 1], 2), torch.ones(1, 2), "must be positive"),
        (([1, 1], [0, 0, 1], 2), torch.ones(1, 2), "coors_range_xyz"),
        (([1, 1], [0, 0, 1, -1], 2), torch.ones(1, 2), "must span from 1"),
        (([1, 1], [0, 0, 1, 1], 1), torch.ones(1, 1), "num_point_features"),
        (([1, 1], [0, 0, 1, 1], 2), torch.ones(1, 3), r"shape \(n, 2\)"),
        (([1, 1], [0, 0, 1, 1], 2), np.ones((1, 2)), "Tensor of floats"),
    ],
)
def test_bad_input_is_refused(arguments, points, message):
    with pytest.raises((ValueError, TypeError), match=message):
        spconv.PointToVoxel(*arguments, 5, 5)(points)
