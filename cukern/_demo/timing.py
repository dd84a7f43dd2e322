"""Times a call as a user would meet it, once its kernels are compiled, and prints the row."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    """Return the result of a second call, and its milliseconds."""
    work()
    start = time.perf_counter()
    result = work()
    return result, 1e3 * (time.perf_counter() - start)


def print_error(case: str, ours: Any, theirs: Any, our_ms: float, their_ms: float) -> None:
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    print(f"{case:26}{error:27.1e}{our_ms:8.1f} ms{their_ms:11.1f} ms")
