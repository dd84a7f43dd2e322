"""Sizes that only a GPU can take, against PyTorch in float64."""

import pytest
from dense_reference import TOLERANCES

from cukern import sparse
from cukern.sparse._conv.backward import conv_gradients

pytestmark = pytest.mark.gpu


@pytest.fixture
def data(torch):
    from bench import sparse_data

    yield sparse_data
    torch.cuda.empty_cache()


def assert_close_at(outputs, y, coords, x, weight, bias, data):
    rows = data.searched_rows(coords, outputs)
    exact = bias.double()
    for tap, filters in enumerate(weight.flatten(1, 3).unbind(1)):
        inputs = x[rows[:, tap]].double() * (rows[:, tap, None] >= 0)
        exact = exact + (
            inputs @ filters.double().T if filters.shape[1] > 1 else inputs * filters.T
        )
    tolerance, difference = TOLERANCES[str(y.dtype).removeprefix("torch.")], y[outputs] - exact
    assert difference.norm() <= tolerance * exact.norm()
    assert difference.abs().max() <= 4 * tolerance * exact.abs().max()


@pytest.mark.parametrize(("side", "count"), [(64, 15_192), (256, 252_392), (1024, 4_113_056)])
def test_a_large_map_is_that_of_a_binary_search_in_any_row_order(torch, data, side, count):
    coords = data.grid(f"sphere{side}")
    expected, order = data.searched_rows(coords), torch.randperm(count, device="cuda")
    assert (sparse.neighbor_map(coords).rows == expected).all()
    rows = sparse.neighbor_map(coords[order].long()).rows
    assert (torch.where(rows < 0, -1, order[rows]) == expected[order]).all()


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    ("side", "channels"),
    [(256, 16), (256, 35), (256, 64), (256, 96), (256, 128), (128, 256), (32, 1024)],
)
def test_a_whole_card_gives_the_right_bits_every_time(card, torch, data, side, channels, dtype):
    coords = data.grid(f"sphere{side}")
    x, weight, bias = data.layer(len(coords), channels, getattr(torch, dtype))
    y, *others = (
        sparse.submanifold_conv3d(x, sparse.neighbor_map(coords), weight, bias) for _ in range(4)
    )
    assert_close_at(slice(None), y, coords, x, weight, bias, data)
    assert all(torch.equal(y, other) for other in others)


@pytest.mark.parametrize("groups", [1, 1088])
def test_features_may_have_over_2_to_the_31_values(room_for_huge, torch, data, groups):
    coords = data.grid("sphere1024")
    x = torch.randn(len(coords), 1088, device="cuda", dtype=torch.float16)
    _, weight, bias = data.layer(1, 1088, torch.float16)
    weight = weight[..., : 1088 // groups]
    y = sparse.submanifold_conv3d(x, sparse.neighbor_map(coords), weight, bias, groups=groups)
    assert y.numel() > 2**32
    assert_close_at(
        torch.arange(len(y) - 1, 0, -401, device="cuda"), y, coords, x, weight, bias, data
    )


def test_a_map_may_have_over_2_to_the_31_entries(room_for_huge, torch):
    coords = torch.ones(190, 190, 190, device="cuda").nonzero()
    x, weight = (torch.ones(shape, device="cuda") for shape in [(len(coords), 8), (8, 7, 7, 7, 8)])
    y = sparse.submanifold_conv3d(x, sparse.neighbor_map(coords, 7), weight)
    present = (coords.clamp(max=3) + 1 + (189 - coords).clamp(max=3)).prod(1, keepdim=True)
    assert (y == 8 * present).all()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_working_memory_is_only_the_packed_weight(torch, data, dtype):
    coords = data.grid("sphere256")
    x, weight, bias = data.layer(len(coords), 64, getattr(torch, dtype))
    neighbors = sparse.neighbor_map(coords)
    torch.cuda.reset_peak_memory_stats()
    y = sparse.submanifold_conv3d(x, neighbors, weight, bias)
    working = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    # float32 has 512 bytes of scales for each 8,192, and as much room again for its small values.
    packed = weight.nbytes * (2 * 17 / 16 if dtype == "float32" else 1)
    assert packed <= working <= packed + 4096 < y.nbytes


def test_millions_of_points_give_torchs_voxels(torch):
    points = torch.randn(5_000_000, 3, device="cuda")
    voxels = sparse.voxelize(points, 0.03, points.double(), reduce="sum")
    coords, inverse = (points.double() / 0.03).floor().int().unique(dim=0, return_inverse=True)
    assert torch.equal(voxels.coords, coords)
    assert torch.equal(voxels.inverse, inverse)
    sums = torch.zeros_like(voxels.features).index_add_(0, inverse, points.double())
    torch.testing.assert_close(voxels.features, sums, rtol=0, atol=1e-12)


def test_gradients_and_pooling_reach_past_two_to_the_31_elements(torch, room_for_huge):
    count, tail = 2**25 + 300, slice(-300, None)
    rows = torch.arange(count, dtype=torch.int32, device="cuda")[:, None]
    neighbors = sparse.NeighborMap.from_rows(rows, count, 1)
    x, dy = torch.zeros(2, count, 64, dtype=torch.float16, device="cuda")
    x[tail], dy[tail] = torch.randn(2, 300, 64)
    weight = torch.randn(64, 1, 1, 1, 64).to(x)
    dx, dw, db = conv_gradients(dy, x, neighbors, weight, [True] * 3, inverse=False)
    wide_x, wide_dy = x[tail].double(), dy[tail].double()
    exact = wide_dy @ weight.double().squeeze(), wide_dy.T @ wide_x, wide_dy.sum(0)
    for found, wanted in zip((dx[tail], dw.squeeze(), db), exact, strict=True):
        assert (found - wanted).norm() <= TOLERANCES["float16"] * wanted.norm()
    assert torch.equal(sparse.max_pool3d(x, neighbors)[tail], x[tail])
    del x, dy, dx
    torch.cuda.empty_cache()
