"""Keeps memory alive for as long as a GPU may use it.

A pool lends freed memory to the next work on the stream that allocated it. That is safe for work on
that stream, but not for a CUDA graph, which runs later, nor for work on another stream.

CuPy has no wrappers for the driver's user objects and capture modes, so those go through ctypes.
"""

import ctypes
import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

#: Lets a thread wait and free memory, which would otherwise spoil a capture.
_RELAXED_CAPTURE_MODE = 2
_NO_DESTRUCTOR_SYNC = _MOVE_REFERENCE = 1

#: What each CUDA graph uses, by the number of its capture.
_in_graphs: dict[int, list[object]] = {}


def hold_for_graph(stream: int, owner: object) -> None:
    """Keep `owner` until the graph that `stream` is capturing is destroyed, with all its copies."""
    status, number, graph = ctypes.c_int(), ctypes.c_uint64(), ctypes.c_void_p()
    found = map(ctypes.byref, (status, number, graph))
    _call("cuStreamGetCaptureInfo_v2", ctypes.c_void_p(stream), *found, None, None)
    if number.value not in _in_graphs and graph:
        _in_graphs[number.value] = []
        _release_with(graph, number.value)
    _in_graphs.get(number.value, []).append(owner)


def hold_until_done(stream: Any, gpu: int, owner: object) -> None:
    """Keep `owner` until the work that is now on a CuPy stream has run. This does not wait."""
    from cupy import cuda

    with cuda.Device(gpu):
        if stream.ptr and cuda.runtime.streamIsCapturing(stream.ptr):
            hold_for_graph(stream.ptr, owner)
        else:
            (done := cuda.Event(block=True, disable_timing=True)).record(stream)
            _waiter(gpu).submit(lambda held: done.synchronize(), owner)


def wait_during_capture(event: Any) -> None:
    """Wait for a CuPy event that was recorded before the capture began."""
    usual = _exchange_capture_mode(_RELAXED_CAPTURE_MODE)
    try:
        event.synchronize()
    finally:
        _exchange_capture_mode(usual)


def _release_with(graph: ctypes.c_void_p, number: int) -> None:
    """The destructor of a user object may not call CUDA or block, so it only wakes a thread."""
    libc, user_object = ctypes.CDLL(None), ctypes.c_void_p()
    destroyed = _semaphore(libc)

    def release() -> None:
        while libc.sem_wait(destroyed):  # A signal interrupted it.
            pass
        _exchange_capture_mode(_RELAXED_CAPTURE_MODE)
        del _in_graphs[number]
        libc.free(destroyed)

    arguments = destroyed, libc.sem_post, 1, _NO_DESTRUCTOR_SYNC
    _call("cuUserObjectCreate", ctypes.byref(user_object), *arguments)
    _call("cuGraphRetainUserObject", graph, user_object, 1, _MOVE_REFERENCE)
    threading.Thread(target=release, name="cukern-graph", daemon=True).start()


def _semaphore(libc: ctypes.CDLL) -> ctypes.c_void_p:
    """Its memory is not Python's, because a graph may outlive the interpreter."""
    libc.malloc.restype = ctypes.c_void_p
    semaphore = ctypes.c_void_p(libc.malloc(ctypes.c_size_t(64)))
    libc.sem_init(semaphore, 0, 0)
    return semaphore


@functools.cache
def _waiter(gpu: int) -> ThreadPoolExecutor:
    def prepare() -> None:
        from cupy import cuda

        cuda.runtime.setDevice(gpu)
        _exchange_capture_mode(_RELAXED_CAPTURE_MODE)

    return ThreadPoolExecutor(1, "cukern-waiter", prepare)


def _exchange_capture_mode(mode: int) -> int:
    """Set this thread's mode, and return the one that it had."""
    exchanged = ctypes.c_int(mode)
    _driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(exchanged))
    return exchanged.value


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_driver(), name)(*arguments):
        raise RuntimeError(f"{name} failed with CUDA error {status}.")
