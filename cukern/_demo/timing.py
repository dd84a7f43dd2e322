"""Times a call as a user would meet it, once its kernels are compiled."""

import time
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    """Return the result of a second call, and its milliseconds."""
    work()
    start = time.perf_counter()
    result = work()
    return result, 1e3 * (time.perf_counter() - start)
