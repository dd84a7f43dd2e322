"""Keeps compiled kernels on disk, for both devices.

What is kept there gets run. So it lies in a folder that no other user can change, and a file is
named by its checksum, which is verified before the file is loaded.
"""

import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from .progress import CompileNotice

Loaded = TypeVar("Loaded")

_notice = CompileNotice()


class Binary(NamedTuple):
    """A shared library or a cubin."""

    code: bytes
    #: The kernel's name after mangling, where the caller cannot know it.
    symbol: str = ""

    @property
    def checksum(self) -> str:
        return hashlib.sha256(self.code + self.symbol.encode()).hexdigest()


def load_cached(
    root: Path, key: str, build: Callable[[], Binary], load: Callable[[Path, str], Loaded]
) -> Loaded:
    """Return ``load(file, symbol)``, after building the binary unless `root` has a sound copy.

    `key` is all that the binary depends on. Where it cannot be kept, it serves this process alone.
    """
    entry = hashlib.sha256(key.encode()).hexdigest() + ".entry"
    with suppress(OSError, ValueError):
        return load(*_find(_own_folder(root), entry))
    with _notice.compiling():
        binary = build()
    with suppress(OSError):
        folder = _own_folder(root)
        _write(folder / binary.checksum, binary.code)
        _write(folder / entry, f"{binary.checksum} {binary.symbol}".encode())
        return load(folder / binary.checksum, binary.symbol)
    with tempfile.TemporaryDirectory(prefix="cukern-") as scratch:
        (file := Path(scratch, binary.checksum)).write_bytes(binary.code)
        return load(file, binary.symbol)


def _find(folder: Path, entry: str) -> tuple[Path, str]:
    checksum, symbol = (folder / entry).read_text(encoding="ascii").split(" ")
    if Binary((folder / checksum).read_bytes(), symbol).checksum != checksum:
        raise ValueError(f"{folder / checksum} is damaged.")
    return folder / checksum, symbol


def _write(file: Path, content: bytes) -> None:
    """Make the file appear in one step, because other processes may be reading or writing it."""
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        (written := Path(folder, file.name)).write_bytes(content)
        written.replace(file)


def _own_folder(root: Path) -> Path:
    """Return this user's folder under `root`, which is made if it is missing.

    Raise PermissionError if another user could write to it, or put another in its place.
    """
    user = os.geteuid()
    folder = Path(os.path.realpath(root), f"kernels-{user}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    own = folder.lstat()
    is_private = own.st_uid == user and not own.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if not is_private or not all(_guards_entries(each.stat(), user) for each in folder.parents):
        raise PermissionError(f"Other users can change {folder}.")
    return folder


def _guards_entries(folder: os.stat_result, user: int) -> bool:
    """A folder that all may write to needs the sticky bit, as /tmp has."""
    is_open = folder.st_mode & stat.S_IWOTH and not folder.st_mode & stat.S_ISVTX
    return folder.st_uid in (0, user) and not is_open
