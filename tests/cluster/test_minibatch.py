"""GpuMiniBatchKMeans follows scikit-learn's steps, from the same seed."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from callbacks import Calling
from dense_reference import assert_same_bits
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, distances, nearest
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

from cukern import GpuMiniBatchKMeans, as_sklearn

OPTIONS = {"n_clusters": 6, "batch_size": 40, "max_iter": 4, "random_state": 2}


@pytest.fixture
def X(rng):
    return blobs(rng, 400, 7, 6)


def both(**options):
    return (kind(**{**OPTIONS, **options}) for kind in (GpuMiniBatchKMeans, MiniBatchKMeans))


def assert_alike(ours, theirs):
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-11)
    assert_allclose(ours._counts, theirs._counts, rtol=1e-12)
    assert ours.n_steps_ == theirs.n_steps_
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-10)
    assert_array_equal(getattr(ours, "labels_", None), getattr(theirs, "labels_", None))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"init": "random"},
        {"init": lambda X, count, random_state: X[random_state.permutation(len(X))[:count]]},
        {"init": np.arange(42.0).reshape(6, 7) ** 2},
        {"reassignment_ratio": 0.6, "batch_size": 7, "max_iter": 1},
        {"tol": 0.01, "max_no_improvement": None},
        {"max_no_improvement": 1, "compute_labels": False},
        {"batch_size": 1000, "n_init": 2},
    ],
    ids=lambda options: "-".join(options),
)
@pytest.mark.parametrize("weighted", [False, True])
def test_a_fit_is_scikit_learns(rng, X, options, weighted):
    weights = 5 * rng.random(400) if weighted else None
    ours, theirs = (model.fit(X, sample_weight=weights) for model in both(**options))
    assert_alike(ours, theirs)
    assert ours.n_iter_ == theirs.n_iter_


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
def test_partial_fits_are_scikit_learns_even_as_the_data_drifts(rng, X, store):
    ours, theirs = both(reassignment_ratio=0.3)
    for step, rows in enumerate(np.split(X, [150, 151, 200, 330])):
        rows, weights = store(rows + 30 * (step > 2)), 10.0**step * rng.random(len(rows))
        assert_alike(*(model.partial_fit(rows, sample_weight=weights) for model in (ours, theirs)))


def test_learning_goes_on_alike_after_a_conversion_or_a_pickle(X):
    ours, theirs = (model.partial_fit(X[:100]) for model in both(reassignment_ratio=0.5))
    twins = (
        ours.as_sklearn(),
        GpuMiniBatchKMeans.from_sklearn(theirs),
        pickle.loads(pickle.dumps(ours)),
    )
    for model in theirs, *twins:
        model.partial_fit(X[100:200]).partial_fit(X[200:])
    assert type(twins[0]) is MiniBatchKMeans
    for twin in twins:
        assert_alike(twin, theirs)
    assert type(as_sklearn(make_pipeline(ours))[0]) is MiniBatchKMeans
    with pytest.raises(TypeError, match="MiniBatchKMeans, got KMeans"):
        GpuMiniBatchKMeans.from_sklearn(KMeans())


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_narrow_rows_far_from_the_origin_get_exact_labels_and_repeat(X, dtype):
    X = (X + 200).astype(dtype)
    first, second = (GpuMiniBatchKMeans(**OPTIONS).fit(X) for _ in range(2))
    assert first.cluster_centers_.dtype == np.float32
    assert_array_equal(first.labels_, nearest(X, first.cluster_centers_))
    assert_same_bits(first.cluster_centers_, second.cluster_centers_)


def test_cosine_steps_toward_the_mean_direction(rng, X):
    start = normalize(X[:6])
    model = GpuMiniBatchKMeans(6, init=start, metric="cosine", reassignment_ratio=0)
    centers, counts = start, np.zeros(6)
    for rows in np.split(X * rng.uniform(0.1, 10, (400, 1)), 2):
        members = np.eye(6)[nearest(rows, centers, "cosine")]
        centers = normalize(centers * counts[:, None] + members.T @ normalize(rows))
        counts += members.sum(axis=0)
        assert_allclose(model.partial_fit(rows).cluster_centers_, centers, atol=1e-13)
    assert model.inertia_ == pytest.approx(distances(rows, centers, "cosine").min(axis=1).sum())


def test_zero_rows_never_become_cosine_centers(X):
    X[::2] = 0
    model = GpuMiniBatchKMeans(metric="cosine", reassignment_ratio=0.9, **OPTIONS).fit(X)
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)


def test_a_callback_can_stop_the_steps(X):
    def stop_at_three(name, fitted):
        seen.append(fitted.cluster_centers_)
        return len(seen) == 3

    seen = []
    model = GpuMiniBatchKMeans(**OPTIONS).set_callbacks(Calling(stop_at_three)).fit(X)
    assert model.n_steps_ == 3
    assert_same_bits(seen[2], model.cluster_centers_)


@pytest.mark.parametrize(
    ("rows", "weights", "message"),
    [
        (np.full((9, 7), np.nan), None, "X contains NaN"),
        (np.ones((9, 3)), None, "X has 3 features"),
        (np.ones((0, 7)), None, "at least 1 sample"),
        (np.ones((2, 7)), [1, -1], "must not be negative"),
        (np.ones((2, 7)), [1, np.inf], "sample_weight contains infinity"),
        (np.ones((2, 7)), [0, 0], "all zero"),
    ],
)
def test_a_bad_batch_is_refused_and_loses_nothing(X, rows, weights, message):
    ours, theirs = (model.partial_fit(X[:200]) for model in both(reassignment_ratio=0.5))
    with pytest.raises(ValueError, match=message):
        ours.partial_fit(rows, sample_weight=weights)
    assert_alike(ours.partial_fit(X[200:]), theirs.partial_fit(X[200:]))


@pytest.mark.gpu
def test_gpu_arrays_give_numpys_bits(to_gpu, X):
    ours, expected = (
        GpuMiniBatchKMeans(**OPTIONS).fit(rows).partial_fit(rows) for rows in (to_gpu(X), X)
    )
    assert type(ours.labels_) is type(to_gpu(X))
    assert_same_bits(ours.cluster_centers_, expected.cluster_centers_)
