"""The cpu device: the same kernels, compiled for the host and run by raw_kernels/host."""

import ctypes
import functools
import os
import threading
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..array import Array
from ..device import Device, Launch, Limits, Mailbox, Setting
from ..finalizers import Finalizer
from ..source import KERNEL_ROOT, Program, inlined
from .compiler import load_library

_FAILURES = {
    1: "deadlocked",
    2: "ran out of memory",
    3: "started a misaligned asynchronous copy",
    4: "ended with an asynchronous copy in flight",
}
#: The scheduler's state is global, so launches take turns, and a fork waits for the current one.
_launching = threading.Lock()
os.register_at_fork(
    before=_launching.acquire, after_in_parent=_launching.release, after_in_child=_launching.release
)


@functools.cache
def _scheduler() -> ctypes.CDLL:
    library = load_library(inlined(KERNEL_ROOT / "host/scheduler.cpp"), ctypes.RTLD_GLOBAL)
    library.cukern_allocate.argtypes = [ctypes.c_size_t]
    library.cukern_allocate.restype = ctypes.c_void_p
    library.cukern_release.argtypes = [ctypes.c_void_p]
    library.cukern_launch.argtypes = [
        *[ctypes.c_void_p] * 2,
        *[ctypes.c_uint] * 3,
        *[ctypes.c_bool] * 2,
    ]
    return library


def _view(array: Array) -> NDArray[Any]:
    memory = (ctypes.c_char * array.nbytes).from_address(array.pointer)
    return np.frombuffer(memoryview(memory), np.uint8).view(array.dtype).reshape(array.shape)


class CpuDevice(Device):
    """Has Hopper's limits, so that it runs Hopper's tiles, but only a few multiprocessors."""

    name = "cpu"
    description = "the cpu device"

    def __init__(self, setting: Setting) -> None:
        self._reverse = setting.reverse
        self.limits = Limits(
            multiprocessors=setting.multiprocessors or 2,
            shared_bytes=setting.shared_bytes,
            has_setmaxnreg=setting.capability == 90,
            float64_ratio=setting.float64_ratio,
        )

    def compile(self, program: Program) -> Launch:
        scheduler = _scheduler()
        # Everything but the entry is private, so that libraries do not share their statics.
        source = (
            "#define CUKERN_LEVEL 0\n#define CUKERN_BULK_COPIES 0\n"
            f"{inlined(KERNEL_ROOT / 'host/cuda.h')}"
            f"namespace {{\n{program.source}}}\n"
            f'extern "C" void entry(void** table) {{ host::call({program.expression}, table); }}\n'
        )
        entry = load_library(source).entry
        # A GPU flushes only float32 subnormals, but a CPU has one switch for both widths.
        flush = not program.signature.takes_float64

        def launch(blocks: int, threads: int, shared: int, stream: int, table: int) -> None:
            with _launching:
                status = scheduler.cukern_launch(
                    entry, table, blocks, threads, shared, self._reverse, flush
                )
            if status:
                raise RuntimeError(f"{program.expression} {_FAILURES[status]}.")

        return launch

    def allocate(self, nbytes: int) -> tuple[int, object]:
        if not (pointer := _scheduler().cukern_allocate(nbytes)):
            raise MemoryError(f"Out of memory allocating {nbytes:,} bytes on the cpu device.")
        return pointer, Finalizer(functools.partial(_scheduler().cukern_release, pointer))

    def free_bytes(self) -> int:
        return 2**32  # More than this device could work through.

    def fill_bytes(self, array: Array, byte: int, stream: int | None = None) -> None:
        ctypes.memset(array.pointer, byte, array.nbytes)

    def copy(self, source: Array, target: Array) -> None:
        ctypes.memmove(target.pointer, source.pointer, target.nbytes)

    def write(self, array: Array, values: NDArray[Any]) -> None:
        np.copyto(_view(array), values, casting="unsafe")

    def download(self, array: Array, stream: int | None = None) -> NDArray[Any]:
        return _view(array).copy()

    def mailbox(
        self, shape: tuple[int, ...], dtype: DTypeLike, stream: int | None = None
    ) -> Mailbox:
        array = self.zeros(shape, dtype)
        return Mailbox(array, _view(array))
