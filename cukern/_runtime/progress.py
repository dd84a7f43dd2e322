"""Tells someone who is watching about work that takes long."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tqdm import tqdm

#: Unless it is asked for, nothing is shown for this many seconds.
_PATIENCE = 3.0


def progress_bar(
    total: int, unit: str, *, verbose: bool = False, is_hidden: bool = False
) -> "tqdm[Any]":
    """Without `verbose`, only a terminal or a notebook shows it, and only for a while."""
    return tqdm(
        total=total,
        unit=unit,
        miniters=0,
        smoothing=0,  # Work ends in bursts.
        leave=verbose,
        delay=0 if verbose else _PATIENCE,
        disable=is_hidden or not (verbose or _is_watched()),
    )


class CompileNotice:
    """Says once that kernels are being compiled, when that has taken a few seconds in all."""

    def __init__(self) -> None:
        self._seconds, self._unsaid = 0.0, [True]

    @contextmanager
    def compiling(self) -> Iterator[None]:
        if not (self._unsaid and _is_watched()):
            yield
            return
        before, start = self._seconds, time.perf_counter()
        (timer := threading.Timer(_PATIENCE - before, self._say)).start()
        try:
            yield
        finally:
            timer.cancel()
            # Kernels that compile side by side count once.
            self._seconds = max(self._seconds, before + time.perf_counter() - start)

    def _say(self) -> None:
        with suppress(IndexError):
            self._unsaid.pop()
            tqdm.write(
                "cukern is compiling kernels. Later runs will find them on disk.", sys.stderr
            )


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
