"""A fit follows scikit-learn's, and stays exact where scikit-learn's does not."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from kmeans_paths import as_many_rows, assert_same_bits, one_run_at_a_time
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, distances, near_ties, nearest, thinned
from sklearn.cluster import KMeans
from sklearn.cluster import kmeans_plusplus as their_plusplus
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

from cukern import GpuKMeans
from cukern.cluster import assign_clusters, kmeans_plusplus
from cukern.cluster._algorithms.seeding import equally_likely_rows
from cukern.cluster._launch import screen


def assert_same_fit(ours, theirs):
    assert ours.n_iter_ == theirs.n_iter_
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=0, atol=1e-12)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-12)


@pytest.fixture(params=["side by side", "in turn"])
def either_loop(request, monkeypatch):
    if request.param == "in turn":
        one_run_at_a_time(monkeypatch)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"tol": 0}, {"tol": 0.01}, {"max_iter": 3}, {"init": "random", "n_init": 4}]
)
def test_float64_follows_scikit_learn_from_the_same_seed(rng, sparse, weighted, options):
    rows = blobs(rng, 900, 11, 9, spread=1)
    rows = thinned(rng, rows, 0.8) if sparse else rows
    weights = rng.random(900) * (rng.random(900) < 0.9) if weighted else None
    models = [kind(7, random_state=5, **options) for kind in (GpuKMeans, KMeans)]
    assert_same_fit(*(model.fit(rows, sample_weight=weights) for model in models))


@pytest.mark.usefixtures("either_loop")
def test_digits_follow_scikit_learn(rng):
    rows = load_digits().data + 1e-3 * rng.normal(size=(1797, 64))
    assert_same_fit(GpuKMeans(10, random_state=0).fit(rows), KMeans(10, random_state=0).fit(rows))


@pytest.mark.parametrize("sparse", [False, True])
def test_empty_clusters_are_relocated_as_in_scikit_learn(rng, sparse):
    rows, weights = blobs(rng, 500, 6, 5), rng.random(500)
    start = np.vstack([rows[:3], 50 + rng.normal(size=(4, 6))])[rng.permutation(7)]
    rows = scipy.sparse.csr_array(rows) if sparse else rows
    models = [kind(7, init=start, n_init=1) for kind in (GpuKMeans, KMeans)]
    assert_same_fit(*(model.fit(rows, sample_weight=weights) for model in models))


def test_a_fit_through_the_split_screen_follows_scikit_learn(rng, monkeypatch):
    one_run_at_a_time(monkeypatch)
    monkeypatch.setattr(screen, "REFINING_START", 0)
    rows = blobs(rng, 500, 8, 3, spread=60)
    ours, theirs = (kind(24, init=rows[:24], tol=0).fit(rows) for kind in (GpuKMeans, KMeans))
    assert_same_fit(ours, theirs)


@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.usefixtures("either_loop")
def test_later_runs_leave_the_best_runs_labels_alone(rng, init, seed):
    rows = rng.normal(size=(200, 3))
    model = GpuKMeans(6, init=init, n_init=3, max_iter=2, random_state=seed).fit(rows)
    assert_array_equal(model.labels_, nearest(rows, model.cluster_centers_))


def test_inits_draw_only_rows_that_have_weight(rng):
    rows, weights = blobs(rng, 60, 3, 4), np.zeros(60)
    weights[::12] = 1
    for init in ("k-means++", "k-means||", "random"):
        model = GpuKMeans(5, init=init, random_state=0).fit(rows, sample_weight=weights)
        assert_array_equal(np.sort(model.cluster_centers_, axis=0), np.sort(rows[::12], axis=0))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("dtype", "offset"),
    [(np.float32, 100), (np.float32, 1e6), (np.float64, 1e14), (np.float16, 300)],
)
def test_labels_do_not_depend_on_where_the_origin_is(rng, sparse, dtype, offset):
    rows = (blobs(rng, 400, 13, 6) + offset).astype(dtype)
    rows = scipy.sparse.csr_array(rows.astype(np.promote_types(dtype, "f4"))) if sparse else rows
    model = GpuKMeans(6, random_state=0).fit(rows)
    exact = distances(rows, model.cluster_centers_)
    assert_array_equal(model.labels_, exact.argmin(axis=1))
    assert_array_equal(model.predict(rows), model.labels_)
    assert_allclose(model.transform(rows), exact, rtol=1e-12 if dtype == np.float64 else 2e-7)
    assert model.inertia_ == pytest.approx((exact.min(axis=1) ** 2).sum(), rel=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("dtype", "exponent"),
    [(np.float32, -100), (np.float32, 123), (np.float64, -990), (np.float64, 1019)],
)
def test_scaling_by_a_power_of_two_scales_only_the_centers(rng, metric, sparse, dtype, exponent):
    rows = blobs(rng, 300, 7, 5).astype(dtype)
    scaled = np.ldexp(rows, exponent)
    plain = GpuKMeans(5, random_state=0, metric=metric).fit(rows)
    model = GpuKMeans(5, random_state=0, metric=metric)
    model.fit(scipy.sparse.csr_array(scaled) if sparse else scaled)
    assert_array_equal(model.labels_, plain.labels_)
    assert_array_equal(model.predict(scaled), plain.labels_)
    expected = np.ldexp(plain.cluster_centers_, exponent if metric == "euclidean" else 0)
    assert_allclose(model.cluster_centers_, expected, rtol=1e-13)


@pytest.mark.parametrize(("dtype", "exponent"), [(np.float32, -149), (np.float64, -1074)])
@pytest.mark.usefixtures("either_loop")
def test_subnormal_data_is_clustered_like_any_other(rng, dtype, exponent):
    steps = np.round(1000 * blobs(rng, 300, 5, 4))
    model = GpuKMeans(4, random_state=0).fit(np.ldexp(steps, exponent).astype(dtype))
    centers = np.ldexp(model.cluster_centers_.astype(float), -exponent)
    assert_array_equal(model.labels_, nearest(steps, centers))
    assert_allclose(centers, KMeans(4, init=centers).fit(steps).cluster_centers_, atol=1)


@pytest.mark.parametrize(("dtype", "outlier"), [(np.float32, 3e38), (np.float64, 1e150)])
@pytest.mark.usefixtures("either_loop")
def test_a_huge_outlier_leaves_the_other_clusters_as_they_were(rng, dtype, outlier):
    rows = blobs(rng, 300, 5, 4).astype(dtype)
    spoiled = np.vstack([rows, np.full((1, 5), outlier, dtype)])
    plain = GpuKMeans(4, init=rows[:4], tol=0).fit(rows)
    model = GpuKMeans(5, init=spoiled[[0, 1, 2, 3, -1]], tol=0).fit(spoiled)
    assert_array_equal(model.labels_, [*plain.labels_, 4])
    assert_array_equal(model.cluster_centers_[:4], plain.cluster_centers_)


@pytest.mark.parametrize("sparse", [False, True])
def test_an_outlier_does_not_end_a_default_fit_early(rng, sparse):
    rows = blobs(rng, 400, 5, 4)
    spoiled = np.vstack([rows, np.full((1, 5), 1e12)])
    model = GpuKMeans(9, init=spoiled[[*range(8), -1]])
    model.fit(scipy.sparse.csr_array(spoiled) if sparse else spoiled)
    assert model.n_iter_ > 3
    assert model.inertia_ == pytest.approx(KMeans(8, init=rows[:8]).fit(rows).inertia_, rel=1e-3)


@pytest.mark.parametrize(("n_rows", "count"), [(9, 9), (30, 20), (100_000, 700)])
def test_random_starts_are_numpys_draws(n_rows, count):
    shares = np.full(n_rows, 1 / n_rows)
    for seed in range(5):
        ours, theirs = np.random.RandomState(seed), np.random.RandomState(seed)
        expected = theirs.choice(n_rows, count, replace=False, p=shares)
        assert_array_equal(equally_likely_rows(n_rows, count, ours), expected)
        assert ours.uniform() == theirs.uniform()


def test_pools_give_the_distribution_of_scikit_learns_seeds(monkeypatch):
    as_many_rows(monkeypatch)
    rows = scipy.sparse.csr_array(np.c_[[1, 1.7, 3, 3.9, 6, 6.4, 9.5, 11.3, 12.1, 17]])

    def counts(seeding, given, draws):
        random = np.random.RandomState(0)
        seeds = [seeding(given, 8, random_state=random, n_local_trials=2)[1] for _ in range(draws)]
        return [np.bincount(step, minlength=10) for step in np.transpose(seeds)]

    ours, theirs = counts(kmeans_plusplus, rows, 500), counts(their_plusplus, rows.toarray(), 1500)
    for pair in map(np.array, zip(ours, theirs, strict=True)):
        assert scipy.stats.chi2_contingency(pair[:, pair.any(axis=0)]).pvalue > 1e-3


def test_of_many_rows_empty_clusters_take_the_furthest_in_order(rng, monkeypatch):
    as_many_rows(monkeypatch)
    rows = blobs(rng, 3000, 6, 5)
    start = np.vstack([rows[:3], 50 + rng.normal(size=(3, 6))])
    ours, theirs = (kind(6, init=start, max_iter=1).fit(rows) for kind in (GpuKMeans, KMeans))
    furthest = np.argsort(-distances(rows, start).min(axis=1))[:3]
    assert_array_equal(ours.cluster_centers_[3:], rows[furthest])
    assert_allclose(ours.cluster_centers_[:3], theirs.cluster_centers_[:3], rtol=0, atol=1e-12)


@pytest.mark.parametrize("value", [0.0, 0.1, -1e300])
@pytest.mark.parametrize("weighted", [False, True])
def test_identical_rows_make_one_cluster(rng, value, weighted):
    rows = np.full((50, 3), value)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(1\)"):
        model = GpuKMeans(3, random_state=0).fit(
            rows, sample_weight=rng.random(50) if weighted else None
        )
    assert_allclose(model.cluster_centers_, value, rtol=1e-15)
    assert_array_equal(model.labels_, model.predict(rows))
    assert model.n_iter_ < 10


@pytest.mark.parametrize("scale", [1e-300, 1e300])
@pytest.mark.usefixtures("either_loop")
def test_the_scale_of_the_weights_scales_only_the_inertia(rng, scale):
    rows, weights = blobs(rng, 200, 4, 3), rng.random(200)
    plain = GpuKMeans(3, random_state=0).fit(rows, sample_weight=weights)
    model = GpuKMeans(3, random_state=0).fit(rows, sample_weight=weights * scale)
    assert_allclose(model.cluster_centers_, plain.cluster_centers_, rtol=1e-13)
    assert model.inertia_ == pytest.approx(plain.inertia_ * scale, rel=1e-12, abs=0)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_dense_and_sparse_rows_break_rounding_ties_alike(rng, metric):
    centers = rng.normal(size=(9, 30)) * (rng.random((9, 30)) < 0.5)
    centers /= np.linalg.norm(centers, axis=1, keepdims=True)
    rows = (centers[:, None] + centers).reshape(-1, 30) / 2
    labels = assign_clusters(rows, centers, metric=metric)
    assert_array_equal(
        assign_clusters(scipy.sparse.csr_array(rows), centers, metric=metric), labels
    )


def test_the_widest_and_the_most_numerous_centers_work(rng):
    for n_rows, n_features, n_centers in [(40, 4096, 20), (30, 2, 100_000)]:
        centers = rng.normal(size=(n_centers, n_features))
        rows = near_ties(rng, centers, n_rows)
        assert_array_equal(assign_clusters(rows, centers), nearest(rows, centers))


@pytest.mark.parametrize("n_features", range(1, 145, 13))
@pytest.mark.parametrize("n_centers", [5, 70, 140])
def test_labels_are_exact_at_every_depth(rng, n_features, n_centers):
    centers = rng.normal(size=(n_centers, n_features))
    rows = near_ties(rng, centers, 300)
    assert_array_equal(assign_clusters(rows, centers), nearest(rows, centers))


def test_fits_in_several_threads_give_the_same_bits(rng):
    rows, weights = blobs(rng, 600, 17, 8).astype(np.float32), rng.random(600)

    def fit(_):
        return GpuKMeans(8, random_state=1).fit(rows, sample_weight=weights)

    with ThreadPoolExecutor(4) as pool:
        for model in pool.map(fit, range(4)):
            assert_same_bits(model, fit(None))
