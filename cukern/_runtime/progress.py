"""The progress bar of work that may take long."""

import sys
from typing import Any

from tqdm import tqdm

#: Unless a bar is asked for, it appears after this many seconds.
_PATIENCE = 3.0


def progress_bar(
    total: int, unit: str, *, verbose: bool = False, is_hidden: bool = False
) -> "tqdm[Any]":
    """Without `verbose`, only a terminal or a notebook shows it, and only for a while."""
    is_watched = verbose or "ipykernel" in sys.modules
    return tqdm(
        total=total,
        unit=unit,
        miniters=0,
        smoothing=0,  # Work ends in bursts.
        leave=verbose,
        delay=0 if verbose else _PATIENCE,
        disable=is_hidden or (False if is_watched else None),  # None asks the stream.
    )
