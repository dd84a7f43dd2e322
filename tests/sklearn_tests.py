"""Loads scikit-learn's own tests so that they run against our estimators."""

import importlib.util
from unittest import mock

import pytest


def their_tests(package, file, ours, left_out):
    """Yield each test's name and function, with `ours` in place of the package's own names."""
    spec = importlib.util.find_spec(f"{package.__name__}.tests.{file}")
    module = importlib.util.module_from_spec(spec)
    with mock.patch.multiple(package, **ours):
        spec.loader.exec_module(module)
    for name, test in vars(module).items():
        if name.startswith("test_") and not name.startswith(left_out):
            test.pytestmark = [_without_minibatch(mark) for mark in getattr(test, "pytestmark", [])]
            yield name, test


def _without_minibatch(mark):
    def is_minibatch(case):
        first = case[0] if isinstance(case, tuple | list) and case else case
        return getattr(first, "__name__", "").startswith("MiniBatch")

    if mark.name != "parametrize":
        return mark
    names, cases = mark.args
    kept = [case for case in cases if not is_minibatch(case)]
    return pytest.mark.parametrize(names, kept, **mark.kwargs).mark
