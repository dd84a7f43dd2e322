"""Converts between our k-means estimators and scikit-learn's, on the host alone."""

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer
from sklearn.utils import check_array
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads

from .._estimator import INPUT_ATTRIBUTES, SETTINGS, copy_attributes
from .._runtime import ceil_div
from .._runtime.interop import to_host
from ._launch.rows import unit_vectors

#: With what `partial_fit` goes on from.
FITTED = (
    *("cluster_centers_", "labels_", "inertia_", "n_iter_", "_n_init", "n_steps_"),
    *("_counts", "_batch_size", "_init_size", "_n_since_last_reassign", "_random_state"),
)
_PROBES = 256
#: About the share of rows, all nearly tied, that a converted model may label otherwise.
_MOST_MISLABELED = 2.0**-15


def to_sklearn(ours: Any, their_kind: Any = KMeans) -> Any:
    parameters = {name: to_host(getattr(ours, name)) for name in their_kind().get_params()}
    if isinstance(parameters["init"], str) and parameters["init"] == "k-means||":
        parameters["init"] = "k-means++"
    theirs, before = their_kind(**copy.deepcopy(parameters)), []
    copy_attributes(ours, theirs, FITTED + SETTINGS)
    is_spherical = ours.metric == "cosine"
    if hasattr(ours, "cluster_centers_"):
        theirs._n_features_out, theirs.n_features_in_ = ours.cluster_centers_.shape
        theirs._n_threads = _openmp_effective_n_threads()
        if _needs_float64(ours.cluster_centers_):
            centers = ours.cluster_centers_.astype(np.float64)
            theirs.cluster_centers_ = unit_vectors(centers) if is_spherical else centers
            before.append(_to_float64())
    if hasattr(ours, "_counts"):
        theirs._counts = ours._counts.astype(theirs.cluster_centers_.dtype)
    if is_spherical:
        before.append(Normalizer())
        if hasattr(theirs, "inertia_"):
            theirs.inertia_ *= 2  # Between unit vectors the squared distance is 2 (1 - cosine).
    copy_attributes(ours, [*before, theirs][0], INPUT_ATTRIBUTES)
    for step in before[1:]:
        copy_attributes(ours, step, ("n_features_in_",))
    steps = [step.set_output(transform="default") for step in before]
    return make_pipeline(*steps, theirs) if steps else theirs


def _to_float64() -> FunctionTransformer:
    options = {"dtype": "float64", "accept_sparse": "csr"}
    return FunctionTransformer(check_array, feature_names_out="one-to-one", kw_args=options)


def _needs_float64(centers: NDArray[Any]) -> bool:
    """Say whether scikit-learn needs more than the centers' dtype. Refuse if that is not enough.

    Its `predict` expands the squared distance, so it errs by the rounding of a center's squared
    length. The share of rows that this mislabels is about its ratio to the squared gap between
    neighboring centers.
    """
    wide = np.unique(centers.astype(np.float64), axis=0)
    greatest = float(np.abs(wide).max())
    wide = wide / (greatest or 1)
    probes = wide[:: ceil_div(len(wide), _PROBES)]
    gaps = cdist(probes, wide, "sqeuclidean")
    gaps[gaps == 0] = np.inf
    crowding = float(np.mean((probes**2).sum(axis=1) / gaps.min(axis=1)))
    for dtype in centers.dtype, np.dtype(np.float64):
        limits = np.finfo(dtype)
        # Its squares must neither overflow nor lose bits to underflow.
        least, most = float(limits.tiny / limits.eps) ** 0.5, float(limits.max * limits.eps) ** 0.5
        is_in_range = least < greatest < most or len(wide) == 1
        if is_in_range and crowding * float(limits.eps) / 2 <= _MOST_MISLABELED:
            return bool(dtype != centers.dtype)
    raise ValueError(
        "scikit-learn's arithmetic cannot tell these centers apart, even in float64, so it would"
        " predict other labels. Center and scale the data before fitting."
    )
