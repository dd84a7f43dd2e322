"""scikit-learn's own KMeans tests and estimator checks, run against ours."""

import importlib.util
from unittest import mock

import numpy as np
import pytest
import sklearn.cluster
from sklearn.utils.estimator_checks import parametrize_with_checks

from cukern import cluster

#: These test scikit-learn's private functions, or only its MiniBatchKMeans.
NOT_ABOUT_KMEANS = (
    "test_minibatch",
    "test_relocate_empty_clusters",
    "test_k_means_1_iteration",
    "test_euclidean_distance",
    "test_inertia",
    "test_is_same_clustering",
    "test_sample_weight_init",
    "test_sample_weight_zero",
)


def their_tests():
    spec = importlib.util.find_spec("sklearn.cluster.tests.test_k_means")
    module = importlib.util.module_from_spec(spec)
    ours = {"KMeans": cluster.GpuKMeans, "k_means": cluster.k_means}
    with mock.patch.multiple(sklearn.cluster, **ours, kmeans_plusplus=cluster.kmeans_plusplus):
        spec.loader.exec_module(module)
    for name, test in vars(module).items():
        if name.startswith("test_") and not name.startswith(NOT_ABOUT_KMEANS):
            test.pytestmark = [without_minibatch(mark) for mark in getattr(test, "pytestmark", [])]
            yield name, test


def without_minibatch(mark):
    if mark.name != "parametrize":
        return mark
    names, cases = mark.args
    theirs = sklearn.cluster.MiniBatchKMeans
    kept = [case for case in cases if (case[0] if isinstance(case, tuple) else case) is not theirs]
    return pytest.mark.parametrize(names, kept, **mark.kwargs).mark


globals().update(their_tests())


@pytest.fixture
def global_random_seed():
    return 42


@pytest.fixture(params=[np.float32, np.float64])
def global_dtype(request):
    return request.param


def expected_failures(estimator):
    reason = "Seeding draws differently from weighted rows than from repeated ones, as in KMeans."
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@parametrize_with_checks(
    [
        cluster.GpuKMeans(n_init=2, max_iter=5),
        cluster.GpuKMeans(init="k-means||", max_iter=5, metric="cosine"),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)
