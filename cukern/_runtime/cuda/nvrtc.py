"""Compiles a kernel for a GPU with NVRTC, and caches the cubin on disk.

`cupy.RawModule` could compile it, but always adds an ``-arch`` of its own. Hopper's wgmma needs
sm_90a instead, and NVRTC refuses a second ``-arch`` before version 12.9.
"""

import os
from pathlib import Path
from typing import Any

from ..disk_cache import Binary, load_cached
from ..source import Program


def level_of(capability: int) -> int:
    """Return the CUKERN_LEVEL of a card. Only compute capability 9.0 has wgmma."""
    return 90 if capability == 90 else 80 if capability >= 80 else 75


def nvrtc_options(capability: int, imitated: int | None = None) -> tuple[str, ...]:
    """Return all the options for a card, which may keep to the instructions of an `imitated` one.

    Subnormals are flushed, as in CuPy's own kernels.
    """
    level = min(level_of(capability), level_of(imitated or capability))
    has_bulk_copies = min(capability, imitated or capability) >= 90
    features = f"-DCUKERN_LEVEL={level}", f"-DCUKERN_BULK_COPIES={has_bulk_copies:d}"
    architecture = f"-arch=sm_{capability}{'a' if level == 90 else ''}"
    return "-std=c++17", "-ftz=true", "--device-as-default-execution-space", *features, architecture


def cupy_cache_folder() -> Path:
    return Path(os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser("~/.cupy/kernel_cache"))


def load_kernel(program: Program, options: tuple[str, ...]) -> Any:
    """Return a `cupy.RawKernel` on the current GPU."""
    import cupy

    return load_cached(
        cupy_cache_folder(),
        repr((cupy.cuda.nvrtc.getVersion(), options, program.expression, program.source)),
        lambda: compile_cubin(program, options),
        lambda file, symbol: cupy.RawModule(path=str(file)).get_function(symbol),
    )


def compile_cubin(program: Program, options: tuple[str, ...]) -> Binary:
    """This needs no GPU."""
    from cupy.cuda import nvrtc

    handle = nvrtc.createProgram(program.source, "kernel.cu", (), ())
    try:
        nvrtc.addNameExpression(handle, program.expression)
        nvrtc.compileProgram(handle, options)
        # CuPy takes a cubin for a C string, and strips its last byte, which is a zero.
        code = nvrtc.getCUBIN(handle) + b"\0"
        return Binary(code, nvrtc.getLoweredName(handle, program.expression))
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(handle)
        raise RuntimeError(f"NVRTC failed to compile {program.expression}:\n{log}") from error
    finally:
        nvrtc.destroyProgram(handle)
