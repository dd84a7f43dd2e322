import gc
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from cukern._linalg import DenseRows
from cukern._runtime import Array, Kernel, running_on
from cukern._runtime.source import KERNEL_ROOT, inlined, load_program
from cukern.functional._pixels import _SILU
from cukern.sparse._maps.hash_table import _COMPARE

ECHO = Kernel(Path(__file__).with_name("echo.cu"), "echo", ["double"])["double"]


@pytest.fixture
def device():
    with running_on() as current:
        yield current


@pytest.fixture
def arguments(device):
    rows = DenseRows(device.upload(np.arange(6, dtype=np.float32).reshape(2, 3)))
    mixed = SimpleNamespace(flag=True, rows=rows, single=1.5)
    return {"small": -7, "wide": 2, "mixed": mixed, "large": 2**40, "out": device.zeros(6, float)}


def test_scalars_and_structs_arrive_as_the_kernel_declares_them(device, arguments):
    ECHO(1, 1, *arguments.values())
    assert device.download(arguments["out"]).tolist() == [-7, 2, 1, 5, 1.5, 2**40]


def test_packed_arguments_outlive_the_signature_that_packed_them(device, arguments):
    """Threads that reach a new kernel together each parse it, and only one result is kept."""
    program = load_program(ECHO.path, "echo", ("double",))
    table = program.signature.pack(list(arguments.values()), device.name)
    del program
    gc.collect()
    ECHO.compiled_for(device)(1, 1, 0, device.current_stream(), table.address)
    assert device.download(arguments["out"]).tolist() == [-7, 2, 1, 5, 1.5, 2**40]


def test_an_empty_grid_launches_nothing(device, arguments):
    ECHO(0, 1, *arguments.values())
    assert not device.download(arguments["out"]).any()


def altered(array, **changes):
    fields = {name: getattr(array, name) for name in Array.__slots__}
    return Array(**{**fields, **changes})


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("small", lambda _: 1.5, "small must fit int32, got 1.5"),
        ("small", lambda _: 2**31, "small must fit int32"),
        ("wide", lambda _: None, "wide must fit float64"),
        ("out", lambda _: np.zeros(6), "out must be a device array, got ndarray"),
        ("out", lambda out: altered(out, dtype=np.dtype("f4")), "out must be float64, got float32"),
        ("out", lambda out: altered(out, device="cuda:9"), "out must be on .*, got cuda:9"),
        ("out", lambda out: altered(out, writable=False), "out is written to"),
        ("out", lambda out: altered(out, pointer=out.pointer + 4), "out must be aligned to 8"),
    ],
)
def test_a_wrong_argument_is_named(arguments, name, change, message):
    arguments[name] = change(arguments[name])
    with pytest.raises(TypeError, match=f"echo: {message}"):
        ECHO(1, 1, *arguments.values())


def test_a_missing_argument_is_refused(arguments):
    with pytest.raises(TypeError, match="echo takes 5 arguments, got 4"):
        ECHO(1, 1, *list(arguments.values())[:4])


@pytest.mark.parametrize(
    ("blocks", "threads", "shared"), [(2**31, 1, 0), (1, 1025, 0), (1, 1, 2**18)]
)
def test_a_launch_beyond_a_cards_limits_is_refused(arguments, blocks, threads, shared):
    with pytest.raises(ValueError, match="do not fit"):
        ECHO(blocks, threads, *arguments.values(), shared=shared)


def test_the_host_cannot_read_a_device_array(device):
    array = device.zeros(3, float)
    with pytest.raises(TypeError, match="download it first"):
        np.asarray(array)
    with pytest.raises(TypeError, match="contiguous slice"):
        array[::2]


def test_running_out_of_memory_names_the_size_and_is_survived(device):
    with pytest.raises(MemoryError, match="1,125,899,906,842,624 bytes"):
        device.empty(2**50, np.uint8)
    assert device.download(device.zeros(2, float)).tolist() == [0, 0]


def test_large_uploads_convert_strides_dtype_and_byte_order(device, rng):
    values = rng.integers(1000, size=(7, 400_001)).astype(">i2").T[::-1]
    np.testing.assert_array_equal(device.download(device.upload(values, float)), values)


def test_headers_are_pasted_in_once_so_that_caches_see_them():
    source = inlined(KERNEL_ROOT / "kmeans/screen.cu")
    assert '#include "' not in source
    assert source.count("struct GridStride {") == 1


@pytest.fixture
def bound(device):
    """SiLU of three values."""
    return partial(_SILU["double"].bind(device, 1, 32, 3), device.current_stream())


def test_a_bound_launch_takes_new_arrays_each_time(device, bound):
    for value in 50.0, 60.0:
        y = device.empty(3, float)
        bound(device.upload(np.full(3, value)), y)
        assert device.download(y).tolist() == [value] * 3


@pytest.mark.parametrize("count", [-1, 2**31, 1.0, None])
def test_a_bound_launch_checks_the_counts_that_it_was_left(device, count):
    launch, cells = _COMPARE[()].bind(device, 1, 32), device.zeros((1, 4), np.int64)
    with pytest.raises(TypeError, match="count must be a count"):
        launch(device.current_stream(), cells, cells, device.zeros(1, np.int32), count)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y: [np.zeros(3)], "y must be a device array"),
        (lambda y: [altered(y, dtype=np.dtype("f4"))], "y must be float64"),
        (lambda y: [altered(y, device="cuda:9")], "y must be on"),
        (lambda y: [altered(y, writable=False)], "y is written to"),
        (lambda y: [altered(y, pointer=y.pointer + 4)], "y must be aligned"),
        (lambda y: [], "takes 2 arrays, got 1"),
    ],
)
def test_a_bound_launch_still_checks_its_arrays(device, bound, change, message):
    with pytest.raises(TypeError, match=message):
        bound(device.zeros(3, float), *change(device.zeros(3, float)))
