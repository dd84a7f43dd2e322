"""Many problems at once, against a fit of each."""

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from dense_reference import assert_same_bits
from memory import watching_memory
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, distances
from sklearn.exceptions import ConvergenceWarning

from cukern._runtime.interop import to_host
from cukern.cluster import GpuKMeans, assign_clusters, k_means_batched
from cukern.cluster._batched import dispatch, inputs


@pytest.fixture
def X(rng):
    return np.array([blobs(rng, 150, 5, 4, spread) for spread in (0.3, 1, 2, 9, 0.5)])


@pytest.fixture
def single_fits(monkeypatch):
    calls, fitting = [], dispatch.fitting
    monkeypatch.setattr(dispatch, "fitting", lambda *given: calls.append(1) or fitting(*given))
    return calls


def assert_as_alone(X, k=4, init="k-means++", **options):
    result, random = (
        k_means_batched(X, k, init=init, random_state=3, **options),
        np.random.RandomState(3),
    )
    for problem, rows in enumerate(X):
        start = init[problem] if np.ndim(init) == 3 else init
        alone = GpuKMeans(k, init=start, n_init=1, random_state=random, **options).fit(rows)
        assert_same_bits(result.cluster_centers[problem], alone.cluster_centers_)
        assert_same_bits(result.labels[problem], alone.labels_)
        assert result.inertia[problem] == pytest.approx(alone.inertia_, rel=1e-12)
        assert result.n_iter[problem] == alone.n_iter_
    return result


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", ["float64", "float32", ml_dtypes.bfloat16])
def test_each_problem_gets_the_bits_of_its_own_fit(X, single_fits, init, metric, dtype):
    X[:, 7] = 0
    result = assert_as_alone(X.astype(dtype), init=init, metric=metric, tol=1e-3)
    assert len(set(result.n_iter)) > 1
    assert not single_fits


def test_a_start_may_be_shared_or_each_problems_own(X):
    assert_as_alone(X, init=X[:, :4], tol=0)
    assert_as_alone(X - X.mean(axis=1, keepdims=True), init=np.eye(4, 5), max_iter=2)


def test_only_a_problem_that_meets_an_empty_cluster_is_fitted_alone(X, single_fits):
    init = X[:, :4].copy()
    init[2, 1] += 1000
    assert_as_alone(X, init=init)
    assert len(single_fits) == 1


def test_too_few_distinct_rows_warn_once(X):
    X[1:3] = np.arange(150)[:, None] % 2
    with pytest.warns(ConvergenceWarning, match="2 of 5 problems") as caught:
        result = k_means_batched(X, 4, random_state=0)
    assert len(caught) == 1
    assert not result.inertia[1:3].any()


@pytest.mark.parametrize("exponent", [100, 450, 1000])
def test_each_problem_has_its_own_scale(X, exponent):
    assert_as_alone(X * 2.0 ** (exponent * np.linspace(-1, 0.4, 5).round(1))[:, None, None])


@pytest.mark.parametrize("limit", ["_GROUP_BYTES", "_MOST_SCREENED", "_MOST_SEEDED"])
def test_groups_and_large_problems_change_nothing(X, monkeypatch, single_fits, limit):
    module = dispatch if limit == "_MOST_SEEDED" else inputs
    monkeypatch.setattr(module, limit, 30_000 if limit == "_GROUP_BYTES" else 0)
    result = assert_as_alone(X)
    assert len(single_fits) == (0 if limit == "_GROUP_BYTES" else 5)
    assert_same_bits(assign_clusters(X, result.cluster_centers), result.labels)


def test_product_quantization_reads_a_strided_view(rng):
    vectors = rng.integers(100, size=(200, 12)).astype(">i2")
    parts = vectors.reshape(200, 3, 4).transpose(1, 0, 2)
    result = assert_as_alone(parts, max_iter=3)
    assert_same_bits(assign_clusters(parts.tolist(), result.cluster_centers), result.labels)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("limit", [None, 500_000, 210_000])
def test_encoding_keeps_to_max_memory(rng, metric, limit):
    X, centers = rng.normal(size=(4, 3000, 5)), rng.normal(size=(6, 5))
    with watching_memory() as memory:
        labels, found = assign_clusters(
            X, centers, metric=metric, return_distance=True, max_memory=limit
        )
    exact = np.array([distances(rows, centers, metric) for rows in X])
    assert_array_equal(labels, exact.argmin(axis=2))
    assert_allclose(found, exact.min(axis=2), rtol=1e-9)
    assert memory.peak <= (limit or np.inf)


def test_there_may_be_more_problems_than_a_grid_has_rows(rng):
    X = rng.normal(size=(66_000, 3, 1))
    result = k_means_batched(X, 1, init=[[0.0]], max_iter=1)
    assert_allclose(result.cluster_centers, X.mean(axis=1, keepdims=True), atol=1e-15)
    assert_allclose(result.inertia, 3 * X.var(axis=(1, 2)), rtol=1e-9)


def test_no_problems_or_no_rows_give_empty_results():
    result = k_means_batched(np.ones((0, 9, 2)), 3)
    assert (result.cluster_centers.shape, result.labels.shape) == ((0, 3, 2), (0, 9))
    assert assign_clusters(np.ones((0, 9, 2)), result.cluster_centers).shape == (0, 9)
    assert assign_clusters(np.ones((4, 0, 2)), np.eye(2)).shape == (4, 0)


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"X": np.ones((9, 2))}, ValueError, r"needs \(n_problems, n_samples, n_features\)"),
        ({"X": scipy.sparse.eye_array(9)}, TypeError, "must be a dense array"),
        ({"X": np.ones((2, 9, 2), complex)}, TypeError, "real numbers"),
        ({"X": np.ones((2, 9, 0))}, ValueError, "feature"),
        ({"X": np.ones((2, 2, 2))}, ValueError, "n_samples=2 should be >= n_clusters=3"),
        ({"X": np.full((2, 9, 2), np.nan)}, ValueError, "X contains NaN"),
        ({"init": "k-means||"}, ValueError, "init must be"),
        ({"init": np.ones((5, 3, 2))}, ValueError, r"init has shape \(5, 3, 2\)"),
        ({"init": np.ones((3, 4))}, ValueError, r"init has shape \(3, 4\)"),
        ({"init": np.ones(2)}, ValueError, r"init has shape \(2,\)"),
        ({"init": np.ones((4, 2))}, ValueError, "init has 4 centers"),
        ({"init": np.full((3, 2), np.inf)}, ValueError, "init contains infinity"),
        ({"metric": "l1"}, ValueError, "metric"),
        ({"n_clusters": 0}, ValueError, "n_clusters"),
    ],
)
def test_bad_input_is_refused(changes, kind, message):
    with pytest.raises(kind, match=message):
        k_means_batched(**{"X": np.ones((2, 9, 2)), "n_clusters": 3, **changes})


@pytest.mark.gpu
def test_gpu_arrays_give_gpu_arrays_with_the_bits_of_single_fits(to_gpu, rng):
    X = rng.normal(size=(12, 20_000, 8)).astype(np.float32)
    expected, on_gpu = assert_as_alone(X, 256, init=X[:, :256], max_iter=5), to_gpu(X)
    result = k_means_batched(on_gpu, 256, init=on_gpu[:, :256], max_iter=5)
    for name, values in vars(result).items():
        assert type(values) is type(on_gpu)
        assert_same_bits(to_host(values), getattr(expected, name))
    assert_same_bits(to_host(assign_clusters(on_gpu, result.cluster_centers)), expected.labels)
