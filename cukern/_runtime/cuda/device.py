"""The cuda device: CuPy's memory pool and streams, and kernels compiled by NVRTC."""

import functools
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..array import Array
from ..device import Device, Launch, Limits, Mailbox, Result, Setting
from ..finalizers import Finalizer, when_dropped
from ..source import Program
from . import lifetimes
from .nvrtc import load_kernel, nvrtc_options
from .setup import card_problem
from .staging import copy_to_gpu
from .torch_memory import allocate_for_cupy, cached_bytes

#: CUDA refuses to wait for a whole GPU while any thread is recording a graph on it.
_recording = threading.RLock()
#: The handle that means another stream in each thread.
_PER_THREAD_STREAM = 2


def current_gpu() -> int:
    import cupy

    return int(cupy.cuda.runtime.getDevice())


@functools.lru_cache(maxsize=256)
def _foreign_stream(handle: int) -> Any:
    """Wrap another library's stream for CuPy. The wrapper does not own it."""
    import cupy

    return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))


class _PinnedMailbox(Mailbox):
    def __init__(
        self, array: Array, values: NDArray[Any], event: Any, post: Callable[[], None]
    ) -> None:
        super().__init__(array, values)
        self._event = event
        self._post = post
        # Or the pool might hand out memory that a kernel will yet write.
        when_dropped(self, Finalizer(event.synchronize, array))

    def post(self) -> None:
        self._post()

    def read(self) -> NDArray[Any]:
        self._event.synchronize()
        return super().read()


