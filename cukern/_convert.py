"""Replaces our estimators by scikit-learn's, wherever they sit in another estimator."""

import copy
import re
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline

from ._estimator import GpuEstimator

#: Our estimators name their outputs "gpukmeans0" where scikit-learn's say "kmeans0".
_OUTPUT_NAME = re.compile(r"gpu(?:consensus)?((?:(?:minibatch)?kmeans|nmf)\d+)")

#: The modules of scikit-learn's objects that hold an estimator without being one.
_HOLDERS = ("sklearn.metrics._scorer", "sklearn.utils._metadata_requests")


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
    return _Converter().convert(estimator, feeds_another=False)


class _Converter:
    """A deep copy that swaps estimators and their output names on the way."""

    def __init__(self) -> None:
        # By id, with the original kept alive. Scorers and metadata requests refer to estimators.
        self._twins: dict[tuple[int, bool], tuple[object, object]] = {}

    def convert(self, value: Any, *, feeds_another: bool) -> Any:
        """Copy `value`. `feeds_another` says whether something uses its `transform`."""

        def inner(item: Any) -> Any:
            return self.convert(item, feeds_another=feeds_another)

        if isinstance(value, GpuEstimator):
            if feeds_another and not value._sklearn_transforms_alike():
                raise ValueError(
                    f"scikit-learn has no equivalent of the transform of {value!r}, so the steps"
                    " after it would get other features."
                )
            return inner(value.as_sklearn())
        if type(value) is str:
            return _OUTPUT_NAME.sub(r"\1", value)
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
            return self._convert_attributes(value, feeds_another=feeds_another)
        return copy.deepcopy(value)

    def _convert_attributes(self, holder: Any, *, feeds_another: bool) -> Any:
        key = id(holder), feeds_another
        if key in self._twins:
            return self._twins[key][1]
        twin = object.__new__(type(holder))
        self._twins[key] = holder, twin
        feeds_another |= isinstance(holder, ColumnTransformer | FeatureUnion)
        for name, value in vars(holder).items():
            if isinstance(holder, Pipeline) and name == "steps":
                vars(twin)[name] = [
                    self.convert(step, feeds_another=feeds_another or index < len(value) - 1)
                    for index, step in enumerate(value)
                ]
            else:
                vars(twin)[name] = self.convert(value, feeds_another=feeds_another)
        return twin
