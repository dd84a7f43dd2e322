"""What runs in place of each of scikit-learn's functions and methods."""

import inspect
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import sklearn.cluster
import sklearn.decomposition
import sklearn.metrics
from sklearn import config_context
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.decomposition import NMF, MiniBatchNMF
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads
from sklearn.utils.validation import validate_data

from .. import cluster, decomposition, metrics
from ..cluster._sklearn import FITTED
from ..decomposition._checks import BETAS
from ..decomposition._sklearn import FITTED_BY_STEPS
from .dispatch import DeclinedError, StandIn, as_array

#: A smaller call stays with scikit-learn. It is measured in multiply-adds for one pass over X. A
#: single pass must repay the upload, while a fit makes dozens of passes or more.
LEAST_WORK = {"one pass": 2**27, "clustering": 2**22, "silhouettes": 2**22, "factorizing": 2**18}


@dataclass(frozen=True)
class _Family:
    theirs: Any
    ours: Any
    #: The attributes that a fit leaves. The first has a row for each center or component.
    fitted: tuple[str, ...]

    @property
    def clusters(self) -> bool:
        return self.fitted is FITTED

    def call(self, name: str, /, **arguments: Any) -> Any:
        """Run a method on a twin of the estimator, which takes over the twin's state at the end."""
        estimator, X = arguments.pop("self"), arguments.pop("X")
        self._check(estimator)
        points: Any = getattr(estimator, self.fitted[0], None)
        is_fit, is_new = "fit" in name, name in ("fit", "fit_transform") or points is None
        if is_new and not is_fit:
            raise DeclinedError("it is not fitted")
        count = getattr(estimator, "n_clusters" if self.clusters else "n_components")
        kind = "clustering" if name == "fit" else "one pass"
        values = as_array(
            X,
            LEAST_WORK[kind if self.clusters else "factorizing"],
            partial(_count, count if is_new else len(points)),
        )
        twin = self.ours(**{key: getattr(estimator, key) for key in self.theirs._get_param_names()})
        if not is_new:
            if values.dtype != points.dtype:
                raise DeclinedError("X has another dtype than the fit had")
            if name != "_transform":  # Its callers have compared the features.
                validate_data(estimator, X, reset=False, skip_check_array=True)
            state = {key: value for key, value in vars(estimator).items() if key in self.fitted}
            vars(twin).update(state | {"n_features_in_": values.shape[1]})
        with config_context(transform_output="default"):  # scikit-learn's method wraps the result.
            result = getattr(twin, name.lstrip("_"))(values, **arguments)
        if is_fit:
            self._take_over(estimator, twin, X, values, is_new=is_new)
        return estimator if result is twin else result

    def _check(self, estimator: Any) -> None:
        if not isinstance(estimator, self.theirs):
            raise DeclinedError("cukern has no such estimator")
        for name, step in inspect.getmembers(self.theirs, inspect.isfunction):
            is_step = name.startswith("_") and not name.startswith("__")
            if is_step and getattr(type(estimator), name) is not step:
                raise DeclinedError(f"it overrides {name}")
        if callable(estimator.init):
            raise DeclinedError("its init is a function")
        if getattr(estimator, "_skl_callbacks", None):
            raise DeclinedError("it has callbacks")

    def _take_over(self, estimator: Any, twin: Any, X: Any, values: Any, *, is_new: bool) -> None:
        """Leave all that scikit-learn's own fit would, so that it can go on without cukern."""
        validate_data(estimator, X, reset=is_new, skip_check_array=True)
        state = {key: value for key, value in vars(twin).items() if key in self.fitted}
        if self.clusters:
            state["_n_features_out"] = len(twin.cluster_centers_)
            state["_n_threads"] = _openmp_effective_n_threads()
            if "_counts" in state:
                state["_counts"] = state["_counts"].astype(values.dtype)
        else:
            if is_new and self.theirs is MiniBatchNMF:
                estimator._check_params(values)
            state["_n_components"] = len(twin.components_)
            state["_beta_loss"] = BETAS.get(twin.beta_loss, twin.beta_loss)
        vars(estimator).update(state)


_KMEANS = _Family(KMeans, cluster.GpuKMeans, FITTED)
_MINIBATCH_KMEANS = _Family(MiniBatchKMeans, cluster.GpuMiniBatchKMeans, FITTED)
_NMF = _Family(NMF, decomposition.GpuNMF, FITTED_BY_STEPS)
_MINIBATCH_NMF = _Family(MiniBatchNMF, decomposition.GpuMiniBatchNMF, FITTED_BY_STEPS)


def _count(given: Any, values: Any) -> int:
    """Return the number of centers or components, which for NMF may default to the features'."""
    return int(given) if isinstance(given, int | np.integer) else int(values.shape[1])


def _serve(name: str, /, **arguments: Any) -> Any:
    """Both k-means estimators inherit these methods."""
    is_minibatch = isinstance(arguments["self"], MiniBatchKMeans)
    return (_MINIBATCH_KMEANS if is_minibatch else _KMEANS).call(name, **arguments)


def _kmeans_plusplus(X: Any, n_clusters: int, **options: Any) -> Any:
    values = as_array(X, LEAST_WORK["clustering"], partial(_count, n_clusters))
    return cluster.kmeans_plusplus(values, n_clusters, **options)


def _factorize(X: Any, **options: Any) -> Any:
    rank = options.get("n_components") if (H := options.get("H")) is None else len(H)
    values = as_array(X, LEAST_WORK["factorizing"], partial(_count, rank))
    return decomposition.non_negative_factorization(values, **options)


def _silhouette_samples(X: Any, labels: Any, metric: Any = "euclidean", kwds: Any = None) -> Any:
    if metric not in ("euclidean", "l2", "cosine") or set(kwds or ()) - {"n_jobs"}:
        raise DeclinedError("only plain Euclidean and cosine distances are accelerated")
    values = as_array(X, LEAST_WORK["silhouettes"], lambda values: values.shape[0])
    return metrics.silhouette_samples(values, labels, metric=metric)


def _methods(family: _Family, *names: str) -> list[StandIn]:
    return [StandIn(family.theirs, name, partial(family.call, name)) for name in names]


#: `k_means`, `silhouette_score` and the other methods call these.
STAND_INS = (
    *_methods(_KMEANS, "fit"),
    *_methods(_MINIBATCH_KMEANS, "fit", "partial_fit"),
    *(
        StandIn(KMeans.__base__, name, partial(_serve, name))
        for name in ("predict", "score", "_transform")
    ),
    *_methods(_NMF, "fit_transform", "transform"),
    *_methods(_MINIBATCH_NMF, "fit_transform", "partial_fit", "transform"),
    StandIn(sklearn.cluster, "kmeans_plusplus", _kmeans_plusplus),
    StandIn(sklearn.decomposition, "non_negative_factorization", _factorize),
    StandIn(sklearn.metrics, "silhouette_samples", _silhouette_samples),
)
