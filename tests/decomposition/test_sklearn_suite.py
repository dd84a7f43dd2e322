"""scikit-learn's own NMF tests and estimator checks, run against ours."""

import pytest
import sklearn.decomposition
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn_tests import their_tests

from cukern.decomposition import GpuNMF, non_negative_factorization

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

#: These test scikit-learn's private functions, its MiniBatchNMF, or the name of its class.
NOT_ABOUT_NMF = (
    "test_minibatch",
    "test_mbnmf",
    "test_initialize",
    "test_beta_divergence",
    "test_special_sparse_dot",
    "test_nmf_underflow",
    "test_feature_names_out",
)
OURS = {"NMF": GpuNMF, "non_negative_factorization": non_negative_factorization}
globals().update(their_tests(sklearn.decomposition, "test_nmf", OURS, NOT_ABOUT_NMF))


@parametrize_with_checks([GpuNMF(max_iter=500), GpuNMF(max_iter=500, normalize=True, floor=1e-9)])
def test_estimator_checks(estimator, check):
    check(estimator)
