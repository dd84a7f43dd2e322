"""Decides where one call runs, and says so."""

import copy
import inspect
import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from sklearn import get_config
from sklearn.utils import check_array, check_random_state

from .._runtime import origin_of
from .._runtime.interop import is_dask
from .._runtime.scope import choice
from .patching import Function

#: Whether a call that has been decided is running. What it calls in turn is not reported.
_is_inside = ContextVar("is_inside", default=False)


class DeclinedError(Exception):
    """Says why a call is left to scikit-learn."""


@dataclass(frozen=True)
class StandIn:
    """What replaces one of scikit-learn's functions or methods."""

    owner: Any
    name: str
    #: Takes the call's arguments by name, with X as an array. It may raise DeclinedError.
    run: Callable[..., Any]

    def around(self, original: Function, is_verbose: Callable[[], bool]) -> Function:
        signature = inspect.signature(original)

        def dispatch(*arguments: Any, **options: Any) -> Any:
            if _is_inside.get():
                return original(*arguments, **options)
            token = _is_inside.set(True)
            try:
                given = signature.bind(*arguments, **options).arguments
                label = f"{type(given['self']).__name__}." if "self" in given else ""
                result, reason = self._attempt(given)
                if is_verbose():
                    place = f"scikit-learn, because {reason}" if reason else "cukern"
                    print(f"cukern: {label}{self.name.lstrip('_')} ran on {place}", file=sys.stderr)
                return original(*arguments, **options) if reason else result
            finally:
                _is_inside.reset(token)

        return dispatch

    def _attempt(self, given: dict[str, Any]) -> tuple[Any, str | None]:
        """Return the result, or why there is none. Then nothing has changed, no generator either.

        Bad input also goes to scikit-learn, so that programs meet the errors that they expect.
        """
        seed = getattr(given.get("self"), "random_state", given.get("random_state"))
        is_shared = seed is None or isinstance(seed, np.random.RandomState)
        state = (
            copy.deepcopy(check_random_state(seed).get_state(legacy=False)) if is_shared else None
        )
        try:
            return self.run(**given), None
        except (
            DeclinedError,
            MemoryError,
            RuntimeError,
            TypeError,
            ValueError,
            AttributeError,
        ) as error:
            if state is not None:
                check_random_state(seed).set_state(state)
            is_ours = isinstance(error, DeclinedError)
            return None, str(error) if is_ours else f"of a {type(error).__name__}: {error}"


def as_array(X: Any, least_work: float, work_per_value: Callable[[Any], float]) -> Any:
    """Return X as scikit-learn reads it, unless the call would be too short to gain from a GPU."""
    if origin_of(X).library != "numpy" or is_dask(X) or get_config()["array_api_dispatch"]:
        raise DeclinedError("only NumPy, pandas and SciPy input is accelerated")
    options = {"dtype": [np.float64, np.float32], "accept_sparse": True, "ensure_all_finite": False}
    values = check_array(X, **options)
    stored = values.nnz if scipy.sparse.issparse(values) else values.size
    if stored * work_per_value(values) < least_work:
        raise DeclinedError("the problem is too small to gain from a GPU")
    _require_device()  # Last, so that a program of small calls never starts CUDA.
    return values


def _require_device() -> None:
    """The cpu device is slower than scikit-learn, so it serves only where it is asked for."""
    kind, reason = choice()
    if kind == "cpu" and os.environ.get("CUKERN_DEVICE") != "cpu":
        raise DeclinedError(f"no GPU is usable. {reason}")
