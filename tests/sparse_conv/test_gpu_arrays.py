"""CuPy arrays and torch tensors stay on their GPU and their stream, and nothing waits for a map."""

import pytest
from dense_reference import DTYPES, assert_same_bits, to_numpy
from sparse_reference import operands, scattered

from cukern.sparse import (
    NeighborMap,
    neighbor_map,
    pack_conv3d_weight,
    submanifold_conv3d,
    voxelize,
)
from cukern.sparse._maps import tiled_map

pytestmark = pytest.mark.gpu

COUNT = 40_000


@pytest.fixture
def coords(rng):
    return scattered(rng, COUNT, (40, 40, 40), scenes=2)


@pytest.fixture
def arrays(rng):
    return operands(rng, COUNT, 32, 24)


@pytest.mark.parametrize("dtype", DTYPES[:3])
@pytest.mark.parametrize("index", ["i2", "i4", "i8", "f4"])
def test_a_library_gets_its_own_arrays_with_numpys_bits(to_gpu, coords, arrays, dtype, index):
    x, weight, bias = arrays = [array.astype(dtype) for array in arrays]
    expected, placed = submanifold_conv3d(x, coords, weight, bias), to_gpu(coords.astype(index))
    x, weight, bias = map(to_gpu, arrays)
    neighbors = neighbor_map(placed)
    subset = NeighborMap.from_rows(neighbors.rows, COUNT, 3)
    assert type(neighbors.rows) is type(x)
    for each in (placed, coords, neighbors, subset, neighbor_map(coords)):
        result = submanifold_conv3d(x, each, pack_conv3d_weight(weight), bias)
        assert type(result) is type(x)
        assert_same_bits(to_numpy(result), expected)


def test_voxelize_gives_the_kind_of_its_points(to_gpu, coords, arrays):
    x = arrays[0]
    for points in (x[:, :3], coords[:, 1:]):
        expected = voxelize(points, 1.5, x, batch=coords[:, 0])
        voxels = voxelize(to_gpu(points), 1.5, to_gpu(x), batch=to_gpu(coords)[:, 0])
        for part, wanted in zip(voxels, expected, strict=True):
            assert type(part) is type(to_gpu(x))
            assert_same_bits(to_numpy(part), wanted)


def test_empty_arrays_work(to_gpu, arrays):
    x, weight, _ = map(to_gpu, arrays)
    voxels = voxelize(x[:0, :3], 1, x[:0])
    assert neighbor_map(voxels.coords).rows.shape == (0, 27)
    assert submanifold_conv3d(voxels.features, voxels.coords, weight).shape == (0, 24)


def test_work_is_queued_on_torchs_stream(torch, coords, arrays):
    expected = submanifold_conv3d(arrays[0], coords, *arrays[1:])
    sources = [torch.tensor(array).cuda() for array in (coords, *arrays)]
    placed, x = map(torch.zeros_like, sources[:2])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        neighbors = neighbor_map(placed.copy_(sources[0]))
        torch.cuda._sleep(20_000_000)
        result = submanifold_conv3d(x.copy_(sources[1]), neighbors, *sources[2:]).cpu()
    assert_same_bits(result.numpy(), expected)


def test_a_map_outlasts_its_use_on_another_stream(torch, coords, arrays):
    x, weight, bias = (torch.tensor(array).cuda() for array in arrays)
    expected = submanifold_conv3d(x, coords, weight, bias)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        result = submanifold_conv3d(x, neighbor_map(coords), weight, bias)
        bystanders = [neighbor_map(coords[::-1]) for _ in range(3)]
        assert torch.equal(result, expected)
    assert len(bystanders) == 3


@pytest.mark.parametrize("is_captured", [False, True])
def test_a_map_that_is_still_being_built_is_good_on_another_stream(
    torch, monkeypatch, coords, arrays, is_captured
):
    def write_late(*arguments, write=tiled_map.write_tiles):
        torch.cuda._sleep(200_000_000)
        return write(*arguments)

    placed, x, weight, bias = (torch.tensor(array).cuda() for array in (coords, *arrays))
    expected = submanifold_conv3d(x, neighbor_map(placed), weight, bias)
    others = placed.flip(0)  # So that the memory which the map gets holds another map.
    neighbor_map(others)
    torch.cuda.synchronize()
    monkeypatch.setattr(tiled_map, "write_tiles", write_late)
    neighbors, graph = neighbor_map(placed), torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        if is_captured:
            graph.capture_begin()  # Unlike torch.cuda.graph, this does not wait for the GPU.
        result = submanifold_conv3d(x, neighbors, weight, bias)
        if is_captured:
            graph.capture_end()
            graph.replay()
        assert torch.equal(result, expected)


@pytest.mark.parametrize("split_k", [1, 2])
def test_a_graph_replays_on_new_features(torch, coords, arrays, split_k):
    x, weight, bias = (torch.tensor(array).cuda() for array in arrays)
    neighbors, graph = neighbor_map(coords), torch.cuda.CUDAGraph()
    expected = submanifold_conv3d(4 * x, neighbors, weight, bias, split_k=split_k)
    with torch.cuda.graph(graph):
        result = submanifold_conv3d(x, neighbors, weight, bias, split_k=split_k)
    for _ in range(2):
        x *= 2
        graph.replay()
    assert torch.equal(result, expected)


def test_a_graph_refuses_coordinates_and_can_go_on(cupy, coords, arrays):
    placed, x, weight, _ = map(cupy.asarray, (coords, *arrays))
    neighbors = neighbor_map(placed)
    expected = submanifold_conv3d(x, neighbors, weight).get()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(ValueError, match="neighbors cannot be read while a CUDA graph"):
            submanifold_conv3d(x, placed, weight)
        result = submanifold_conv3d(x, neighbors, weight)
        graph = stream.end_capture()
        graph.launch()
        assert_same_bits(result.get(), expected)


def test_running_out_of_memory_says_how_much_and_leaves_the_process_usable(to_gpu, rng):
    coords = to_gpu(scattered(rng, 10**6, (200, 200, 200)))
    with pytest.raises(MemoryError, match=r"[\d,]{15,} bytes"):
        neighbor_map(coords, 99)
    assert neighbor_map(coords).n_outputs == 10**6
