"""Builds shared libraries with the system's C++ compiler, and caches them on disk."""

import ctypes
import functools
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ..disk_cache import Binary, load_cached

_FLAGS = (
    "-std=c++17",
    "-O3",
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


def load_library(source: str, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    """Return a library that is built from `source`."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return load_cached(
        Path(os.environ.get("CUKERN_CACHE_DIR") or Path(home, "cukern")),
        find_compiler()[1] + source,
        lambda: Binary(build_library(source)),
        lambda file, _: ctypes.CDLL(str(file), mode),
    )


def build_library(source: str) -> bytes:
    return _run(find_compiler()[0], source)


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
    macros = sorted(_run([*command, "-E", "-dM"], "").splitlines())
    return command, repr((command, macros))


def _run(command: list[str], source: str) -> bytes:
    """Return what the compiler makes of `source`.

    It talks through files. A process that is forked meanwhile would hold a pipe open.
    """
    # A sanitizer that was preloaded for the kernels would only slow the compiler down.
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    with tempfile.TemporaryDirectory(prefix="cukern-") as folder:
        given, made, log = (Path(folder, name) for name in ("source", "output", "log"))
        given.write_text(source, encoding="utf-8")
        with given.open() as stdin, log.open("w") as stderr:
            arguments = [*command, "-xc++", "-", "-o", str(made)]
            failed = subprocess.call(arguments, stdin=stdin, stderr=stderr, env=environment)
        if failed:
            said = log.read_text(errors="replace")
            raise RuntimeError(f"{command[0]} failed to compile a kernel:\n{said}")
        return made.read_bytes()
