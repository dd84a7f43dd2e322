"""Memory stays ours for as long as a graph or a stream may use it, and then goes back."""

import gc
import time
import weakref

import numpy as np
import pytest
from contract.libraries import Cupy, TorchOnGpu
from contract.op import assert_same_results, on_host
from contract.ops import decoding, every_op
from dense_reference import assert_same_bits, normal
from sparse_reference import scattered

from cukern import GpuKMeans, GpuNMF
from cukern._runtime import running_on
from cukern._runtime.interop import to_host
from cukern._shards.budget import has_room
from cukern.cluster import assign_clusters, pack_centers
from cukern.functional import conv2d, group_norm, pack_conv2d_weight, silu, upsample_nearest
from cukern.sparse import neighbor_map, pack_conv3d_weight, submanifold_conv3d, voxelize
from cukern.vae import VaeDecoder

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def own_pool(cupy):
    """With a new pool, the next allocation takes whatever has just been freed."""
    with cupy.cuda.using_allocator((pool := cupy.cuda.MemoryPool()).malloc):
        yield pool
    cupy.cuda.Device().synchronize()


def bystanders(library):
    """Return arrays that fill any freed memory of the current stream."""
    sizes = [2**power for power in range(20, 6, -1) for _ in range(8)]
    if library.is_torch:
        return [library.torch.full((size,), 7.0, device="cuda") for size in sizes]
    return [library.cupy.full(size, 7, np.float32) for size in sizes]


def soon(condition):
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        gc.collect()
        time.sleep(0.01)
    return condition()


@every_op(lambda kind: kind.capturable and not kind.needs_torch)
def test_a_graph_writes_to_no_memory_that_is_allocated_after_it(kind):
    op, library = kind(), Cupy()
    placed = op.placed(library.array)
    expected = on_host(op.results(**placed))
    with library.own_stream():
        result, replay = library.capture(lambda: [op.call(**placed), op.call(**placed)][1])
        others = bystanders(library)
        replay()
        assert all((other == 7).all() for other in others)
    assert_same_results(op.read(result), expected)


def test_a_graph_of_layers_keeps_its_memory_until_it_is_destroyed(rng, own_pool):
    library = Cupy()
    x, weight = (
        library.array(normal(rng, shape, "float32")) for shape in [(1, 32, 20, 20), (32, 32, 3, 3)]
    )

    def layers():
        return silu(group_norm(conv2d(x, weight), 4))

    expected, before = layers().get(), own_pool.used_bytes()
    with library.own_stream():
        result, replay = library.capture(layers)
        others = bystanders(library)
        replay()
        assert all((other == 7).all() for other in others)
        assert_same_bits(result.get(), expected)
    del result, replay, others
    assert soon(lambda: own_pool.used_bytes() == before)


def handed_out(name, rng, place):
    """Return what makes an object, and what uses it."""
    image, filters = (place(normal(rng, s, "float32")) for s in [(1, 32, 9, 9), (32, 32, 3, 3)])
    coords = place(scattered(rng, 300, (9, 9, 9), scenes=1))
    rows, taps = (place(normal(rng, s, "float32")) for s in [(300, 32), (32, 3, 3, 3, 32)])
    neighbors, z = neighbor_map(coords), place(normal(rng, (1, 16, 3, 2), "float32"))
    tensors = {key: place(tensor) for key, tensor in decoding.TENSORS.items()}
    return {
        "dense weight": (lambda: pack_conv2d_weight(filters), lambda each: conv2d(image, each)),
        "sparse weight": (
            lambda: pack_conv3d_weight(taps),
            lambda each: submanifold_conv3d(rows, neighbors, each),
        ),
        "map": (lambda: neighbor_map(coords), lambda each: submanifold_conv3d(rows, each, taps)),
        "centers": (lambda: pack_centers(rows[:50]), lambda each: assign_clusters(rows, each)),
        "decoder": (
            lambda: VaeDecoder.from_state_dict(tensors, norm_num_groups=decoding.GROUPS),
            lambda each: each.decode(z),
        ),
    }[name]


def new_stream(library):
    if library.is_torch:
        return library.cuda.stream(library.cuda.Stream())
    return library.cupy.cuda.Stream(non_blocking=True)


