"""The cpu device exposes the faults that a GPU would show only now and then."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cukern._runtime import Kernel, running_on
from cukern._runtime.device import Setting
from cukern._runtime.scope import imitating


def faulty(name):
    return Kernel(Path(__file__).parent / "sources/faulty.cu", name)


@pytest.fixture
def cpu(monkeypatch):
    monkeypatch.setenv("CUKERN_DEVICE", "cpu")
    with running_on() as device:
        yield device


@pytest.mark.parametrize("reverse", [False, True])
def test_a_missing_barrier_shows_in_one_of_the_thread_orders(cpu, reverse):
    with imitating(Setting(reverse=reverse)), running_on() as device:
        out = device.zeros(64, np.float32)
        faulty("missing_barrier")(1, 64, out)
        assert np.isnan(device.download(out)).any() == reverse


def test_each_block_starts_with_poisoned_shared_memory(cpu):
    out = cpu.zeros(2, np.float32)
    faulty("stale_shared_memory")(2, 1, out, shared=16)
    assert np.isnan(cpu.download(out)).all()


def test_a_divergent_shuffle_is_reported_and_later_launches_work(cpu):
    out = cpu.zeros(1, np.float32)
    with pytest.raises(RuntimeError, match="divergent_shuffle deadlocked"):
        faulty("divergent_shuffle")(1, 32, out)
    faulty("underflow")(1, 1, 3.0, out)
    assert cpu.download(out) == 9


def test_an_asynchronous_copy_lands_only_at_its_wait(cpu):
    out = cpu.zeros(2, np.float32)
    faulty("early_read")(1, 1, cpu.upload(np.ones(4, np.float32)), out, True, True, shared=16)
    np.testing.assert_array_equal(cpu.download(out), [np.nan, 1])


@pytest.mark.parametrize(("wait", "message"), [(True, "deadlocked"), (False, "copy in flight")])
def test_an_unfinished_copy_is_reported(cpu, wait, message):
    with pytest.raises(RuntimeError, match=message):
        faulty("early_read")(1, 1, *[cpu.zeros(4, np.float32)] * 2, False, wait, shared=16)


def test_subnormals_flush_inside_a_kernel_but_not_after_it(cpu):
    out = cpu.empty(1, np.float32)
    faulty("underflow")(1, 1, 1e-20, out)
    assert cpu.download(out).view(np.int32) == 0
    assert np.float32(1e-20) * np.float32(1e-20) > 0


def test_float16_conversions_are_numpys(cpu, rng):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    floats = np.float32(rng.integers(-4096, 4096, 2**16) * 2.0 ** rng.integers(-38, 6, 2**16))
    widened, rounded = cpu.upload(floats), cpu.empty(2**16, np.float16)
    faulty("convert_halves")(1, 32, cpu.upload(halves), widened, rounded, 2**16)
    with np.errstate(over="ignore", invalid="ignore"):
        np.testing.assert_array_equal(cpu.download(widened), halves.astype(np.float32))
        np.testing.assert_array_equal(cpu.download(rounded), floats.astype(np.float16))


@pytest.mark.skipif("LD_PRELOAD" in os.environ, reason="ASan does not fully support ucontext")
def test_the_portable_fallbacks_pass_these_tests_too():
    environment = {**os.environ, "CUKERN_CXXFLAGS": "-DCUKERN_UCONTEXT -U__FLT16_MAX__"}
    command = [sys.executable, "-m", "pytest", __file__, "--device=cpu", "-k", "not portable"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
