"""Rows count as much as they weigh. The contract has weightless rows in every call."""

import numpy as np
import pytest
import scipy.sparse
from dense_reference import assert_same_bits
from numpy.testing import assert_allclose, assert_array_equal
from reference import nearest
from sklearn.cluster import KMeans

from cukern import GpuKMeans, GpuMiniBatchKMeans


@pytest.fixture
def X(rng):
    return rng.normal(size=(300, 2))


def with_outlier(X, weight, place=1e4):
    return np.vstack([[place, place], X]), np.append(weight, np.ones(len(X)))


@pytest.mark.parametrize("weight", [0, 1e-200, 1e-14])
def test_a_far_row_of_next_to_no_weight_does_not_end_the_fit(X, weight):
    rows, weights = with_outlier(X, weight)
    ours, theirs = GpuKMeans(5, init=X[:5]).fit(rows, None, weights), KMeans(5, init=X[:5]).fit(X)
    assert ours.n_iter_ == theirs.n_iter_ > 5
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-9)
    assert_array_equal(ours.labels_, nearest(rows, ours.cluster_centers_))


@pytest.mark.parametrize("store", [np.float32, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    "options",
    [
        {"init": [[0, 0], [90, 90], [91, 91], [1, 1]]},
        {"init": lambda X, count, random_state: scipy.sparse.csr_array(X)[:count]},
        {"init": "random", "n_init": 2, "label_tol": 0.01},
        {"init": "k-means||", "metric": "cosine"},
        {"storage_dtype": "float16"},
    ],
    ids=["empty clusters", "callable", "random", "cosine", "float16"],
)
def test_a_weightless_row_influences_no_option(X, store, options):
    if store is not np.float32 and "storage_dtype" in options:
        pytest.skip("needs a dense X")
    rows, weights = with_outlier(X, 0, 1e12)
    plain = GpuKMeans(4, random_state=0, **options).fit(store(X), None, weights[1:])
    padded = GpuKMeans(4, random_state=0, **options).fit(store(rows), None, weights)
    assert_same_bits(padded.cluster_centers_, plain.cluster_centers_)
    assert_same_bits(padded.labels_[1:], plain.labels_)
    assert (padded.n_iter_, padded.inertia_) == (plain.n_iter_, plain.inertia_)


@pytest.mark.parametrize("kind", [GpuKMeans, GpuMiniBatchKMeans])
def test_a_weightless_row_must_be_finite_to_get_its_label(X, kind):
    model, (rows, weights) = kind(3), with_outlier(X, 0, np.nan)
    with pytest.raises(ValueError, match="X contains NaN"):
        model.fit(rows, None, weights)
    assert not hasattr(model, "cluster_centers_")
