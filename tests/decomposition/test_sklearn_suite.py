"""scikit-learn's own NMF tests and estimator checks, run against ours."""

import pytest
import sklearn.decomposition
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn_tests import their_tests

from cukern.decomposition import GpuMiniBatchNMF, GpuNMF, non_negative_factorization

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

#: These test scikit-learn's private functions, or the name of its class. The first passes only if
#: two models both overwrite the H that they were given.
NOT_ABOUT_NMF = (
    "test_minibatch_nmf_partial_fit",
    "test_initialize",
    "test_beta_divergence",
    "test_special_sparse_dot",
    "test_nmf_underflow",
    "test_feature_names_out",
)
OURS = {
    "NMF": GpuNMF,
    "MiniBatchNMF": GpuMiniBatchNMF,
    "non_negative_factorization": non_negative_factorization,
}
globals().update(their_tests(sklearn.decomposition, "test_nmf", OURS, NOT_ABOUT_NMF))


@parametrize_with_checks(
    [
        GpuNMF(max_iter=500),
        GpuNMF(max_iter=500, normalize=True, floor=1e-9),
        GpuNMF(max_iter=500, missing="nan"),
        GpuMiniBatchNMF(batch_size=10, fresh_restarts=True, max_iter=20),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)
