"""Bad input to cukern.sparse is refused, by name."""

import numpy as np
import pytest

from cukern.functional import conv2d, pack_conv2d_weight
from cukern.sparse import (
    NeighborMap,
    neighbor_map,
    pack_conv3d_weight,
    submanifold_conv3d,
    voxelize,
)

COORDS = np.array([[0, 0, 0], [0, 0, 1], [4, -2, 1]])
X, WEIGHT = np.ones((3, 4)), np.ones((6, 3, 3, 3, 4))


@pytest.mark.parametrize(
    ("coords", "error", "message"),
    [
        (COORDS[[0, 2, 1, 2]], ValueError, r"duplicate .* rows 1 and 3 are both \[4, -2, 1\]"),
        ([[0.0, 0, 0], [-0.0, 0, 0]], ValueError, "duplicate"),
        ([[0, 0, 0], [0, 0.5, 0], [0.1, 0, 0]], ValueError, "row 1 has a fractional value"),
        (np.full((1, 3), 1e-40, np.float32), ValueError, "fractional"),
        ([[0, 0, 0, np.nan]], ValueError, "row 0 has a non-finite value"),
        ([[-np.inf, 0, 0, 0]], ValueError, "non-finite"),
        ([[1e30, 0, 0]], ValueError, "too large"),
        (np.zeros((3, 2), int), ValueError, r"must have shape \(n, 4\) .* got \(3, 2\)"),
        (np.arange(3), ValueError, "must have shape"),
        ([[0, 0, 0], [1, 1]], ValueError, "rectangular"),
        (COORDS > 0, TypeError, "must be integers, got bool"),
        (COORDS + 0j, TypeError, "must be integers, got complex"),
        (None, TypeError, "must be a dense array"),
    ],
)
def test_bad_coordinates(coords, error, message):
    with pytest.raises(error, match=f"coords .*{message}"):
        neighbor_map(coords)
    with pytest.raises(error, match=f"neighbors .*{message}"):
        submanifold_conv3d(np.ones((0 if coords is None else len(coords), 4)), coords, WEIGHT)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("kernel_size", 0, ValueError),
        ("kernel_size", (3, 3, 3, 3), ValueError),
        ("kernel_size", (), ValueError),
        ("kernel_size", 2000, ValueError),
        ("kernel_size", 3.0, TypeError),
        ("dilation", (1, -1, 1), ValueError),
        ("axis_order", (0, 1, 1), ValueError),
        ("axis_order", "xyz", TypeError),
        ("axis_sign", (1, 0, 1), ValueError),
        ("duplicates", "last", ValueError),
    ],
)
def test_bad_geometry(name, value, error):
    with pytest.raises(error, match=f"{name} must"):
        neighbor_map(COORDS, **{name: value})


@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [
        ([[0, 1], [2, 3]], ValueError, "less than n_inputs=3, but row 1 has 3"),
        ([[-2, 1]], ValueError, "row 0 has -2"),
        ([[2**32, 1]], ValueError, "row 0 has 4294967296"),
        (np.full((1, 2), 2**64 - 1, np.uint64), ValueError, "row 0 has 18446744073709551615"),
        ([[0, 1, 2]], ValueError, r"shape \(n_outputs, 2\)"),
        ([[0.0, 1.0]], TypeError, "must be integers"),
    ],
)
def test_bad_tables(rows, error, message):
    with pytest.raises(error, match=f"rows .*{message}"):
        NeighborMap.from_rows(rows, 3, (1, 1, 2))


