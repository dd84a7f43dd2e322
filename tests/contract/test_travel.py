"""Models travel: by pickle and to and from scikit-learn, with no device."""

import io
import pickle

import numpy as np
import pytest
from contract.op import assert_same_results
from contract.ops import every_op
from dense_reference import assert_close

from cukern._runtime import scope


def is_fit(kind):
    return kind.name.endswith((".fit", ".partial_fit"))


fits = every_op(is_fit)


class PlainUnpickler(pickle.Unpickler):
    """Opens only what NumPy and our public packages define."""

    def find_class(self, module, name):
        is_ours = module.startswith("cukern") and "._" not in module
        assert is_ours or module.partition(".")[0] == "numpy", f"{module}.{name}"
        return super().find_class(module, name)


def lose_the_device(patch):
    def choice():
        raise AssertionError("This needs no device.")

    patch.setattr(scope, "choice", choice)


@fits
def test_a_pickle_holds_only_numpy_and_loads_with_no_device(kind, library):
    op = kind()
    model = op.call(**op.placed(library.array))
    stored = pickle.dumps(model)
    with pytest.MonkeyPatch.context() as patch:
        lose_the_device(patch)
        loaded = PlainUnpickler(io.BytesIO(stored)).load()
    assert vars(loaded).keys() == vars(model).keys()
    assert_same_results(op.read(loaded), op.read(model))
    X = op.arguments.get("X", op.arguments.get("counts"))
    np.testing.assert_array_equal(loaded.transform(X), model.transform(X), strict=True)


@fits
def test_a_pickle_of_a_later_format_is_refused(kind):
    model = kind().call()
    state = model.__getstate__()
    state["_cukern_format"] += 1
    with pytest.raises(ValueError, match="Upgrade cukern"):
        type(model)().__setstate__(state)


@every_op(lambda kind: is_fit(kind) and not kind.keeps_names)
def test_a_conversion_needs_no_device_and_changes_no_prediction(kind):
    op = kind("float64")
    model, X = op.call(), 1.5 * op.arguments["X"]
    expected = model.transform(X)
    with pytest.MonkeyPatch.context() as patch:
        lose_the_device(patch)
        theirs = model.as_sklearn()
        back = type(model).from_sklearn(theirs) if hasattr(model, "from_sklearn") else model
        assert b"cukern" not in pickle.dumps(theirs)
    for converted in theirs, back:
        assert_close(converted.transform(X), expected, "float64")


@every_op(lambda kind: not kind.needs_torch)
def test_any_other_result_pickles_or_says_what_to_store_instead(kind):
    op = kind()
    result = op.call()
    if hasattr(result, "_remedy"):
        with pytest.raises(TypeError, match=r"cannot be pickled\. Store the"):
            pickle.dumps(result)
    else:
        loaded = PlainUnpickler(io.BytesIO(pickle.dumps(result))).load()
        assert_same_results(op.read(loaded), op.read(result))
