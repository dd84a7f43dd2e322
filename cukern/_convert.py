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
_OUTPUT_NAME = re.compile(r"gpu(kmeans\d+)")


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
    return _convert(estimator, feeds_another=False)


def _convert(value: Any, *, feeds_another: bool) -> Any:
    """Copy `value`. `feeds_another` says whether something uses its `transform`."""

    def inner(item: Any) -> Any:
        return _convert(item, feeds_another=feeds_another)

    if isinstance(value, GpuEstimator):
        if feeds_another and not value._sklearn_transforms_alike():
            raise ValueError(
                f"scikit-learn has no equivalent of the transform of {value!r}, so the steps after"
                " it would get other features."
            )
        value = value.as_sklearn()
    if isinstance(value, BaseEstimator):
        return _convert_attributes(value, feeds_another=feeds_another)
    if type(value) is str:
        return _OUTPUT_NAME.sub(r"\1", value)
    if type(value) in (list, tuple):
        return type(value)(map(inner, value))
    if isinstance(value, dict):
        converted = copy.copy(value)
        converted.clear()
        converted.update({inner(key): inner(item) for key, item in value.items()})
        return converted
    if isinstance(value, np.ndarray) and value.dtype == object:
        converted_array = value.copy()
        items = np.asarray(converted_array)  # A view, which leaves any mask as it is.
        for index in np.ndindex(items.shape):
            items[index] = inner(items[index])
        return converted_array
    return copy.deepcopy(value)


def _convert_attributes(estimator: BaseEstimator, *, feeds_another: bool) -> BaseEstimator:
    feeds_another |= isinstance(estimator, ColumnTransformer | FeatureUnion)
    twin = object.__new__(type(estimator))
    for name, value in vars(estimator).items():
        if isinstance(estimator, Pipeline) and name == "steps":
            vars(twin)[name] = [
                _convert(step, feeds_another=feeds_another or index < len(value) - 1)
                for index, step in enumerate(value)
            ]
        elif name == "_metadata_request":  # It refers back to its owner.
            vars(twin)[name] = copy.deepcopy(value, {id(estimator): twin})
        else:
            vars(twin)[name] = _convert(value, feeds_another=feeds_another)
    return twin
