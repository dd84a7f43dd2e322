"""Replaces our estimators by scikit-learn's, wherever they sit in another estimator."""

import copy
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline

from ._estimator import GpuEstimator

#: Our estimators name their outputs "gpukmeans0" where scikit-learn's say "kmeans0".
_OUTPUT_NAME = re.compile(r"gpu(?:consensus)?((?:minibatch)?(?:kmeans|nmf)\d+)")

#: The modules of scikit-learn's objects that hold an estimator without being one.
_HOLDERS = ("sklearn.metrics._scorer", "sklearn.utils._metadata_requests")
#: Attributes whose strings are values in the data, and never the names of columns.
_DATA = ("categories", "categories_", "classes_")


def as_sklearn(estimator: Any) -> Any:
    """Return a copy of an estimator that needs neither cukern nor a GPU.

    Ours are converted wherever they are: alone, or inside pipelines, column transformers and fitted
    searches. The original is left as it is.

    Parameters
    ----------
    estimator : estimator
        Fitted or not.

    Raises
    ------
    ValueError
        If the copy would predict something else.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from cukern import GpuKMeans, as_sklearn
    >>> as_sklearn(make_pipeline(StandardScaler(), GpuKMeans(3)))[-1]
    KMeans(n_clusters=3)
    """
    if not isinstance(estimator, BaseEstimator):
        raise TypeError(f"estimator must be an estimator, got {type(estimator).__name__}.")
    return _Converter().convert(estimator, _Place())


class _Place(NamedTuple):
    """Where a value sits among the steps of pipelines."""

    #: Whether a later step uses what an estimator here transforms.
    feeds_another: bool = False
    #: Gives the name that a column which arrives here has once the earlier steps are converted.
    rename: Callable[[str], str] = str


class _Converter:
    """A deep copy that swaps estimators, and the names of their outputs in the steps after them."""

    def __init__(self) -> None:
        # By id, with the original kept alive. Scorers and metadata requests refer to estimators.
        self._twins: dict[tuple[int, _Place], tuple[object, object]] = {}
        #: How many of our estimators have been met.
        self._swaps = 0

    def convert(self, value: Any, place: _Place) -> Any:
        def inner(item: Any) -> Any:
            return self.convert(item, place)

        if isinstance(value, GpuEstimator):
            if place.feeds_another and not value._sklearn_transforms_alike():
                raise ValueError(
                    f"scikit-learn has no equivalent of the transform of {value!r}, so the steps"
                    " after it would get other features."
                )
            self._swaps += 1
            return inner(value.as_sklearn())
        if type(value) is str:
            return place.rename(value)
        if type(value) in (list, tuple):
            return type(value)(map(inner, value))
        if isinstance(value, dict):
            mapping = copy.copy(value)
            mapping.clear()
            mapping.update({inner(key): inner(item) for key, item in value.items()})
            return mapping
        if isinstance(value, np.ndarray) and value.dtype == object:
            array = value.copy()
            items = np.asarray(array)  # A view, which leaves any mask as it is.
            for index in np.ndindex(items.shape):
                items[index] = inner(items[index])
            return array
        if isinstance(value, BaseEstimator) or type(value).__module__ in _HOLDERS:
            return self._convert_attributes(value, place)
        return copy.deepcopy(value)

    def _convert_attributes(self, holder: Any, place: _Place) -> Any:
        if (key := (id(holder), place)) in self._twins:
            return self._twins[key][1]
        twin = object.__new__(type(holder))
        self._twins[key] = holder, twin
        if isinstance(holder, ColumnTransformer | FeatureUnion):
            place = place._replace(feeds_another=True)
        for name, value in vars(holder).items():
            if isinstance(holder, Pipeline) and name == "steps":
                vars(twin)[name] = list(self._convert_steps(value, place))
            else:
                own = place._replace(rename=str) if name in _DATA else place
                vars(twin)[name] = self.convert(value, own)
        return twin

    def _convert_steps(self, steps: list[Any], place: _Place) -> Iterator[tuple[str, Any]]:
        rename = place.rename
        for index, (name, step) in enumerate(steps, start=1):
            swaps, is_last = self._swaps, index == len(steps)
            twin = self.convert(step, _Place(place.feeds_another or not is_last, rename))
            yield name, twin
            if not is_last and (self._swaps > swaps or rename is not str):
                rename = _renaming(step, twin) or _without_prefix


def _renaming(step: Any, twin: Any) -> Callable[[str], str] | None:
    """Map the names of a fitted step's outputs to those of its twin's."""
    try:
        old = step.get_feature_names_out()
    except (AttributeError, ValueError):
        return None
    # A ColumnTransformer refuses names that repeat, and other steps pass them on.
    try:
        is_distinct = len(set(new := twin.get_feature_names_out())) == len(set(old))
    except ValueError:
        is_distinct = False
    if not is_distinct:
        raise ValueError(
            f"Converting {type(step).__name__} would give two columns the same name. Rename the"
            " input column that is called like one of scikit-learn's outputs, such as 'kmeans0'."
        )
    names = dict(zip(old, new, strict=True))
    return lambda name: names.get(name, name)


def _without_prefix(name: str) -> str:
    """Rename what looks like one of our outputs, after a step that cannot list its own."""
    return _OUTPUT_NAME.sub(r"\1", name)
