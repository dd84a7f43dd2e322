"""Work runs on the caller's stream, layers never wait for it, and threads may share an op."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from contract.op import assert_same_results, on_host
from contract.ops import every_op

from cukern._runtime.scope import select_device

THREADS = 8


@every_op(lambda kind: kind.arrays)
def test_work_waits_for_a_slow_producer_on_the_callers_stream(kind, gpu_library):
    op, place = kind(), gpu_library.array
    sources, late = op.placed(place), op.placed(lambda values: place(np.zeros_like(values)))
    expected = on_host(op.results(**sources))  # Compiling would hide a race.
    with gpu_library.own_stream():
        gpu_library.delay()
        for name, array in late.items():
            array[...] = sources[name]
        result = op.call(**late)
        if op.on_host:  # They may be read through CuPy's stream.
            on_host(late)
        assert_same_results(op.read(result), expected)


@every_op(lambda kind: kind.capturable)
def test_a_captured_graph_replays_on_new_input(kind, gpu_library):
    op = kind()
    placed, ((first, flipped),) = op.placed(gpu_library.array), op.flipped().items()
    flipped = gpu_library.array(flipped)
    expected = on_host(op.results(**placed | {first: flipped}))
    with gpu_library.own_stream():
        result, replay = gpu_library.capture(lambda: op.call(**placed))
        placed[first][...] = flipped
        replay()
        replay()
    assert_same_results(op.read(result), expected)


@every_op(lambda kind: kind.arrays and not kind.capturable)
def test_an_op_that_must_wait_is_refused_in_a_capture(kind, monkeypatch):
    op = kind()
    monkeypatch.setattr(type(select_device()), "capturing", lambda *arguments: True)
    with pytest.raises(ValueError, match="captured"):
        op.call()


@pytest.fixture
def _eager_switching():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


@every_op()
@pytest.mark.usefixtures("_eager_switching")
def test_eight_threads_get_what_each_would_alone(kind, library):
    if not kind.arrays and library.is_torch != kind.needs_torch:
        pytest.skip("takes no array of the library's")
    op, together = kind(), threading.Barrier(THREADS, timeout=60)

    def work(thread, wait=together.wait):
        given = op.placed(np.asarray) | (op.flipped() if thread % 2 else {})
        with library.own_stream():
            placed = {name: library.array(values) for name, values in given.items()}
            wait()
            result = op.call(**placed)
        return on_host(op.read(result))

    with ThreadPoolExecutor(THREADS) as pool:
        found = list(pool.map(work, range(THREADS)))
    alone = [work(thread, wait=int) for thread in range(2)]
    for thread, results in enumerate(found):
        assert_same_results(results, alone[thread % 2])
