"""Wall-clock timing of work that ends on the GPU."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import cupy


def elapsed_ms(work: Callable[[], object]) -> float:
    cupy.cuda.runtime.deviceSynchronize()
    start = time.perf_counter()
    work()
    cupy.cuda.runtime.deviceSynchronize()
    return 1e3 * (time.perf_counter() - start)


def median_ms(
    work: Callable[..., object], *, prepare: Callable[[], Any] | None = None, seconds: float = 1.0
) -> float:
    """Warm up once, then time 3 to 15 calls, as many as fit in `seconds`.

    `prepare` is called before each, untimed, and `work` gets its result.
    """

    def once() -> float:
        arguments = (prepare(),) if prepare else ()
        return elapsed_ms(lambda: work(*arguments))

    once()
    times = [once()]
    while len(times) < 3 or (len(times) < 15 and sum(times) < 1e3 * seconds):
        times.append(once())
    return statistics.median(times)
