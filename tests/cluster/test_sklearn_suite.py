"""scikit-learn's own KMeans tests and estimator checks, run against ours."""

import numpy as np
import pytest
import sklearn.cluster
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn_tests import ABOUT_THEIR_KMEANS, their_tests

from cukern import cluster

#: These test scikit-learn's private functions.
NOT_ABOUT_KMEANS = (
    "test_minibatch_update_consistency",
    "test_minibatch_reassign",
    "test_relocate_empty_clusters",
    "test_k_means_1_iteration",
    "test_euclidean_distance",
    "test_inertia",
    "test_is_same_clustering",
    "test_sample_weight_init",
    "test_sample_weight_zero",
)
LEFT_OUT = NOT_ABOUT_KMEANS + ABOUT_THEIR_KMEANS

OURS = {
    "KMeans": cluster.GpuKMeans,
    "MiniBatchKMeans": cluster.GpuMiniBatchKMeans,
    "k_means": cluster.k_means,
    "kmeans_plusplus": cluster.kmeans_plusplus,
}
globals().update(their_tests(sklearn.cluster, "test_k_means", OURS, LEFT_OUT))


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
        cluster.GpuMiniBatchKMeans(n_init=2, max_iter=5, batch_size=10),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)
