"""Size is no trap: not that of the input, and not the number of calls."""

import gc
import itertools

import numpy as np
import pytest
from contract.libraries import Cupy, Numpy, Torch, TorchOnGpu
from contract.op import on_host
from contract.ops import every_op
from memory import watching_memory
from public_api import HAS_TORCH

from cukern._runtime import ceil_div
from cukern.sparse import clear_cache


@every_op(lambda kind: kind.takes_empty)
def test_no_rows_give_results_with_no_rows(kind, library):
    usual, op = on_host(kind().results()), kind(size=0)
    for name, result in on_host(op.results(**op.placed(library.array))).items():
        assert (result.ndim, result.dtype) == (usual[name].ndim, usual[name].dtype)
        assert not result.any()
        assert result.size == 0 or result.shape == usual[name].shape


@every_op(lambda kind: not kind.takes_empty)
def test_a_fit_says_that_it_needs_rows(kind):
    with pytest.raises(ValueError, match=r"sample|at least one row"):
        kind(size=0).call()


@every_op()
def test_memory_grows_no_faster_than_the_input(kind):
    def peak(size):
        op = kind(size=size)
        with watching_memory() as memory:
            op.results()
        return memory.peak

    assert peak(8) <= 4 * peak(2)


@pytest.fixture
def _no_collector():
    """Device memory must not wait for it: it does not see how much a cycle holds."""
    gc.disable()
    yield
    gc.enable()


@every_op()
@pytest.mark.usefixtures("_no_collector")
def test_a_call_frees_its_memory_as_soon_as_its_results_are_dropped(kind):
    op = kind()
    with watching_memory() as memory:
        op.results()
        clear_cache()
        assert memory.live == 0


@pytest.mark.gpu
@every_op()
def test_many_calls_take_no_more_memory_than_the_first(kind):
    has_tensors = HAS_TORCH and (kind.needs_torch or Torch().torch.cuda.is_available())
    on_gpu = [Cupy(), *([TorchOnGpu()] if has_tensors else [])]
    op, libraries = kind(), on_gpu[1:] if kind.needs_torch else [Numpy(), *on_gpu]
    inputs = itertools.cycle([op.placed(library.array) for library in libraries])

    def held_after(calls):
        for placed in itertools.islice(inputs, calls):
            op.results(**placed)
        gc.collect()
        return np.array([library.held_bytes() for library in on_gpu])

    early = held_after(12)
    # A call that a graph cannot hold waits for the GPU, which is slow while other tests share it.
    assert (held_after(1000 if kind.capturable else 60) <= early).all()


@pytest.mark.gpu
@every_op(lambda kind: kind.repeatable)
def test_values_beyond_the_two_billionth_are_reached(kind, cupy, room_for_huge):
    op = kind()
    sizes = [op.arguments[op.arrays[0]].size, *(x.size for x in on_host(op.results()).values())]
    copies, placed = ceil_div(2**31, max(sizes)) + 2, op.placed(cupy.asarray)
    for name in op.repeatable:
        placed[name] = cupy.tile(placed[name], (copies, *[1] * (placed[name].ndim - 1)))
    results = op.results(**placed)
    op.check({name: result[-len(result) // copies :] for name, result in results.items()})
