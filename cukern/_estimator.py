"""What our estimators share: fits that fail cleanly, callbacks, pickling, conversion, warnings."""

import copy
import inspect
import itertools
import math
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any, ClassVar, TypeVar

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin
from sklearn.utils import check_scalar
from sklearn.utils._param_validation import Interval
from sklearn.utils.metadata_routing import MetadataRouter, process_routing
from sklearn.utils.validation import validate_data

from ._runtime import Origin, origin_of
from ._runtime.interop import to_host, unmasked
from ._shards import Matrix, check_matrix, holding

Attributes = Callable[[], dict[str, Any]]
Ours = TypeVar("Ours", bound="GpuEstimator")

#: What every estimator keeps of its input, and of scikit-learn's settings.
INPUT_ATTRIBUTES = ("n_features_in_", "feature_names_in_")
SETTINGS = ("_sklearn_output_config", "_metadata_request")

#: The constraint on `max_memory`, which may be written as 4e9.
MAX_MEMORY = [Interval(Real, 0, math.inf, closed="right"), None]

#: The most runs, restarts or seeds that one call may ask for.
MAX_RUNS = 100_000
#: No fit gets this far, so a greater `max_iter` is taken as this, which fits a C integer.
MAX_COUNT = 2**62

_FORMAT_KEY = "_cukern_format"


class Task:
    """A fit, or a part of one, as scikit-learn's callbacks see it. Free when there are none."""

    def __init__(self, context: Any = None, metadata: Any = None, **arguments: Any) -> None:
        """`metadata` has that of each hook, by the hook's name."""
        self._context, self._metadata, self._arguments = context, metadata, arguments
        if context is not None:
            context.call_on_fit_task_begin(**arguments, metadata=metadata["on_fit_task_begin"])

    @property
    def is_watched(self) -> bool:
        return self._context is not None

    def begin(self, name: str, max_subtasks: int = 0) -> "Task":
        if self._context is None:
            return self
        context = self._context.subcontext(
            task_name=name, max_subtasks=min(max_subtasks, MAX_COUNT)
        )
        return Task(context, self._metadata, **self._arguments)

    def end(self, attributes: Attributes) -> bool:
        """Return whether a callback asks to stop. `attributes` is called only if one needs them."""
        return self._context is not None and bool(
            self._context.call_on_fit_task_end(
                **self._arguments,
                metadata=self._metadata["on_fit_task_end"],
                reconstruction_attributes=attributes,
            )
        )


