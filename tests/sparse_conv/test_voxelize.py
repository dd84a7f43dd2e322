"""voxelize, against numpy.unique and pandas, and on real scans."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from dense_reference import DTYPES, assert_close, assert_same_bits, normal
from numpy.testing import assert_array_equal

from cukern.sparse import neighbor_map, voxelize


def assert_voxels(voxels, cells):
    coords, inverse = np.unique(cells, axis=0, return_inverse=True)
    assert_array_equal(voxels.coords, coords.astype(np.int32), strict=True)
    assert_array_equal(voxels.inverse, inverse.ravel(), strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("reduce", ["mean", "sum", "max", "first"])
def test_features_are_reduced_as_pandas_groups_them(rng, reduce, dtype):
    points, features = normal(rng, (3000, 3), dtype), normal(rng, (3000, 5), dtype)
    voxels = voxelize(points, 0.9, features, reduce=reduce)
    assert_voxels(voxels, np.floor(points.astype(np.float64) / 0.9))
    expected = pd.DataFrame(features.astype(np.float64)).groupby(voxels.inverse).agg(reduce)
    assert_close(voxels.features, expected.to_numpy(), dtype)
    assert_same_bits(voxelize(points, 0.9, features, reduce=reduce).features, voxels.features)


def test_scenes_share_no_voxels_and_each_axis_has_its_own_ruler(rng):
    points, batch = rng.normal(size=(900, 3)), rng.choice([-3, 0, 70000], 900)
    size, origin = (0.5, 2, 0.1), np.array([0.25, -100, 3])
    voxels = voxelize(points, size, batch=batch, origin=origin)
    assert_voxels(voxels, np.column_stack([batch, np.floor((points - origin) / size)]))
    assert voxels.features is None


def test_a_point_on_a_border_goes_where_float64_puts_it():
    points = np.arange(-600, 600, dtype=np.float32).reshape(-1, 3) * np.float32(0.1)
    for each in (points, points.astype(np.float64).round(1)):
        assert_voxels(voxelize(each, 0.1), np.floor(each.astype(np.float64) / 0.1))


def test_voxels_may_span_the_whole_of_int32(rng):
    places = np.array([-(2**31), -(2**27), -1, 0, 2**27, 2**31 - 1])
    cells = places[rng.integers(6, size=(2500, 4))]
    assert_voxels(voxelize(cells[:, 1:], 1, batch=cells[:, 0]), cells)


def test_a_sum_loses_nothing_in_a_crowded_voxel():
    features = np.append(2**24, np.ones(5000)).astype(np.float32)
    voxels = voxelize(np.zeros((5001, 3)), 1, features, reduce="sum")
    assert voxels.features.tolist() == [2**24 + 5000]


@pytest.mark.parametrize("count", [3, 200])
def test_a_nan_feature_shows_in_the_maximum(count):
    features = np.full((count, 2), -np.inf)
    features[1, 0] = np.nan
    result = voxelize(np.zeros((count, 3)), 1, features, reduce="max").features
    assert_array_equal(result, [[np.nan, -np.inf]])


@pytest.mark.parametrize(("count", "shape"), [(0, (4,)), (6, (0,)), (6, (2, 3)), (6, ())])
def test_features_keep_their_other_axes_even_when_empty(count, shape):
    voxels = voxelize(np.ones((count, 3)), 1, np.ones((count, *shape)), batch=[0] * count)
    assert_array_equal(voxels.features, np.ones((min(count, 1), *shape)), strict=True)
    assert (voxels.coords.shape, voxels.inverse.shape) == ((min(count, 1), 4), (count,))


@pytest.mark.parametrize(
    ("name", "size", "voxels", "pairs"),
    [
        ("lidar_sweep", 0.05, 28_464, 121_918),
        ("lidar_sweep", 0.10, 15_950, 89_794),
        ("room_scan", 0.05, 27_906, 176_124),
        ("room_scan", 0.02, 41_484, 116_254),
        ("table_mug", 0.002, 120_154, 1_003_654),
        ("table_mug", 0.005, 32_895, 413_909),
    ],
)
def test_real_scans_have_their_known_voxels_and_pairs(name, size, voxels, pairs):
    if not (folder := os.environ.get("CUKERN_POINT_CLOUDS")):
        pytest.skip("CUKERN_POINT_CLOUDS names no folder")
    coords = voxelize(np.load(Path(folder) / f"{name}.npz")["xyz"], size).coords
    assert (len(coords), (neighbor_map(coords).rows >= 0).sum()) == (voxels, pairs)


def test_nullable_columns_are_read_as_plain_ones(rng):
    pandas = pytest.importorskip("pandas")
    plain = pandas.DataFrame({"x": rng.normal(size=50), "y": rng.integers(5, size=50)})
    plain = plain.assign(z=-plain.x, red=np.float32(plain.x), scene=plain.y % 2)

    def run(frame):
        return voxelize(frame[["x", "y", "z"]], 0.5, frame[["red"]], batch=frame.scene)

    nullable = plain.convert_dtypes()
    for found, expected in zip(run(nullable), run(plain), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    nullable.loc[3, "y"] = pandas.NA
    with pytest.raises(ValueError, match="points has missing values"):
        run(nullable)


def test_a_point_on_a_decimal_lattice_falls_as_its_float64_quotient_does():
    points = np.array([[0.3, 0.6, 0.7]])
    assert voxelize(points, 0.1).coords.tolist() == [[2, 5, 6]]
    assert voxelize(points, 0.1, origin=-0.05).coords.tolist() == [[3, 6, 7]]
