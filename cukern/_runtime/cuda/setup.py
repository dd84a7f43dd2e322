"""Finds out whether CUDA can be used, and what to do if it cannot."""

import atexit
import ctypes
import functools
import importlib.util
import os
import shutil
import tempfile
from importlib import metadata

from .nvrtc import cupy_cache_folder

#: The major versions of CUDA for which cukern has an extra.
_MAJORS = (12, 13)
#: They all install the package `cupy`, so only one may be there.
CUPY_WHEELS = (*(f"cupy-cuda{major}x" for major in (11, *_MAJORS)), "cupy")


@functools.cache
def cuda_problem() -> str | None:
    """Say why CUDA cannot be used and what to do about it, or return None if it can."""
    if importlib.util.find_spec("cupy") is None:
        return f"CuPy is not installed. {_remedy()}"
    _spare_unwritable_cache()
    try:
        import cupy
    except ImportError as error:
        return f"CuPy failed to load ({error.__cause__ or error}). {_remedy()}"
    if tuple(map(int, cupy.__version__.split(".")[:2])) < (14, 2):
        return f"CuPy {cupy.__version__} is older than 14.2. {_remedy()}"
    try:
        cupy.cuda.runtime.getDeviceCount()
        capability = int(cupy.cuda.Device().compute_capability)
    except RuntimeError as error:
        check = "Check that nvidia-smi lists one, and that CUDA_VISIBLE_DEVICES does not hide it."
        is_mismatch = "InsufficientDriver" in str(error)
        return f"CUDA found no usable GPU ({error}). {_remedy() if is_mismatch else check}"
    return card_problem(capability)


def card_problem(capability: int) -> str | None:
    """Say why kernels cannot be compiled for a card, such as 90 for Hopper, and what to do."""
    import cupy

    card = f"The GPU has compute capability {capability / 10}"
    if capability < 75:
        return f"{card}. Use one of 7.5 or later."
    try:
        major, minor = cupy.cuda.nvrtc.getVersion()
    except (RuntimeError, OSError, ImportError) as error:
        return f"NVRTC failed to load ({error}). {_remedy()}"
    # sm_90a came with 12.1.
    lacks_wgmma = capability == 90 and (major, minor) < (12, 1)
    if lacks_wgmma or capability not in cupy.cuda.nvrtc.getSupportedArchs():
        return f"{card}, which is too new for NVRTC {major}.{minor}. {_remedy(upgrade=True)}"
    return None


def installed_versions(*packages: str) -> dict[str, str]:
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in packages}
    return {name: package.version for name, package in found.items() if package}


def _spare_unwritable_cache() -> None:
    """CuPy makes its folder on import and writes to it on compiling, and fails if it cannot."""
    try:
        cupy_cache_folder().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cupy_cache_folder()).close()
    except OSError:
        folder = tempfile.mkdtemp(prefix="cukern-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        # The second is for a CuPy that has been imported, and so has chosen its folder.
        os.environ.update(CUPY_CACHE_DIR=folder, CUPY_CACHE_IN_MEMORY="1")


def _remedy(*, upgrade: bool = False) -> str:
    """Say what to install for this machine's driver."""
    major = min(_driver_major(), _MAJORS[-1])
    if major < _MAJORS[0]:
        found = f"The driver has only CUDA {major}" if major else "No NVIDIA driver was found"
        return (
            f"{found}. For a GPU, install one with CUDA {_MAJORS[0]} or later, and then cukern's"
            " extra cu12 or cu13, whichever version nvidia-smi shows."
        )
    wheel = f"cupy-cuda{major}x"
    packages = f'"{wheel}>=14.2,<15" "cuda-toolkit[nvrtc,cudart]=={major}.*"'
    install = f"pip install {'--upgrade ' if upgrade else ''}{packages}"
    if (present := list(installed_versions(*CUPY_WHEELS))) not in ([], [wheel]):
        install = f"pip uninstall {' '.join(present)}; {install}"
    return f"The driver needs the extra cu{major}. Run: {install}"


def _driver_major() -> int:
    """Return the latest CUDA that the driver supports, or 0 if there is none."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0
    return version.value // 1000