class CudaDevice(Device):
    can_record = True

    def __init__(self, gpu: int, setting: Setting) -> None:
        import cupy

        self._cupy = cupy
        self._gpu = gpu
        card = cupy.cuda.runtime.getDeviceProperties(gpu)
        capability = 10 * card["major"] + card["minor"]
        if problem := card_problem(capability):
            raise RuntimeError(f"cuda:{gpu} is not usable. {problem}")
        self._options = nvrtc_options(capability, setting.capability)
        self._card_shared_bytes = card["sharedMemPerBlockOptin"]
        has_wgmma = capability == setting.capability == 90
        body = "wgmma" if has_wgmma else "mma"
        self.name = f"cuda:{gpu}"
        self.description = f"{card['name'].decode()} (sm_{capability}, {body} tile product)"
        float64_ratio = cupy.cuda.Device(gpu).attributes["SingleToDoublePrecisionPerfRatio"]
        self.limits = Limits(
            multiprocessors=setting.multiprocessors or card["multiProcessorCount"],
            shared_bytes=min(self._card_shared_bytes, setting.shared_bytes),
            has_setmaxnreg=has_wgmma,
            float64_ratio=max(float64_ratio, setting.float64_ratio),
        )

    def activate(self, stream: int | None) -> object:
        cuda = self._cupy.cuda
        gpu = cuda.runtime.getDevice()
        cuda.runtime.setDevice(self._gpu)  # A new thread has no context until this is called.
        if stream is None:
            return gpu, ()
        allocator = functools.partial(allocate_for_cupy, self._gpu, cuda.get_allocator())
        entered = _foreign_stream(stream), cuda.using_allocator(allocator)
        for context in entered:
            context.__enter__()
        return gpu, entered

    def restore(self, previous: Any) -> None:
        gpu, entered = previous
        for context in entered:
            context.__exit__(None, None, None)
        if gpu != self._gpu:
            self._cupy.cuda.runtime.setDevice(gpu)

    def current_stream(self) -> int:
        handle: int = self._stream.ptr
        return handle

    def capturing(self, stream: int | None = None) -> bool:
        stream = self._stream.ptr if stream is None else stream
        return bool(stream and self._cupy.cuda.runtime.streamIsCapturing(stream))

    def identify(self, stream: int) -> object:
        return (stream, threading.get_ident()) if stream == _PER_THREAD_STREAM else stream

    def hold_for_graph(self, stream: int, owner: object) -> None:
        lifetimes.hold_for_graph(stream, owner)

    def wait_for(self, stream: int) -> None:
        self._cupy.cuda.runtime.streamSynchronize(stream)

    def mark(self, stream: int) -> object:
        event = self._cupy.cuda.Event(disable_timing=True)
        self._cupy.cuda.runtime.eventRecord(event.ptr, stream)
        return event

    def order_after(self, event: Any, stream: int) -> None:
        if self.capturing(stream):  # A graph cannot depend on work that is not part of it.
            lifetimes.wait_during_capture(event)
        else:
            self._cupy.cuda.runtime.streamWaitEvent(stream, event.ptr)

    def synchronize(self) -> None:
        with _recording:
            self._cupy.cuda.Device(self._gpu).synchronize()

    def record(self, work: Callable[[], Result]) -> tuple[Result, Callable[[], None]]:
        cuda, stream, held = self._cupy.cuda, self._stream, []
        usual = cuda.get_allocator()

        def allocate(nbytes: int) -> Any:
            with stream:  # The pool files memory under the stream that will use it.
                held.append(usual(nbytes))
            return held[-1]

        # The default stream cannot capture.
        with _recording, cuda.using_allocator(allocate), cuda.Stream(non_blocking=True) as side:
            side.begin_capture()
            try:
                result = work()
            finally:
                graph = side.end_capture()

        def replay(kept_alive: object = held) -> None:
            graph.launch(stream)

        return result, replay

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
        kernel = load_kernel(program, self._options)
        kernel.max_dynamic_shared_size_bytes = self._card_shared_bytes - kernel.shared_size_bytes
        function, launch_kernel = kernel.kernel, self._cupy.cuda.driver.launchKernel

        def launch(blocks: int, threads: int, shared: int, stream: int, table: int) -> None:
            launch_kernel(function.ptr, blocks, 1, 1, threads, 1, 1, shared, stream, table, 0)

        return launch

    def allocate(self, nbytes: int) -> tuple[int, object]:
        memory = self._cupy.cuda.alloc(nbytes)
        return memory.ptr, memory

    def free_bytes(self) -> int:
        """Never try an allocation to find out: WSL2's driver would grant it from host memory."""
        free = int(self._cupy.cuda.runtime.memGetInfo()[0])
        if getattr(self._cupy.cuda.get_allocator(), "func", None) is allocate_for_cupy:
            return free + cached_bytes(self._gpu)
        pool = self._cupy.get_default_memory_pool()
        free, limit = free + pool.free_bytes(), pool.get_limit()
        return int(min(free, limit - pool.used_bytes()) if limit else free)

    def reserve(self, nbytes: int) -> None:
        with suppress(MemoryError):
            self.allocate(nbytes)

    def fill_bytes(self, array: Array, byte: int, stream: int | None = None) -> None:
        stream = self._stream.ptr if stream is None else stream
        self._cupy.cuda.runtime.memsetAsync(array.pointer, byte, array.nbytes, stream)

    def copy(self, source: Array, target: Array) -> None:
        runtime = self._cupy.cuda.runtime
        kind = runtime.memcpyDeviceToDevice
        runtime.memcpyAsync(target.pointer, source.pointer, target.nbytes, kind, self._stream.ptr)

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

    def mailbox(
        self, shape: tuple[int, ...], dtype: DTypeLike, stream: int | None = None
    ) -> Mailbox:
        cuda, dtype = self._cupy.cuda, np.dtype(dtype)
        pinned = cuda.alloc_pinned_memory(max(math.prod(shape), 1) * dtype.itemsize)
        (values := np.ndarray(shape, dtype, pinned)).fill(0)
        event = cuda.Event(disable_timing=True)
        post = functools.partial(
            event.record, self._stream if stream is None else _foreign_stream(stream)
        )
        return _PinnedMailbox(
            Array(pinned.ptr, shape, dtype, self.name, pinned), values, event, post
        )

    @property
    def _stream(self) -> Any:
        return self._cupy.cuda.get_current_stream(self._gpu)
