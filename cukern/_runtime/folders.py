"""Folders for the caches of compiled kernels."""

import atexit
import shutil
import tempfile
from pathlib import Path


def is_writable(folder: Path) -> bool:
    """Say whether files can be made in a folder, which is made if it is missing."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def temporary_folder() -> Path:
    """Return a new folder that lasts as long as the process."""
    folder = Path(tempfile.mkdtemp(prefix="cukern-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
