"""Dense layers on CuPy arrays and torch tensors, beyond what the contract asks of every op."""

import numpy as np
import pytest
from dense_reference import DTYPES, assert_same_bits, normal, to_numpy

from cukern import functional as F

pytestmark = pytest.mark.gpu

SHAPES = (1, 16, 48, 64), (16, 16, 3, 3), (16,)
#: Each takes x, weight and bias. The first four keep the shape of x, and take `out`.
FUNCTIONS = {
    "conv2d": lambda x, w, b, **out: F.conv2d(x, w, b, padding=1, **out),
    "group_norm": lambda x, w, b, **out: F.group_norm(x, 2, b, b, activation="silu", **out),
    "silu": lambda x, w, b, **out: F.silu(x, **out),
    "upsample_nearest": lambda x, w, b, **out: F.upsample_nearest(x, 1, **out),
    "packed": lambda x, w, b: F.conv2d(x, F.pack_conv2d_weight(w)),
    "im2col": lambda x, w, b: F.im2col(x, 2),
    "linear": lambda x, w, b: F.linear(x, x[0, 0]),
    "attention": lambda x, w, b: F.attention(x, x, x),
}
every_function = pytest.mark.parametrize("name", FUNCTIONS)
with_out = pytest.mark.parametrize("name", list(FUNCTIONS)[:4])


@pytest.fixture
def arrays(rng):
    return [normal(rng, shape) for shape in SHAPES]


@every_function
@pytest.mark.parametrize("dtype", DTYPES)
def test_cupy_gives_cupy_and_numpys_bits(cupy, arrays, name, dtype):
    arrays = [array.astype(dtype) for array in arrays]
    result = FUNCTIONS[name](*map(cupy.asarray, arrays))
    assert_same_bits(result.get(), FUNCTIONS[name](*arrays))


@every_function
@pytest.mark.parametrize("dtype", DTYPES)
def test_torch_gives_torch_and_the_bits_of_a_host_tensor(torch, arrays, name, dtype):
    tensors = [torch.from_numpy(array).to(getattr(torch, dtype)) for array in arrays]
    result = FUNCTIONS[name](*(tensor.cuda() for tensor in tensors))
    assert torch.equal(result, FUNCTIONS[name](*tensors).cuda())


def test_libraries_may_be_mixed_and_the_first_array_sets_the_result(cupy, torch, arrays):
    class Foreign:
        def __init__(self, array):
            self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__

    x, weight, bias = arrays
    expected, tensor = F.conv2d(*arrays), torch.tensor(weight).cuda()
    assert_same_bits(F.conv2d(x, tensor, cupy.asarray(bias)), expected)
    assert_same_bits(F.conv2d(Foreign(cupy.asarray(x)), tensor, bias).get(), expected)
    packed = F.pack_conv2d_weight(cupy.asarray(weight))
    assert_same_bits(F.conv2d(torch.tensor(x).cuda(), packed, bias).cpu().numpy(), expected)


@with_out
def test_out_may_be_apart_strided_overlapping_or_the_input(to_gpu, arrays, name):
    expected, function = FUNCTIONS[name](*arrays), FUNCTIONS[name]
    x, weight, bias = map(to_gpu, arrays)
    shared = to_gpu(np.append(arrays[0], np.zeros(64, np.float32)))
    early, late = shared[:-64].reshape(x.shape), shared[64:].reshape(x.shape)
    strided = to_gpu(np.zeros((*x.shape[:3], 128), np.float32))[..., ::2]
    for source, out in (x, x * 0), (x, strided), (early, late), (x, x):
        assert function(source, weight, bias, out=out) is out
        assert_same_bits(to_numpy(out), expected)


def test_out_must_be_where_x_is(to_gpu, arrays):
    x = arrays[0]
    with pytest.raises(ValueError, match="out must be on the GPU"):
        F.silu(to_gpu(x), out=x)
    with pytest.raises(ValueError, match="out must be on the host"):
        F.silu(x, out=to_gpu(x))


@pytest.mark.parametrize("name", ["conv2d", "group_norm", "attention"])
def test_a_cupy_graph_owns_its_working_memory(cupy, arrays, name):
    x, weight, bias = map(cupy.asarray, arrays)
    expected = FUNCTIONS[name](2 * x, weight, bias).get()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        result = FUNCTIONS[name](x, weight, bias)
        graph = stream.end_capture()
        x *= 2
        bystanders = [cupy.ones(2**power, np.uint8) for power in range(6, 21) for _ in range(2)]
        graph.launch()
        assert_same_bits(result.get(), expected)
        assert all(array.get().all() for array in bystanders)


def test_running_out_of_memory_says_how_much_and_leaves_the_process_usable(to_gpu, arrays):
    x = to_gpu(arrays[0])
    with pytest.raises(MemoryError, match=r"[\d,]{15,} bytes"):
        F.upsample_nearest(x, 10_000)
    assert_same_bits(to_numpy(F.silu(x)), F.silu(arrays[0]))


@pytest.mark.parametrize("name", ["conv2d", "group_norm", "attention"])
def test_working_memory_is_less_than_the_input_and_output(torch, name):
    shapes = (1, 64, 512, 512), (64, 64, 3, 3), (64,)
    x, weight, bias = (torch.randn(shape, device="cuda") for shape in shapes)
    torch.cuda.reset_peak_memory_stats()
    result = FUNCTIONS[name](x, weight, bias)
    working = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    assert working <= (2**28 if name == "attention" else (x.nbytes + result.nbytes) / 100)
