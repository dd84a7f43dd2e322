"""The array libraries that ops take, each behind the same few methods."""

from contextlib import contextmanager, nullcontext, suppress

import numpy as np
import pytest

#: Of a GPU's clock: a tenth of a second or so, which is far longer than a call takes to queue.
_DELAY_CYCLES = 200_000_000
_SPIN = """
extern "C" __global__ void spin(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {}
}
"""


def as_tensor(values):
    import torch

    bits = torch.from_numpy(np.array(values, order="C").view(f"i{min(values.itemsize, 8)}"))
    return bits.view(getattr(torch, values.dtype.name)) if values.size else _no_values(values)


def _no_values(values):
    import torch

    return torch.empty(values.shape, dtype=getattr(torch, values.dtype.name))


class Numpy:
    is_torch = False

    def array(self, values):
        return values.copy()

    def owns(self, result):
        return isinstance(result, np.ndarray)

    def view(self, memory, offset, like):
        """Return an array over a copy of these bytes, laid out as `like` is, or else None."""
        return np.ndarray(like.shape, like.dtype, memory.tobytes(), offset, like.strides)

    def own_stream(self):
        return nullcontext()


class Torch(Numpy):
    is_torch, place = True, "cpu"

    def __init__(self):
        self.torch = pytest.importorskip("torch")

    def array(self, values):
        return as_tensor(values).to(self.place)

    def owns(self, result):
        return isinstance(result, self.torch.Tensor) and result.device.type == self.place

    def view(self, memory, offset, like):
        if not like.dtype.isnative or offset % like.itemsize or min(like.strides) < 0:
            return None
        steps = [stride // like.itemsize for stride in like.strides]
        flat = self.array(memory.view(like.dtype))
        return flat.as_strided(like.shape, steps, offset // like.itemsize)


class Cupy(Numpy):
    def __init__(self):
        self.cupy = pytest.importorskip("cupy")

    def array(self, values):
        return self.cupy.asarray(values)

    def owns(self, result):
        return isinstance(result, self.cupy.ndarray)

    def view(self, memory, offset, like):
        if not like.dtype.isnative:
            return None
        start = self.array(memory).data + offset
        return self.cupy.ndarray(like.shape, like.dtype, start, like.strides)

    @contextmanager
    def own_stream(self):
        """Inside, work goes on a new stream, which no other waits for."""
        self.cupy.cuda.Device().synchronize()
        with self.cupy.cuda.Stream(non_blocking=True) as stream:
            yield
            stream.synchronize()

    def delay(self):
        self.cupy.RawKernel(_SPIN, "spin")((1,), (1,), (_DELAY_CYCLES,))

    def capture(self, work):
        """Return the result of `work`, and what runs it. This needs `own_stream`."""
        stream = self.cupy.cuda.get_current_stream()
        stream.begin_capture()
        try:
            result = work()
        finally:
            graph = stream.end_capture()
        return result, graph.launch

    def held_bytes(self):
        pool = self.cupy.get_default_memory_pool()
        return np.array([pool.used_bytes(), pool.total_bytes()])

    @contextmanager
    def out_of_memory(self):
        pool = self.cupy.cuda.MemoryPool()
        pool.set_limit(size=1)
        with self.cupy.cuda.using_allocator(pool.malloc):
            yield


class TorchOnGpu(Torch):
    place = "cuda"

    def __init__(self):
        super().__init__()
        self.cuda = self.torch.cuda
        if not self.cuda.is_available():
            pytest.skip("this torch has no CUDA")

    @contextmanager
    def own_stream(self):
        self.cuda.synchronize()
        with self.cuda.stream(stream := self.cuda.Stream()):
            yield
            stream.synchronize()

    def delay(self):
        self.cuda._sleep(_DELAY_CYCLES)

    def capture(self, work):
        with self.cuda.graph(graph := self.cuda.CUDAGraph()):
            result = work()
        return result, graph.replay

    def held_bytes(self):
        return np.array([self.cuda.memory_allocated(), self.cuda.memory_reserved()])

    @contextmanager
    def out_of_memory(self):
        """Let torch take no more from the driver, and use up what it has."""
        self.cuda.empty_cache()
        self.cuda.set_per_process_memory_fraction(1e-9)
        hogs = []
        try:
            for power in range(30, 8, -1):
                with suppress(self.torch.OutOfMemoryError):
                    while True:
                        hogs.append(self.torch.UntypedStorage(2**power, device="cuda"))
            with Cupy().out_of_memory():
                yield
        finally:
            self.cuda.set_per_process_memory_fraction(1.0)
