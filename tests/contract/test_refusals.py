"""Bad input is refused by name, running out of memory is survived, and no fit stays half done."""

import copy
import inspect
import itertools
import pickle

import numpy as np
import pytest
from contract.op import assert_same_results
from contract.ops import every_op
from memory import watching_memory
from sklearn.base import BaseEstimator, clone

from cukern._runtime.scope import select_device

#: Each turns a good array into one that no op takes.
SPOILERS = {
    "five more axes": lambda values: values.reshape(*values.shape, 1, 1, 1, 1, 1),
    "complex": lambda values: values.astype(np.complex64),
    "text": lambda values: np.full(values.shape, "text"),
    "ragged": lambda values: [values.tolist(), [1]],
    "no array": lambda values: object(),
}
#: What an op accepts whatever it is.
UNCHECKED = ("self", "y")


def refused(name):
    return pytest.raises((TypeError, ValueError), match=rf"\b{name}\b")


@every_op(lambda kind: kind.arrays)
@pytest.mark.parametrize("fault", SPOILERS)
def test_a_wrong_shape_or_dtype_is_refused_by_name_before_any_launch(kind, fault, launches):
    op = kind()
    launches.clear()
    for name in op.arrays:
        spoiled = SPOILERS[fault](op.arguments[name])
        if fault == "five more axes" and name in op.any_shape:
            continue
        with refused(name):
            op.call(**{name: spoiled.tolist() if fault == "text" and op.needs_torch else spoiled})
        assert not launches, name


@every_op(lambda kind: kind.finite)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_is_refused_by_name(kind, value):
    op = kind()
    for name in op.finite:
        spoiled = op.arguments[name].copy()
        spoiled.flat[-1] = value
        with refused(name):
            op.call(**{name: spoiled})


@every_op(lambda kind: not kind.needs_torch)
def test_a_senseless_option_is_refused_by_name_before_any_launch(kind, launches):
    op = kind()
    launches.clear()
    for name, parameter in inspect.signature(op.function()).parameters.items():
        is_open = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if not (is_open or name in UNCHECKED or isinstance(parameter.default, bool)):
            with refused(name):
                op.call(**{name: object()})
            assert not launches, name


@every_op(lambda kind: kind.name.endswith((".fit", ".fit_transform", ".fit_predict", "_fit")))
def test_a_senseless_parameter_is_refused_by_name_when_fitting(kind):
    op = kind()
    for name in op.arguments["self"].get_params():
        with refused(name):
            op.call(self=clone(op.arguments["self"]).set_params(**{name: object()}))


def run_out(patch, allocations):
    """Let so many more allocations succeed. Return what counts those that are tried."""
    device_type, tried = type(select_device()), itertools.count()

    def allocate(device, nbytes, real=device_type.allocate):
        if next(tried) >= allocations:
            raise MemoryError(f"Out of memory allocating {nbytes:,} bytes.")
        return real(device, nbytes)

    patch.setattr(device_type, "allocate", allocate)
    return tried


@every_op(lambda kind: kind.name != "torch.accelerate_vae" or select_device().name == "cpu")
def test_running_out_of_memory_at_any_point_loses_nothing(kind):
    op = kind()
    expected, model = op.results(), op.arguments.get("self")
    given = {"self": copy.deepcopy(model)} if isinstance(model, BaseEstimator) else {}
    before = pickle.dumps(given)
    with pytest.MonkeyPatch.context() as patch:
        tried = run_out(patch, np.inf)
        op.results()
    with watching_memory() as memory:
        for allocations in np.unique(np.linspace(0, next(tried) - 1, 8, dtype=int)):
            with pytest.MonkeyPatch.context() as patch:
                run_out(patch, allocations)
                with pytest.raises(MemoryError, match=r"\d bytes"):
                    op.results(**given)
            assert pickle.dumps(given) == before
        assert memory.held() == 0
    assert_same_results(op.results(**given), expected)


@every_op(lambda kind: kind.arrays)
def test_a_full_gpu_gives_a_memory_error_with_the_size(kind, gpu_library):
    op = kind()
    placed, expected = op.placed(gpu_library.array), op.results()
    errors = (MemoryError, gpu_library.torch.OutOfMemoryError) if op.needs_torch else MemoryError
    with pytest.raises(errors, match=r"\d (bytes|[KMG]iB)"), gpu_library.out_of_memory():
        op.call(**placed)
    assert_same_results(op.results(**placed), expected)
