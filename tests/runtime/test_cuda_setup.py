"""What a user is told when CUDA is unusable, with stand-ins for CuPy and for the driver."""

import os
import subprocess
import sys

import pytest

from cukern._runtime.cpu.compiler import build_library

CUPY = """
import os, tempfile
from types import SimpleNamespace as Namespace

__version__ = {version!r}
os.makedirs(cache := os.environ["CUPY_CACHE_DIR"], exist_ok=True)
tempfile.TemporaryFile(dir=cache).close()

def step(name):
    if error := {errors!r}.get(name):
        raise (ImportError if name == "import" else RuntimeError)(error)

step("import")
cuda = Namespace(
    runtime=Namespace(getDeviceCount=lambda: step("runtime")),
    Device=lambda: Namespace(compute_capability={capability!r}),
    nvrtc=Namespace(
        getVersion=lambda: step("nvrtc") or {nvrtc!r}, getSupportedArchs=lambda: (75, 90, 100, 120)
    ),
)
"""
#: Loads the runtime without the estimators, which take seconds. Then only the stand-ins are found.
ASK = """
import importlib.util, sys
sys.modules["cukern"] = importlib.util.module_from_spec(importlib.util.find_spec("cukern"))
from cukern._runtime.cuda.setup import cuda_problem
sys.path[:] = [sys.argv[1], *(each for each in sys.path if "-packages" not in each)]
print(cuda_problem())
"""
OLD_DRIVER = {"runtime": "cudaErrorInsufficientDriver: CUDA driver version is insufficient"}
FOR_12 = 'pip install "cupy-cuda12x>=14.2,<15" "cuda-toolkit[nvrtc,cudart]==12.*"'
FOR_13 = FOR_12.replace("12", "13")
UPGRADE = FOR_13.replace("install", "install --upgrade")


@pytest.fixture
def problem(tmp_path):
    def ask(driver=13000, wheel="cupy-cuda13x", cache=tmp_path / "cache", **cupy):
        source = f'extern "C" int cuDriverGetVersion(int* found) {{ *found = {driver}; return 0; }}'
        (tmp_path / "libcuda.so.1").write_bytes(build_library(source))
        if wheel:
            fields = {"version": "14.2.0", "capability": "90", "nvrtc": (12, 8), "errors": {}}
            fields |= cupy
            (tmp_path / "cupy.py").write_text(CUPY.format(**fields))
            (record := tmp_path / f"{wheel.replace('-', '_')}-1.dist-info").mkdir()
            (record / "METADATA").write_text(f"Name: {wheel}\nVersion: {fields['version']}\n")
        places = {"LD_LIBRARY_PATH": str(tmp_path), "CUPY_CACHE_DIR": str(cache)}
        command = [sys.executable, "-c", ASK, str(tmp_path)]
        return subprocess.check_output(command, env=os.environ | places, text=True).strip()

    return ask


@pytest.mark.parametrize(
    ("machine", "start", "end"),
    [
        ({"wheel": None, "driver": 12080}, "CuPy is not installed", f"Run: {FOR_12}"),
        ({"wheel": None, "driver": 14000}, "CuPy is not installed", f"Run: {FOR_13}"),
        ({"wheel": None, "driver": 0}, "CuPy is not installed. No NVIDIA", "nvidia-smi shows."),
        ({"version": "13.6.0"}, "CuPy 13.6.0 is older than 14.2", f"Run: {FOR_13}"),
        ({"errors": {"import": "no libcudart"}}, "CuPy failed to load (no libcudart)", FOR_13),
        ({"errors": {"nvrtc": "no libnvrtc"}}, "NVRTC failed to load (no libnvrtc)", FOR_13),
        ({"errors": OLD_DRIVER, "driver": 12040}, "CUDA", f"uninstall cupy-cuda13x; {FOR_12}"),
        ({"errors": OLD_DRIVER, "driver": 11080}, "CUDA found no usable GPU", "nvidia-smi shows."),
        ({"errors": {"runtime": "cudaErrorNoDevice"}}, "CUDA found no", "does not hide it."),
        ({"capability": "70"}, "The GPU has compute capability 7.0", "7.5 or later."),
        ({"capability": "103"}, "The GPU has compute capability 10.3, which is too new", UPGRADE),
        ({"nvrtc": (12, 0)}, "The GPU has compute capability 9.0, which is too new", UPGRADE),
    ],
)
def test_each_fault_is_named_with_the_remedy_for_this_driver(problem, machine, start, end):
    said = problem(**machine)
    assert said.startswith(start)
    assert said.endswith(end)


def test_a_cache_folder_that_cupy_cannot_make_is_no_problem(problem):
    assert problem(cache=f"{__file__}/cache") == "None"
