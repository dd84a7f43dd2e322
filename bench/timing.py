"""Times work that ends on the GPU: by the wall clock, on the GPU alone, or on the host alone."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import torch


def elapsed_ms(work: Callable[[], object]) -> float:
    cupy.cuda.runtime.deviceSynchronize()
    start = time.perf_counter()
    work()
    cupy.cuda.runtime.deviceSynchronize()
    return 1e3 * (time.perf_counter() - start)


def medians_ms(
    *works: Callable[..., object], prepare: Callable[[], Any] | None = None, seconds: float = 1.0
) -> list[float]:
    """Warm up once, then time 3 to 15 calls of each, as many as fit in `seconds` on average.

    They take turns, so all meet the same load on the host. `prepare` is called before each,
    untimed, and the work gets its result.
    """

    def once(work: Callable[..., object]) -> float:
        arguments = (prepare(),) if prepare else ()
        return elapsed_ms(lambda: work(*arguments))

    for work in works:
        once(work)
    rounds: list[list[float]] = []
    most_ms = 1e3 * seconds * len(works)
    while len(rounds) < 3 or (len(rounds) < 15 and sum(map(sum, rounds)) < most_ms):
        rounds.append(list(map(once, works)))
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def median_ms(
    work: Callable[..., object], *, prepare: Callable[[], Any] | None = None, seconds: float = 1.0
) -> float:
    return medians_ms(work, prepare=prepare, seconds=seconds)[0]


def device_ms(*works: Callable[[], object]) -> list[float]:
    """Return the median GPU time of each. They take turns, so all meet the same clock speed."""

    def sample(work: Callable[[], object], calls: int) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(4_000_000)  # The host gets ahead, so its time is left out.
        start.record()
        for _ in range(calls):
            work()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / calls

    for work in works:
        sample(work, 2)
    counts = [10 if sample(work, 1) < 0.5 else 1 for work in works]
    rounds = [list(map(sample, works, counts)) for _ in range(11)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def call_ms(*works: Callable[[], object], rounds: int = 31, calls: int = 9) -> list[float]:
    """Return the median time of one call on an idle GPU, the host's included. They take turns."""

    def sample(work: Callable[[], object]) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda.synchronize()
        start.record()
        work()
        end.record()
        end.synchronize()
        return start.elapsed_time(end)

    for work in works:
        work()
    turns = [
        [statistics.median(map(sample, [work] * calls)) for work in works] for _ in range(rounds)
    ]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def host_us(*works: Callable[[], object], calls: int = 100) -> list[list[float]]:
    """Return samples of the time that each takes to queue its work. They take turns."""

    def sample(work: Callable[[], object]) -> float:
        cupy.cuda.runtime.deviceSynchronize()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        return 1e6 * (time.perf_counter() - start) / calls

    rounds = [list(map(sample, works)) for _ in range(101)]
    return [list(times) for times in zip(*rounds, strict=True)]


def iteration_ms(fit: Callable[[int], object], few: int = 10, many: int = 60) -> float:
    """Return what each further iteration adds to ``fit(iterations)``, by the wall clock."""
    short, long = medians_ms(partial(fit, few), partial(fit, many), seconds=0.3)
    return (long - short) / (many - few)
