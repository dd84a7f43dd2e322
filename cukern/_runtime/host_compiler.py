"""Builds shared libraries with the system's C++ compiler, and caches them on disk."""

import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .folders import is_writable, temporary_folder

_FLAGS = (
    "-std=c++17",
    "-O2",
    "-fPIC",
    "-shared",
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-ffp-contract=off",
    "-Wno-unknown-pragmas",
    "-U_FORTIFY_SOURCE",
    *(("-march=native", "-fcf-protection=none") if platform.machine() == "x86_64" else ()),
    *(("-undefined", "dynamic_lookup", "-D_XOPEN_SOURCE") if sys.platform == "darwin" else ()),
)


def build_library(source: str) -> Path:
    """Return the path of a library built from `source`."""
    command, fingerprint = find_compiler()
    library = _cache_folder() / f"{hashlib.sha256((fingerprint + source).encode()).hexdigest()}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            built = Path(folder, library.name)
            _run([*command, "-xc++", "-", "-o", str(built)], source)
            built.replace(library)  # In one step, as other processes may be building it too.
    return library


@functools.cache
def find_compiler() -> tuple[list[str], str]:
    """Return the command, and a text that changes with the compiler, flags and processor."""
    named = shlex.split(os.environ.get("CXX", ""))
    found = next(filter(shutil.which, named[:1] or ("g++", "c++", "clang++")), None)
    if found is None:
        raise RuntimeError(
            f"The cpu device needs a C++17 compiler, and {named[0] if named else 'g++'} was not"
            " found. Install one (on Debian or Ubuntu: apt install g++), or name it in CXX."
        )
    command = [found, *named[1:], *_FLAGS, *shlex.split(os.environ.get("CUKERN_CXXFLAGS", ""))]
    macros = sorted(_run([*command, "-E", "-dM", "-xc++", "-"], "").splitlines())
    return command, repr((command, macros))


@functools.cache
def _cache_folder() -> Path:
    """Return the user's cache, or a temporary folder if that cannot be written."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(os.environ.get("CUKERN_CACHE_DIR") or Path(home, "cukern"))
    return folder if is_writable(folder) else temporary_folder()


def _run(command: list[str], source: str) -> str:
    # A sanitizer that was preloaded for the kernels would only slow the compiler down.
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    done = subprocess.run(
        command, input=source, capture_output=True, text=True, env=environment, check=False
    )
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed to compile a kernel:\n{done.stderr}")
    return done.stdout
