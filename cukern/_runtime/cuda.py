"""The cuda device: CuPy's memory pool and streams, and kernels compiled by NVRTC."""

import functools
import math
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .array import Array
from .device import TILE_BODIES, Device, Launch, Limits, Mailbox, Result, Setting
from .source import Program
from .staging import copy_to_gpu

#: CUDA refuses to wait for a whole GPU while any thread is recording a graph on it.
_recording = threading.RLock()


def current_gpu() -> int:
    import cupy

    return int(cupy.cuda.runtime.getDevice())


def best_level(capability: int) -> int:
    """Return the CUKERN_LEVEL of a card. Only compute capability 9.0 has wgmma."""
    return 90 if capability == 90 else 80 if capability >= 80 else 75


def nvrtc_options(level: int) -> tuple[str, ...]:
    # CuPy appends -arch=sm_90, but NVRTC keeps the "a" of the earlier option.
    architecture = ("-arch=sm_90a",) if level == 90 else ()
    return ("-std=c++17", f"-DCUKERN_LEVEL={level}", *architecture)


@functools.lru_cache(maxsize=256)
def _foreign_stream(handle: int) -> Any:
    """Wrap another library's stream for CuPy. The wrapper does not own it."""
    import cupy

    return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))


class _PinnedMailbox(Mailbox):
    def __init__(self, array: Array, values: NDArray[Any], event: Any, stream: Any) -> None:
        super().__init__(array, values)
        self._event = event
        self._stream = stream
        # Not __del__: in a cycle, such as an exception makes, the event would be destroyed first.
        weakref.finalize(self, _free_when_written, array, event).atexit = False

    def post(self) -> None:
        self._event.record(self._stream)

    def read(self) -> NDArray[Any]:
        self._event.synchronize()
        return super().read()


def _free_when_written(array: Array, event: Any) -> None:
    """Hold `array` until then, or the pool might hand out memory that a kernel will yet write."""
    event.synchronize()