CAPTURABLE = ["dense weight", "sparse weight", "map", "decoder"]
every_object = pytest.mark.parametrize("name", [*CAPTURABLE, "centers"])
every_library = pytest.mark.parametrize("library", [Cupy, TorchOnGpu])


@every_object
@every_library
def test_an_object_that_one_stream_made_is_complete_for_another(rng, name, library):
    library = library()
    make, use = handed_out(name, rng, library.array)
    expected, second = to_host(use(make())), new_stream(library)
    with second:
        to_host(use(make()))  # Allocating from the driver might wait, and so hide the race.
    with library.own_stream():
        bystanders(library)
        library.delay()
        made = make()
        with second:
            assert_same_bits(to_host(use(made)), expected)


@every_object
@every_library
def test_an_object_may_be_dropped_while_another_stream_reads_it(rng, name, library):
    library = library()
    make, use = handed_out(name, rng, library.array)
    expected, second = to_host(use(make())), new_stream(library)
    with library.own_stream():
        bystanders(library)
        made = make()
        with second:
            to_host(use(made))
            library.delay()
            result = use(made)
        del made
        others = bystanders(library)
        with second:
            assert_same_bits(to_host(result), expected)
        del others


@pytest.mark.parametrize("name", CAPTURABLE)
@every_library
def test_an_object_may_be_dropped_while_a_graph_reads_it(rng, name, library):
    library = library()
    make, use = handed_out(name, rng, library.array)
    expected = to_host(use(make()))
    with library.own_stream():
        made = [make()]
        result, replay = library.capture(lambda: use(made[0]))
        made.clear()
        others = bystanders(library)
        replay()
        assert_same_bits(to_host(result), expected)
        del others


class Foreign:
    """An array of some other library, which lends its memory through DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("call", [silu, upsample_nearest])
def test_a_foreign_array_is_held_until_our_kernels_have_read_it(rng, cupy, call):
    library, values = Cupy(), normal(rng, (8, 64, 64), "float32")
    memory = cupy.asarray(values)

    class Owner:
        pass

    alive = weakref.ref(owner := Owner())
    lent = cupy.cuda.UnownedMemory(memory.data.ptr, memory.nbytes, owner, memory.device.id)
    x = Foreign(cupy.ndarray(memory.shape, memory.dtype, cupy.cuda.MemoryPointer(lent, 0)))
    with library.own_stream():
        expected = call(memory).get()
        for _ in range(5):
            library.delay()
        result = call(x)
        del x, lent, owner
        assert alive() is not None
        assert not cupy.cuda.get_current_stream().done
        assert_same_bits(result.get(), expected)
    assert soon(lambda: alive() is None)


@pytest.mark.parametrize(
    "call",
    [
        lambda X: GpuKMeans(8, max_iter=3).fit_transform(X),
        lambda X: GpuKMeans(8, max_iter=3).fit_predict(X.T.contiguous().T, None, X[:, 0] > 0.5),
        lambda X: GpuNMF(4, max_iter=12, tol=0).fit_transform(X),
        lambda X: voxelize(X[:, :3], 0.1, X).features,
    ],
    ids=["k-means", "strided and weighted", "NMF", "voxelize"],
)
def test_work_on_tensors_takes_its_large_arrays_from_torch_and_gives_them_back(
    torch, own_pool, call
):
    X = torch.rand(2_000_000, 32, device="cuda")
    gc.collect()
    before = torch.cuda.memory_allocated()
    assert call(X).isfinite().all()
    assert torch.cuda.memory_allocated() == before
    assert own_pool.total_bytes() < X.nbytes / 8


def test_free_memory_is_not_found_out_by_allocating(cupy, monkeypatch):

    with running_on() as device:
        monkeypatch.setattr(type(device), "allocate", lambda self, nbytes: (256, None))
        assert not has_room(cupy.cuda.runtime.memGetInfo()[1] + 1, None)


@every_library
def test_a_size_that_would_wrap_around_is_refused(library):
    with pytest.raises(MemoryError, match="bytes"):
        upsample_nearest(library().array(np.ones((1, 8, 1, 1))), 2**29)
