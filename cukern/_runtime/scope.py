"""Chooses the device, and keeps track of the one that a call runs on."""

import functools
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .cpu.device import CpuDevice
from .cuda.device import CudaDevice, current_gpu
from .cuda.setup import cuda_problem
from .device import Device, Setting

_setting: ContextVar[Setting | None] = ContextVar("setting", default=None)
_device: ContextVar[Device] = ContextVar("device")


def choice() -> tuple[str, str]:
    """Return the kind of device that calls will use, and why."""
    asked = os.environ.get("CUKERN_DEVICE") or "auto"
    if asked not in ("auto", "cuda", "cpu"):
        raise ValueError(f"CUKERN_DEVICE must be 'auto', 'cuda' or 'cpu', got {asked!r}.")
    if asked == "cpu":
        return "cpu", "CUKERN_DEVICE is cpu."
    problem = cuda_problem()
    if problem is None:
        return "cuda", "CUKERN_DEVICE is cuda." if asked == "cuda" else "CUDA is usable."
    if asked == "cuda":
        raise RuntimeError(f"CUKERN_DEVICE is cuda, but CUDA is not usable. {problem}")
    return "cpu", problem


def select_device(gpu: int | None = None) -> Device:
    """Return the device for data on GPU number `gpu`, or on the host."""
    kind, reason = choice()
    if kind == "cuda":
        return _cuda_device(current_gpu() if gpu is None else gpu, _setting.get())
    if gpu is not None:
        raise ValueError(f"The input is on a GPU, but cukern is using the cpu device. {reason}")
    if os.environ.get("CUKERN_DEVICE") != "cpu":
        _warn_once(reason)
    return _cpu_device(_setting.get())


class Scope:
    """Runs the launches and allocations inside it on one device, and torch's stream if given."""

    __slots__ = ("_device", "_previous", "_stream", "_token")

    def __init__(self, device: Device, stream: int | None = None) -> None:
        self._device = device
        self._stream = stream

    def __enter__(self) -> Device:
        self._previous = self._device.activate(self._stream)
        self._token = _device.set(self._device)
        return self._device

    def __exit__(self, *exception: object) -> None:
        _device.reset(self._token)
        self._device.restore(self._previous)


def running_on(gpu: int | None = None) -> Scope:
    return Scope(select_device(gpu))


def current_device() -> Device:
    return _device.get()


@contextmanager
def imitating(setting: Setting) -> Iterator[None]:
    token = _setting.set(setting)
    try:
        yield
    finally:
        _setting.reset(token)


@functools.cache
def _cuda_device(gpu: int, setting: Setting | None) -> Device:
    return CudaDevice(gpu, setting or Setting())


@functools.cache
def _cpu_device(setting: Setting | None) -> Device:
    return CpuDevice(setting or Setting())


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(
        f"cukern is running its kernels on the CPU, which is slow. {reason}"
        " Set CUKERN_DEVICE=cpu to silence this warning.",
        RuntimeWarning,
        stacklevel=2,
    )
