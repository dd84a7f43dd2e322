"""Chooses the device, and keeps track of the one that a call runs on."""

import functools
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from .cpu import CpuDevice
from .cuda import CudaDevice, cuda_problem, current_gpu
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
    setting = _setting.get() or Setting()
    if kind == "cuda":
        return _cuda_device(current_gpu() if gpu is None else gpu, replace(setting, reverse=False))
    if gpu is not None:
        raise ValueError(f"The input is on a GPU, but cukern is using the cpu device. {reason}")
    if os.environ.get("CUKERN_DEVICE") != "cpu":
        _warn_once(reason)
    return _cpu_device(setting)


@contextmanager
def running_on(gpu: int | None = None, stream: object | None = None) -> Iterator[Device]:
    """Run the launches and allocations inside on one device and stream."""
    device = select_device(gpu)
    token = _device.set(device)
    try:
        with device.activated(stream):
            yield device
    finally:
        _device.reset(token)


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
def _cuda_device(gpu: int, setting: Setting) -> Device:
    return CudaDevice(gpu, setting)


@functools.cache
def _cpu_device(setting: Setting) -> Device:
    return CpuDevice(setting)


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(
        f"cukern is running its kernels on the CPU, which is slow. {reason}"
        " Set CUKERN_DEVICE=cpu to silence this warning.",
        RuntimeWarning,
        stacklevel=2,
    )
