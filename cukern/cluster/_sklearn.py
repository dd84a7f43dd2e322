"""Converts between our k-means estimators and scikit-learn's, on the host alone."""

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads

from .._estimator import INPUT_ATTRIBUTES, SETTINGS, copy_attributes
from .._runtime import ceil_div
from .._runtime.interop import to_host

#: With what `partial_fit` goes on from.
FITTED = (
    *("cluster_centers_", "labels_", "inertia_", "n_iter_", "_n_init", "n_steps_"),
    *("_counts", "_batch_size", "_init_size", "_n_since_last_reassign", "_random_state"),
)
_PROBES = 256


def to_sklearn(ours: Any, their_kind: Any = KMeans) -> Any:
    parameters = {name: to_host(getattr(ours, name)) for name in their_kind().get_params()}
    if isinstance(parameters["init"], str) and parameters["init"] == "k-means||":
        parameters["init"] = "k-means++"
    theirs = their_kind(**copy.deepcopy(parameters))
    copy_attributes(ours, theirs, FITTED + SETTINGS)
    if hasattr(ours, "cluster_centers_"):
        theirs._n_features_out, theirs.n_features_in_ = ours.cluster_centers_.shape
        theirs._n_threads = _openmp_effective_n_threads()
        _check_centers_are_told_apart(theirs)
    if hasattr(ours, "_counts"):
        theirs._counts = ours._counts.astype(ours.cluster_centers_.dtype)
    if ours.metric != "cosine":
        copy_attributes(ours, theirs, INPUT_ATTRIBUTES)
        return theirs
    normalizer = Normalizer()
    copy_attributes(ours, normalizer, INPUT_ATTRIBUTES)
    if hasattr(theirs, "inertia_"):
        theirs.inertia_ *= 2  # Between unit vectors the squared distance is 2 (1 - cosine).
    return make_pipeline(normalizer.set_output(transform="default"), theirs)


def _check_centers_are_told_apart(theirs: KMeans) -> None:
    """Refuse a model whose own centers scikit-learn would mislabel.

    Its `predict` expands the squared distance, which cancels far from the origin.
    """
    centers: NDArray[Any] = theirs.cluster_centers_
    probes = np.ascontiguousarray(centers[:: ceil_div(len(centers), _PROBES)])
    if not np.array_equal(centers[theirs.predict(probes)], probes):
        raise ValueError(
            f"scikit-learn's {centers.dtype} arithmetic cannot tell these centers apart, so it"
            " would predict other labels. Center the data before fitting, or fit it in float64."
        )