@pytest.mark.parametrize("as_map", [False, True])
@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"features": X[:2]}, ValueError, "features has 2 rows, but neighbors .* 3"),
        ({"features": X[:, :3]}, ValueError, r"features must have shape \(n, 4\)"),
        ({"features": X[0]}, ValueError, "features must have shape"),
        ({"features": X.astype(int)}, TypeError, "features must be float64"),
        ({"weight": WEIGHT.astype("f4")}, TypeError, "weight must be float64"),
        ({"weight": WEIGHT[0]}, ValueError, r"weight must have the axes \(O, D, H, W, I\)"),
        ({"weight": WEIGHT[:, :0]}, ValueError, "kernel of weight in layout ODHWI must be from 1"),
        ({"bias": np.ones(4)}, ValueError, r"bias must have shape \(6,\)"),
        ({"groups": 4}, ValueError, "groups=4 must divide"),
        ({"groups": 2}, ValueError, r"features must have shape \(n, 8\)"),
        ({"weight_layout": "NCDHW"}, ValueError, "weight_layout must be one of"),
        ({"split_k": 0}, ValueError, "split_k must be from 1"),
        ({"split_k": "auto"}, TypeError, "split_k must be an integer"),
        ({"dilation": 0}, ValueError, "dilation must be from 1"),
    ],
)
def test_mismatched_arguments(as_map, changes, error, message):
    neighbors = neighbor_map(COORDS) if as_map else COORDS
    with pytest.raises(error, match=message):
        submanifold_conv3d(**{"features": X, "neighbors": neighbors, "weight": WEIGHT, **changes})


def test_a_map_of_another_geometry():
    with pytest.raises(ValueError, match=r"size \(3, 3, 3\), .* kernel_size \(9, 3, 1\)"):
        submanifold_conv3d(X, neighbor_map(COORDS, (9, 3, 1)), WEIGHT)
    with pytest.raises(ValueError, match=r"dilation is 1, .* dilation \(2, 2, 2\)"):
        submanifold_conv3d(X, neighbor_map(COORDS, dilation=2), WEIGHT, dilation=1)


def test_a_weight_packed_for_something_else():
    with pytest.raises(TypeError, match="weight must be packed by pack_conv3d_weight"):
        submanifold_conv3d(X, COORDS, pack_conv2d_weight(np.ones((6, 4, 3, 3))))
    with pytest.raises(TypeError, match="weight must be packed by pack_conv2d_weight"):
        conv2d(np.ones((4, 3, 3)), pack_conv3d_weight(WEIGHT))
    with pytest.raises(TypeError, match="weight must be float32"):
        submanifold_conv3d(X.astype("f4"), COORDS, pack_conv3d_weight(WEIGHT))
    with pytest.raises(ValueError, match="packed for groups=1, got groups=2"):
        submanifold_conv3d(X, COORDS, pack_conv3d_weight(WEIGHT), groups=2)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"points": [[0, 0, 0], [0, np.nan, 0], [np.inf] * 3]}, ValueError, "finite, but row 1"),
        ({"points": COORDS * 1e9}, ValueError, r"within 2\*\*31 voxels of origin, but row 2"),
        ({"points": X}, ValueError, r"points must have shape \(n, 3\)"),
        ({"points": COORDS > 0}, TypeError, "points must be float64"),
        ({"voxel_size": 0}, ValueError, "voxel_size must be positive"),
        ({"voxel_size": (1, np.inf, 1)}, ValueError, "voxel_size must be finite"),
        ({"voxel_size": "1"}, TypeError, "voxel_size must be a number"),
        ({"origin": (0, 0)}, ValueError, "origin must have one value for each of 3 axes"),
        ({"features": X[:2]}, ValueError, "features must have a row for each of 3 points"),
        ({"features": COORDS}, TypeError, "features must be float64"),
        ({"batch": [0, 1]}, ValueError, r"batch must have shape \(3,\)"),
        ({"batch": [0, 0.5, 1]}, TypeError, "batch must be integers"),
        ({"batch": [0, 2**31, 1]}, ValueError, "batch must fit int32, but row 1 is 2147483648"),
        ({"reduce": "min"}, ValueError, "reduce must be one of"),
    ],
)
def test_bad_points(changes, error, message):
    with pytest.raises(error, match=message):
        voxelize(**{"points": COORDS, "voxel_size": 1, **changes})
