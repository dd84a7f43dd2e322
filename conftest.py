"""Chooses the device for the whole suite, docstring examples included."""

import fcntl
import functools
import gc
import importlib.util
import os
from dataclasses import replace

import numpy as np
import pytest
from cards import CARDS, repeats_on_other_cards

from cukern._runtime import Array, Call
from cukern._runtime.cuda.device import CudaDevice
from cukern._runtime.cuda.setup import cuda_problem
from cukern._runtime.device import Setting
from cukern._runtime.libraries import CupyCall, TorchCall
from cukern._runtime.scope import choice, imitating, running_on, select_device

#: Modules whose examples need a package that may be missing.
NEEDS = {
    "cukern/torch": "torch",
    "cukern/torch/_vae": "diffusers",
    "cukern/vae/_decoder.py": "diffusers",
    "cukern/vae/_encoder.py": "diffusers",
}
collect_ignore = [path for path, name in NEEDS.items() if not importlib.util.find_spec(name)]


def pytest_addoption(parser):
    parser.addoption("--device", choices=("auto", "cuda", "cpu"), help="overrides CUKERN_DEVICE")
    parser.addoption("--sanitizer", choices=("memcheck", "racecheck"), help="the tool running us")
    parser.addoption(
        "--every-card", action="store_true", help="on the cpu device or a sanitizer too"
    )


def pytest_configure(config):
    asked = config.getoption("--device") or os.environ.get("CUKERN_DEVICE") or "auto"
    if asked == "cuda" and cuda_problem():
        raise pytest.UsageError(f"The cuda device is not usable. {cuda_problem()}")
    os.environ["CUKERN_DEVICE"] = asked
    os.environ["CUKERN_DEVICE"] = choice()[0]
    if choice()[0] == "cuda":
        poison_gpu_memory()
        if config.getoption("--sanitizer"):
            import cupy

            cupy.cuda.set_allocator(None)  # A pool would hide an overrun inside its own blocks.


def poison_gpu_memory():
    """Make unwritten memory read as NaN or -1, as it does on the cpu device."""

    def poisoning(empty):
        def poisoned(self, shape, dtype):
            array = empty(self, shape, dtype)
            getattr(self, "device", self).fill_bytes(array, 0xFF, getattr(self, "stream", None))
            return array

        return poisoned

    for allocator in (CudaDevice, CupyCall, TorchCall):
        allocator.empty = poisoning(allocator.empty)

    def poisoning_bytes(allocate):
        def poisoned(self, nbytes):
            pointer, owner = allocate(self, nbytes)
            array = Array(pointer, (nbytes,), np.dtype(np.uint8), self.device.name, owner)
            self.device.fill_bytes(array, 0xFF, self.stream)
            return pointer, owner

        return poisoned

    for call in (Call, CupyCall, TorchCall):
        call._allocate = poisoning_bytes(call._allocate)


def pytest_report_header():
    return f"cukern device: {choice()[0]}"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """The cpu device and the sanitizers are slow, so by default each case takes one card there."""
    is_slow = choice()[0] == "cpu" or config.getoption("--sanitizer")
    if is_slow and not config.getoption("--every-card"):
        repeats = repeats_on_other_cards(items, unusable_cards(config))
        config.hook.pytest_deselected(items=list(repeats))
        items[:] = [item for item in items if item not in repeats]


def unusable_cards(config):
    """Return the cards that cannot be imitated in this run, each with the reason."""
    reasons = {}
    if choice()[0] == "cuda":
        reasons["hopper-reversed"] = "a GPU chooses its own thread order"
    if config.getoption("--sanitizer") == "racecheck":
        reasons["turing"] = "racecheck cannot follow a barrier that is built from atomics"
    return reasons


def pytest_collection_finish():
    gc.freeze()  # Tests of memory collect garbage often, and need not walk all that is imported.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and choice()[0] != "cuda":
        pytest.skip("needs a GPU")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def torch():
    """Return torch, for tests that put its tensors on the GPU."""
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    return torch


@pytest.fixture(params=["cupy", "torch"])
def to_gpu(request):
    library = request.getfixturevalue(request.param)
    return library.asarray if request.param == "cupy" else lambda x: library.tensor(x).cuda()


@pytest.fixture
def room_for_huge(cupy, tmp_path_factory):
    """Let one test process at a time fill much of the GPU's memory."""
    if cupy.cuda.runtime.memGetInfo()[1] < 70 << 30:
        pytest.skip("needs a GPU of 80 GB")
    with open(tmp_path_factory.getbasetemp().parent / "huge.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        cupy.get_default_memory_pool().free_all_blocks()


@pytest.fixture(params=CARDS)
def card(request):
    """Run a test with each kind of card's tiles and instructions, and in both thread orders."""
    if reason := unusable_cards(request.config).get(request.param):
        pytest.skip(reason)
    # On few multiprocessors, even small input takes each block several times around its pipelines.
    multiprocessors = None if request.node.get_closest_marker("gpu") else 2
    with imitating(replace(CARDS[request.param], multiprocessors=multiprocessors)):
        yield CARDS[request.param]


@pytest.fixture
def device(card):
    with running_on() as current:
        yield current


@pytest.fixture
def launches():
    """Run on a device of its own, and return the names of the kernels that it launches."""
    with imitating(Setting(multiprocessors=3)):
        names = _watched(select_device())
        names.clear()
        yield names


@functools.cache
def _watched(device):
    names, unwatched = [], device.compile

    def compile_watched(program):
        launch = unwatched(program)
        return lambda *arguments: (names.append(program.expression), launch(*arguments))

    device.compile = compile_watched
    return names