class GpuEstimator(CallbackSupportMixin, BaseEstimator):
    #: Raise this, and migrate by `_gained` or in `__setstate__`, whenever a pickle changes.
    _format: ClassVar[int] = 4
    #: What earlier formats may lack, each with the value that keeps their behavior.
    _gained: ClassVar[dict[str, Any]] = {"max_memory": None}

    def as_sklearn(self) -> Any:
        """Return scikit-learn's equivalent of this estimator."""
        raise NotImplementedError

    def _sklearn_transforms_alike(self) -> bool:
        """Whether the result of `as_sklearn` has the same `transform`, as well as `predict`."""
        return True

    def __getstate__(self) -> dict[str, Any]:
        state = {name: to_host(value) for name, value in super().__getstate__().items()}
        return {**state, _FORMAT_KEY: self._format}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (found := state.pop(_FORMAT_KEY)) > self._format:
            raise ValueError(
                f"This {type(self).__name__} was pickled in format {found}, but this cukern reads"
                f" formats up to {self._format}. Upgrade cukern."
            )
        super().__setstate__(self._gained | state)

    def __copy__(self) -> "GpuEstimator":
        """Share the attributes where they are. The default would bring them to the host."""
        twin = type(self).__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    @contextmanager
    def _attempting_fit(self, X: Any) -> Iterator[Origin]:
        """Run where X is, and put the attributes back as they were if the block fails."""
        self._validate_params()
        before, random = copy.copy(self.__dict__), getattr(self, "_random_state", None)
        draws = random and random.get_state()
        try:
            with (origin := origin_of(X)).running():
                yield origin
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            if random:
                random.set_state(draws)
            raise

    def _begin_fit(self, max_subtasks: int, X: Any, y: object, sample_weight: Any = None) -> Task:
        context = self._init_callback_context(max_subtasks=min(max_subtasks, MAX_COUNT))
        if not getattr(self, "_skl_callbacks", None):
            return Task()
        return Task(context, self._callback_metadata(sample_weight), estimator=self, X=X, y=y)

    def _callback_metadata(self, sample_weight: Any) -> Any:
        """From scikit-learn 1.10 on, metadata routing also decides what each hook is given."""
        given = None if sample_weight is None else {"sample_weight": sample_weight}
        is_routed = get_config()["enable_metadata_routing"]
        if given and is_routed and isinstance(self.get_metadata_routing(), MetadataRouter):
            return process_routing(self, "fit", **given).callback
        return {"on_fit_task_begin": given, "on_fit_task_end": given}

    def _check_input(self, X: Any, *, reset: bool) -> Matrix:
        """Check X, and record or compare its number and names of features. Compute a Dask array."""
        return self._check_features(X, check_matrix(X, "X"), reset=reset)

    @contextmanager
    def _holding(self, X: Any, *, reset: bool) -> Iterator[Matrix]:
        """Do as `_check_input` does, but leave a Dask array with its workers."""
        with holding(X, "X") as matrix:
            yield self._check_features(X, matrix, reset=reset)

    def _check_features(self, X: Any, matrix: Matrix, *, reset: bool) -> Matrix:
        described = X if origin_of(X).library == "numpy" else matrix.values
        validate_data(self, described, reset=reset, skip_check_array=True)
        return matrix


def check_max_memory(max_memory: float | None) -> None:
    if max_memory is not None and not check_scalar(max_memory, "max_memory", Real) > 0:
        raise ValueError(f"max_memory must be a positive number of bytes, got {max_memory}.")


def check_integers(values: Any, name: str, *, least: int, most: int) -> list[int]:
    if not np.iterable(values):
        raise TypeError(f"{name} must be integers, such as a list or a range, got {values!r}.")
    listed = list(itertools.islice(to_host(unmasked(values, name)), MAX_RUNS + 1))
    if len(listed) > MAX_RUNS:
        raise ValueError(f"{name} may have at most {MAX_RUNS:,} integers, but has more.")
    if not listed:
        raise ValueError(f"{name} is empty, but needs at least one integer.")
    for index, value in enumerate(listed):
        check_scalar(value, f"{name}[{index}]", Integral, min_val=least, max_val=most)
    return [int(value) for value in listed]


def copy_attributes(source: object, target: object, names: tuple[str, ...]) -> None:
    for name in names:
        if hasattr(source, name):
            value = to_host(getattr(source, name))
            # The memo makes a metadata request that names its owner name the new one.
            setattr(target, name, copy.deepcopy(value, {id(source): target}))


def adopt(kind: type[Ours], theirs: Any, their_kind: type, fitted: tuple[str, ...]) -> Ours:
    """Return ours with the parameters, settings and `fitted` attributes of scikit-learn's."""
    if type(theirs) is not their_kind:
        raise TypeError(
            f"estimator must be scikit-learn's {their_kind.__name__}, got {type(theirs).__name__}."
        )
    ours = kind(**copy.deepcopy(BaseEstimator.get_params(theirs)))
    copy_attributes(theirs, ours, INPUT_ATTRIBUTES + fitted + SETTINGS)
    return ours


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line of the user's code that called us."""
    inside = (
        frame.f_globals.get("__name__", "").partition(".")[0] in ("cukern", "sklearn")
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    warnings.warn(message, category, stacklevel=sum(itertools.takewhile(bool, inside)) + 1)