class CudaDevice(Device):
    can_record = True

    def __init__(self, gpu: int, setting: Setting) -> None:
        import cupy

        self._cupy = cupy
        self._gpu = gpu
        card = cupy.cuda.runtime.getDeviceProperties(gpu)
        capability = 10 * card["major"] + card["minor"]
        self._level = min(best_level(capability), TILE_BODIES[setting.tile_body])
        self._card_shared_bytes = card["sharedMemPerBlockOptin"]
        body = next(name for name, level in TILE_BODIES.items() if level == self._level)
        self.name = f"cuda:{gpu}"
        self.description = f"{card['name'].decode()} (sm_{capability}, {body} tile product)"
        self.limits = Limits(
            multiprocessors=setting.multiprocessors or card["multiProcessorCount"],
            shared_bytes=min(self._card_shared_bytes, setting.shared_bytes),
            lends_registers=self._level == 90,
        )

    def activate(self, stream: int | None) -> object:
        runtime = self._cupy.cuda.runtime
        gpu = runtime.getDevice()
        runtime.setDevice(self._gpu)  # A new thread has no context until this is called.
        return gpu, None if stream is None else _foreign_stream(stream).__enter__()

    def restore(self, previous: Any) -> None:
        gpu, stream = previous
        if stream is not None:
            stream.__exit__(None, None, None)
        if gpu != self._gpu:
            self._cupy.cuda.runtime.setDevice(gpu)

    def current_stream(self) -> int:
        handle: int = self._stream.ptr
        return handle

    def capturing(self, stream: int | None = None) -> bool:
        stream = self._stream.ptr if stream is None else stream
        return bool(stream and self._cupy.cuda.runtime.streamIsCapturing(stream))

    def synchronize(self) -> None:
        with _recording:
            self._cupy.cuda.Device(self._gpu).synchronize()

    def record(self, work: Callable[[], Result]) -> tuple[Result, Callable[[], None]]:
        # The default stream cannot capture.
        with _recording, self._cupy.cuda.Stream(non_blocking=True) as side:
            side.begin_capture()
            try:
                result = work()
            finally:
                graph = side.end_capture()
        return result, functools.partial(graph.launch, self._stream)

    @contextmanager
    def aside(self) -> Iterator[None]:
        with self._cupy.cuda.Stream(non_blocking=True) as stream:
            try:
                yield
            finally:
                stream.synchronize()

    @contextmanager
    def pinning(self, values: NDArray[Any]) -> Iterator[None]:
        runtime = self._cupy.cuda.runtime
        with ExitStack() as stack:
            with suppress(runtime.CUDARuntimeError):  # It is pinned already, or may not be.
                runtime.hostRegister(values.ctypes.data, values.nbytes, 0)
                stack.callback(runtime.hostUnregister, values.ctypes.data)
            yield

    def compile(self, program: Program) -> Launch:
        module = self._cupy.RawModule(
            code=program.source,
            options=nvrtc_options(self._level),
            name_expressions=[program.expression],
        )
        kernel = module.get_function(program.expression)
        kernel.max_dynamic_shared_size_bytes = self._card_shared_bytes - kernel.shared_size_bytes
        function, launch_kernel = kernel.kernel, self._cupy.cuda.driver.launchKernel

        def launch(blocks: int, threads: int, shared: int, stream: int, table: int) -> None:
            launch_kernel(function.ptr, blocks, 1, 1, threads, 1, 1, shared, stream, table, 0)

        return launch

    def allocate(self, nbytes: int) -> tuple[int, object]:
        memory = self._cupy.cuda.alloc(nbytes)
        return memory.ptr, memory

    def free_bytes(self) -> int:
        pool = self._cupy.get_default_memory_pool()
        free, limit = self._cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes(), pool.get_limit()
        return int(min(free, limit - pool.used_bytes()) if limit else free)

    def has_room(self, nbytes: int) -> bool:
        if not super().has_room(nbytes):
            try:  # An allocator such as RMM's may have a pool that the driver counts as used.
                self.allocate(nbytes)
            except MemoryError:
                return False
        return True

    def reserve(self, nbytes: int) -> None:
        with suppress(MemoryError):
            self.allocate(nbytes)

    def fill_bytes(self, array: Array, byte: int, stream: int | None = None) -> None:
        stream = self._stream.ptr if stream is None else stream
        self._cupy.cuda.runtime.memsetAsync(array.pointer, byte, array.nbytes, stream)

    def write(self, array: Array, values: NDArray[Any]) -> None:
        if self.capturing():
            raise ValueError(
                "A host array cannot be used while a CUDA graph is being captured. Put every"
                " array on the GPU first."
            )
        copy_to_gpu(array, values, self._gpu, self._stream)

    def download(self, array: Array, stream: int | None = None) -> NDArray[Any]:
        values, runtime = np.empty(array.shape, array.dtype), self._cupy.cuda.runtime
        stream = self._stream.ptr if stream is None else stream
        runtime.memcpyAsync(
            values.ctypes.data, array.pointer, values.nbytes, runtime.memcpyDeviceToHost, stream
        )
        runtime.streamSynchronize(stream)
        return values

    def mailbox(self, shape: tuple[int, ...], dtype: DTypeLike) -> Mailbox:
        count, dtype = math.prod(shape), np.dtype(dtype)
        pinned = self._cupy.cuda.alloc_pinned_memory(max(count, 1) * dtype.itemsize)
        values = np.frombuffer(pinned, dtype, count).reshape(shape)
        array = Array(pinned.ptr, shape, dtype, self.name, pinned)
        return _PinnedMailbox(
            array, values, self._cupy.cuda.Event(disable_timing=True), self._stream
        )

    @property
    def _stream(self) -> Any:
        return self._cupy.cuda.get_current_stream(self._gpu)
