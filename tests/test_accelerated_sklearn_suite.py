"""scikit-learn's own tests of its own classes, while those are accelerated."""

import numpy as np
import pytest
import sklearn.cluster
import sklearn.decomposition
import sklearn.metrics.cluster
from sklearn_tests import ABOUT_THEIR_KMEANS, their_tests

import cukern
from cukern._accelerate import dispatch, stand_ins

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

#: The first passes only if two models both overwrite the H that they were given.
LEFT_OUT = ("test_minibatch_nmf_partial_fit", *ABOUT_THEIR_KMEANS)

for package, file in (
    (sklearn.cluster, "test_k_means"),
    (sklearn.decomposition, "test_nmf"),
    (sklearn.metrics.cluster, "test_unsupervised"),
):
    globals().update(
        (f"{name}_{file}", test) for name, test in their_tests(package, file, {}, LEFT_OUT)
    )


@pytest.fixture(autouse=True)
def accelerated(monkeypatch):
    monkeypatch.setattr(stand_ins, "LEAST_WORK", dict.fromkeys(stand_ins.LEAST_WORK, 0))
    monkeypatch.setattr(dispatch, "_require_device", lambda: None)
    with cukern.accelerate():
        yield


@pytest.fixture
def global_random_seed():
    return 42


@pytest.fixture(params=[np.float32, np.float64])
def global_dtype(request):
    return request.param
