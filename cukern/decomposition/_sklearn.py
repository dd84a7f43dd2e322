"""Converts between our NMF estimators and scikit-learn's, on the host alone."""

import copy
from typing import Any

import numpy as np
from sklearn.decomposition import NMF, MiniBatchNMF

from .._estimator import INPUT_ATTRIBUTES, SETTINGS, Ours, adopt, copy_attributes

_FITTED = ("components_", "n_components_", "n_iter_", "reconstruction_err_")
FITTED_BY_STEPS = (
    *_FITTED,
    "n_steps_",
    "_components_numerator",
    "_components_denominator",
    "_rho",
)


def to_sklearn(ours: Any) -> Any:
    if ours.floor:
        raise ValueError(
            f"scikit-learn's NMF has no floor, so its transform would go under {ours.floor}."
            " Call set_params(floor=0.0) first if that is acceptable."
        )
    if ours.missing:
        raise ValueError(
            "scikit-learn's NMF takes no missing values, so its transform would refuse them. Call"
            " set_params(missing=None) first if that is acceptable."
        )
    was_normalized = getattr(ours, "_lengths", None) is not None
    if (was_normalized and ours.alpha_W) or (ours.normalize and not hasattr(ours, "components_")):
        raise ValueError(
            "scikit-learn's NMF has no normalize, so it would give W another scale. Only a fitted"
            " model with alpha_W=0 converts."
        )
    _check_penalty_is_shared(ours)
    check_units(ours)
    theirs = NMF(**copy.deepcopy({name: getattr(ours, name) for name in NMF().get_params()}))
    copy_attributes(ours, theirs, INPUT_ATTRIBUTES + _FITTED + SETTINGS)
    return theirs


def from_sklearn(kind: type[Ours], theirs: Any) -> Ours:
    ours = adopt(kind, theirs, NMF, _FITTED)
    _check_penalty_is_shared(ours)
    return ours


def minibatch_to_sklearn(ours: Any) -> Any:
    check_units(ours)
    names = MiniBatchNMF().get_params()
    theirs = MiniBatchNMF(**copy.deepcopy({name: getattr(ours, name) for name in names}))
    if hasattr(ours, "components_"):
        # This sets what its steps derive from the parameters, as its own fit does.
        theirs._check_params(np.empty((1, ours.n_features_in_)))
        theirs._n_components = ours.n_components_
    copy_attributes(ours, theirs, INPUT_ATTRIBUTES + FITTED_BY_STEPS + SETTINGS)
    return theirs


def minibatch_from_sklearn(kind: type[Ours], theirs: Any) -> Ours:
    return adopt(kind, theirs, MiniBatchNMF, FITTED_BY_STEPS)


def check_units(model: Any) -> None:
    if getattr(model, "_needs_own_units", False):
        raise ValueError(
            "scikit-learn's multiplicative updates have constants that do not suit the scale of"
            " this model's data, so its transform would find another W. Fit X in units in which"
            " its mean is about 1, or keep this estimator."
        )


def _check_penalty_is_shared(model: Any) -> None:
    if model.beta_loss in (1, "kullback-leibler") and model.alpha_W and model.l1_ratio:
        raise ValueError(
            "With the Kullback-Leibler loss and an L1 penalty on W, scikit-learn's transform adds"
            " the penalty again in each iteration and GpuNMF's does not, so the two would find"
            " another W. Call set_params(alpha_W=0.0) first if an unpenalized W is acceptable."
        )
