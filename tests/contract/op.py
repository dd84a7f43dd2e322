"""What the contract's tests need to know of a public op."""

import copy
import pkgutil

import numpy as np
import scipy.sparse
from dense_reference import DTYPES, TOLERANCES, assert_close, assert_same_bits, normal
from sklearn.base import BaseEstimator

from cukern._runtime.interop import to_host


class Op:
    """A subclass is a way to call a public function or method. An instance has its arguments."""

    #: The function's dotted name under `cukern`.
    name = None
    #: The arguments that take any kind of array. The first sets the kind of the results.
    arrays = ()
    #: The names of its results: a tuple's items, or an object's attributes.
    returns = ("result",)
    #: Those that are NumPy arrays or plain numbers, whatever the input.
    on_host = ()
    dtypes, tolerances = DTYPES, TOLERANCES
    #: The arrays that may have any number of axes.
    any_shape = ()
    #: The arrays in which NaN and infinity are refused.
    finite = ()
    #: The arrays that may be multiplied together by 1e-30 or 1e30.
    scalable = ()
    #: The arrays that can be repeated along their first axis, to repeat the results.
    repeatable = ()
    #: Whether it must work in a CUDA graph.
    capturable = False
    #: Whether it works on no rows. A fit refuses them.
    takes_empty = True
    #: The arrays whose masked entries count as missing.
    maskable = ()
    #: Whether a DataFrame's names go through to the results.
    keeps_names = False
    #: Whether it takes nothing but torch's tensors.
    needs_torch = False
    #: A size that takes many blocks, and reaches the kernels for large input.
    large = 64

    def __init__(self, dtype="float32", size=1):
        self.rng, self.dtype = np.random.default_rng(0), dtype
        self.arguments = self.make(size)

    def make(self, size):
        """Return the arguments by name, with `size` times the usual number of rows."""
        raise NotImplementedError

    def reference(self, /, **arguments):
        """Return the result for float64 arguments, by code that is not the product's."""
        raise NotImplementedError

    @classmethod
    def function(cls):
        return pkgutil.resolve_name(f"cukern.{cls.name}")

    def run(self, /, **arguments):
        return self.function()(**arguments)

    def call(self, /, **changes):
        """Return what the op does. A method gets a copy of its estimator, unless given one."""
        arguments = dict(self.arguments)
        if isinstance(arguments.get("self"), BaseEstimator):
            arguments["self"] = copy.deepcopy(arguments["self"])
        return self.run(**arguments | changes)

    def read(self, result):
        """Return a result's parts by name."""
        if isinstance(result, tuple):
            return dict(zip(self.returns, result, strict=True))
        if self.returns == Op.returns:
            return {"result": result}
        return {name: getattr(result, name) for name in self.returns}

    def results(self, /, **changes):
        return self.read(self.call(**changes))

    def placed(self, place):
        """Return the arrays, each as ``place(array)``."""
        return {name: place(self.arguments[name]) for name in self.arrays}

    def flipped(self):
        """Return other input for the first array. Coordinates keep their columns."""
        first = {name: self.arguments[name] for name in self.arrays[:1]}
        return {name: np.flip(x, None if is_float(x) else 0).copy() for name, x in first.items()}

    def check(self, results, /, **changes):
        """Hold results to the reference: integers exactly, and floats as their dtype demands."""
        wide = {name: _widened(value) for name, value in (self.arguments | changes).items()}
        expected = on_host(Op.read(self, self.reference(**wide)))
        for name, result in on_host(results).items():
            if result.dtype.kind in "iu":
                np.testing.assert_array_equal(result, expected[name], name)
            else:
                assert_close(result, expected[name], result.dtype, self.tolerances[self.dtype])

    def normal(self, *shape, scale=1.0):
        return normal(self.rng, shape, self.dtype, scale)

    def uniform(self, *shape):
        return self.rng.uniform(0.1, 1, shape).astype(self.dtype)


def on_host(results):
    return {name: np.asarray(to_host(result)) for name, result in results.items()}


def assert_same_results(results, expected):
    assert results.keys() == expected.keys()
    for result, wanted in zip(on_host(results).values(), on_host(expected).values(), strict=True):
        assert_same_bits(result, wanted)


def is_float(values):
    return values.dtype.name in DTYPES


def _widened(value):
    is_array = isinstance(value, np.ndarray) or scipy.sparse.issparse(value)
    return value.astype(np.float64) if is_array and is_float(value) else value
