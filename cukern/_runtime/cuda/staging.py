"""Copies host arrays to a GPU.

The driver copies pageable memory at a fraction of the link's speed. A large array therefore goes
through small pinned buffers, which several threads fill while the earlier ones are sent. Filling
also converts strides, dtype and byte order, so no second copy of the array is ever made. One
that is pinned already, and needs no converting, is sent as it is.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..array import Array

_PIECE_BYTES = 4 << 20
_MAX_THREADS = 8


def copy_to_gpu(array: Array, values: NDArray[Any], gpu: int, stream: Any) -> None:
    """Copy on `stream`. The caller may change `values` as soon as this returns."""
    from cupy import cuda

    def send(target: Array, source: NDArray[Any]) -> None:
        kind = cuda.runtime.memcpyHostToDevice
        cuda.runtime.memcpyAsync(
            target.pointer, source.ctypes.data, target.nbytes, kind, stream.ptr
        )

    if array.nbytes <= 2 * _PIECE_BYTES:
        # Copied, because the driver would read memory that happens to be pinned after it returns.
        send(array, np.array(values, array.dtype, order="C"))
        return

    if values.dtype == array.dtype and values.flags.c_contiguous and _is_pinned(values):
        send(array, values)
        stream.synchronize()
        return

    pieces = list(_pieces(array, values))
    threads = min(_MAX_THREADS, os.cpu_count() or 1, len(pieces))
    buffers = [cuda.alloc_pinned_memory(_PIECE_BYTES) for _ in range(2 * threads)]

    def work(thread: int) -> None:
        cuda.runtime.setDevice(gpu)
        sent = [cuda.Event(disable_timing=True) for _ in range(2)]
        for turn, (target, source) in enumerate(pieces[thread::threads]):
            buffer = np.frombuffer(buffers[2 * thread + turn % 2], np.uint8, target.nbytes)
            piece = buffer.view(target.dtype).reshape(target.shape)
            sent[turn % 2].synchronize()
            np.copyto(piece, source, casting="unsafe")
            send(target, piece)
            sent[turn % 2].record(stream)

    if stream.ptr == cuda.Stream.ptds.ptr:  # That handle means another stream in each thread.
        stream.synchronize()
        stream = cuda.Stream(non_blocking=True)
    try:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, range(threads)))
    finally:
        stream.synchronize()  # Only then may the buffers go back to CuPy's pool.


def _is_pinned(values: NDArray[Any]) -> bool:
    from cupy.cuda import runtime

    ends = values.ctypes.data, values.ctypes.data + values.nbytes - 1
    return all(runtime.pointerGetAttributes(end).type == runtime.memoryTypeHost for end in ends)


def _pieces(array: Array, values: NDArray[Any]) -> Iterator[tuple[Array, NDArray[Any]]]:
    """Cut both along their leading axes, into parts that fit a buffer."""
    rows = _PIECE_BYTES * len(array) // array.nbytes
    for start in range(0, len(array), max(rows, 1)):
        if rows:
            yield array[start : start + rows], values[start : start + rows]
        else:
            yield from _pieces(array[start : start + 1].reshape(*array.shape[1:]), values[start])
