"""Loads scikit-learn's own tests so that they run against our estimators."""

import importlib.util
from unittest import mock


def their_tests(package, file, ours, left_out):
    """Yield each test's name and function, with `ours` in place of the package's own names."""
    spec = importlib.util.find_spec(f"{package.__name__}.tests.{file}")
    module = importlib.util.module_from_spec(spec)
    with mock.patch.dict(vars(package), ours):
        spec.loader.exec_module(module)
    for name, test in vars(module).items():
        if name.startswith("test_") and not name.startswith(left_out):
            yield name, test
