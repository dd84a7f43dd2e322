"""What GpuKMeans has beyond scikit-learn's KMeans."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, distances, nearest, thinned
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

from cukern import GpuKMeans
from cukern._shards import budget
from cukern.cluster import assign_clusters


@pytest.mark.parametrize("sparse", [False, True])
def test_cosine_centers_are_the_unit_means_of_their_rows_directions(rng, sparse):
    rows = blobs(rng, 400, 12, 5) * 10 ** rng.uniform(-3, 3, size=(400, 1))
    rows, weights = thinned(rng, rows, 0.8) if sparse else rows, rng.random(400)
    model = GpuKMeans(5, metric="cosine", tol=0, random_state=0).fit(rows, sample_weight=weights)
    exact = distances(rows, model.cluster_centers_, "cosine")
    assert_array_equal(model.labels_, exact.argmin(axis=1))
    sums = ((model.labels_ == np.arange(5)[:, None]) * weights) @ normalize(rows)
    assert_allclose(model.cluster_centers_, normalize(sums), atol=1e-14)
    assert model.inertia_ == pytest.approx(weights @ exact.min(axis=1), rel=1e-12)
    assert model.score(rows, sample_weight=weights) == pytest.approx(-model.inertia_, rel=1e-12)


@pytest.mark.parametrize(
    "options", [{}, {"init": "random"}, {"init": "k-means||"}, {"storage_dtype": "float16"}]
)
def test_a_zero_row_is_at_cosine_distance_one_and_moves_no_center(rng, options):
    rows = np.vstack([blobs(rng, 90, 6, 3, spread=20), np.zeros((210, 6))])
    model = GpuKMeans(3, metric="cosine", random_state=0, n_init=3, **options).fit(rows)
    plain = GpuKMeans(3, metric="cosine", random_state=0, n_init=3).fit(rows[:90])
    assert model.inertia_ == pytest.approx(plain.inertia_ + 210, rel=1e-7)
    for zeros in (rows[90:], scipy.sparse.csr_array(rows[90:])):
        assert_array_equal(model.transform(zeros), 1)
        assert_array_equal(model.predict(zeros), 0)
    assert_array_equal(model.labels_[90:], 0)


@pytest.mark.parametrize("init", ["k-means++", [[30.0, 40.0]]])
def test_opposite_rows_leave_a_cosine_center_with_a_direction(init):
    model = GpuKMeans(1, metric="cosine", init=init, random_state=0).fit([[3.0, 4.0], [-3.0, -4.0]])
    assert_allclose(np.abs(model.cluster_centers_), [[0.6, 0.8]])
    assert model.inertia_ == pytest.approx(2)


def test_cosine_centers_have_unit_length_even_if_empty_from_the_start(rng):
    rows = np.tile([[2.0, 0.0]], (5, 1))
    with pytest.warns(UserWarning, match="distinct clusters"):
        model = GpuKMeans(2, metric="cosine", init=[[5.0, 1.0], [-7.0, 0.0]]).fit(rows)
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)


@pytest.mark.parametrize("sparse", [False, True])
def test_parallel_seeding_is_as_good_as_scikit_learns_plusplus(rng, sparse):
    rows = blobs(rng, 1200, 6, 25, spread=8)
    rows = scipy.sparse.csr_array(rows) if sparse else rows
    ours = [GpuKMeans(25, init="k-means||", max_iter=1, random_state=seed) for seed in range(3)]
    theirs = [KMeans(25, max_iter=1, random_state=seed) for seed in range(3)]
    ours, theirs = ([model.fit(rows).inertia_ for model in models] for models in (ours, theirs))
    assert np.mean(ours) < 1.1 * np.mean(theirs)


def test_float16_storage_labels_the_original_rows(rng, monkeypatch):
    monkeypatch.setattr(budget, "BLOCK_BYTES", 1)
    rows, weights = (1000 + blobs(rng, 700, 21, 6)).astype(np.float32), rng.random(700)
    model = GpuKMeans(6, storage_dtype="float16", random_state=0).fit(rows, sample_weight=weights)
    exact = distances(rows, model.cluster_centers_, "sqeuclidean")
    assert_array_equal(model.labels_, exact.argmin(axis=1))
    assert model.inertia_ == pytest.approx(weights @ exact.min(axis=1), rel=1e-12)
    theirs = KMeans(6, random_state=0).fit(rows.astype(float), sample_weight=weights)
    assert model.cluster_centers_.dtype == np.float32
    assert_allclose(model.cluster_centers_, theirs.cluster_centers_, rtol=0, atol=2e-3)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_results_do_not_depend_on_the_size_of_the_blocks(rng, monkeypatch, sparse, metric):
    rows = thinned(rng, blobs(rng, 600, 9, 4), 0.9)
    rows = rows if sparse else rows.toarray()
    model = GpuKMeans(4, metric=metric, random_state=0).fit(rows)
    monkeypatch.setattr(budget, "BLOCK_BYTES", 1)
    exact = distances(rows, model.cluster_centers_, metric)
    labels, own = assign_clusters(rows, model.cluster_centers_, metric=metric, return_distance=True)
    assert_array_equal(labels, model.labels_)
    assert_allclose(own, exact.min(axis=1), rtol=1e-11)
    assert_allclose(model.transform(rows), exact, rtol=1e-11)
    assert model.score(rows) == pytest.approx(-model.inertia_, rel=1e-12)


def test_label_tol_stops_at_the_first_iteration_that_changes_few_labels(rng):
    rows = rng.normal(size=(1000, 4))
    start = rows[:8]
    labels = [nearest(rows, start)]
    labels += [KMeans(8, init=start, max_iter=count).fit(rows).labels_ for count in range(1, 15)]
    changed = (np.diff(labels, axis=0) != 0).mean(axis=1)
    model = GpuKMeans(8, init=start, tol=0, label_tol=0.03).fit(rows)
    assert model.n_iter_ == 2 + np.argmax(changed <= 0.03)
    assert_array_equal(model.labels_, model.predict(rows))


def test_no_tolerances_run_exactly_max_iter_iterations(rng):
    rows = blobs(rng, 100, 3, 2, spread=30)
    assert GpuKMeans(2, tol=0, max_iter=9, random_state=0).fit(rows).n_iter_ == 2
    assert GpuKMeans(2, tol=0, max_iter=9, random_state=0, label_tol=None).fit(rows).n_iter_ == 9
