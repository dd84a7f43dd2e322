"""Work runs on the caller's stream, layers never wait for it, and threads may share an op."""

import gc
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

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


@every_op(lambda kind: not kind.needs_torch)
def test_a_library_that_another_thread_is_importing_is_left_alone(kind, monkeypatch):
    op = kind()
    expected = op.results()
    for name in "torch", "dask.array", "cupyx.scipy.sparse":
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    assert_same_results(op.results(), expected)


@pytest.mark.gpu
def test_a_wait_for_the_device_does_not_spoil_another_threads_recording(device):
    array, started = device.zeros(4, np.uint8), threading.Event()

    def work():
        started.set()
        time.sleep(0.2)
        device.fill_bytes(array, 7)

    with ThreadPoolExecutor(1) as pool:
        waited = pool.submit(lambda: started.wait() and device.synchronize())
        _, replay = device.record(work)
    waited.result()
    replay()
    assert device.download(array).tolist() == [7] * 4


@pytest.mark.gpu
def test_a_mailbox_in_a_cycle_waits_for_its_event_before_that_is_destroyed(cupy, monkeypatch):
    calls = []

    class Event(cupy.cuda.Event):
        def synchronize(self):
            calls.append("waited")
            super().synchronize()

        def __del__(self):
            calls.append("destroyed")
            super().__del__()

    monkeypatch.setattr(cupy.cuda, "Event", Event)
    mailbox = select_device().mailbox((1,), np.uint8)
    mailbox.post()
    mailbox.cycle = mailbox
    del mailbox
    gc.collect()
    assert calls == ["waited", "destroyed"]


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
