"""What builds the lists of a vector index: groups, means, samples and even sizes."""

import math

import numpy as np
import pytest
import scipy.sparse
from dense_reference import assert_same_bits
from memory import least_memory
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.utils.random import sample_without_replacement

from cukern import GpuKMeans
from cukern.cluster import cluster_means, group_by_label


@pytest.mark.parametrize(
    ("n_rows", "n_clusters", "dtype"),
    [(0, 3, "int64"), (9, 1, "uint8"), (300, 70, "int32"), (33_000, 600, "int64")],
)
def test_groups_are_a_stable_sort(rng, n_rows, n_clusters, dtype):
    labels = rng.integers(n_clusters, size=n_rows, dtype=dtype)
    offsets, order = group_by_label(labels, n_clusters)
    np.testing.assert_array_equal(order, np.argsort(labels, kind="stable"))
    np.testing.assert_array_equal(offsets, np.searchsorted(labels[order], range(n_clusters + 1)))


@pytest.mark.parametrize(
    "labels", [[0, -1], [0, 3], [0, 2**32], np.array([0, 2**64 - 1], "uint64")]
)
def test_a_label_out_of_range_is_refused(labels):
    for call in group_by_label, lambda *arguments: cluster_means(np.eye(2), *arguments):
        with pytest.raises(ValueError, match="labels must be from 0 to 2, but 1 of them"):
            call(labels, 3)


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
def test_means_are_exact_in_any_order(rng, store):
    X, labels = rng.normal(size=(90, 3)), rng.integers(4, size=90)
    X[:2], labels[:2] = [[1e15], [-1e15]], 0
    means = cluster_means(store(X), labels, 5)
    expected = [[math.fsum(x) / len(x) for x in X[labels == j].T] for j in range(4)]
    np.testing.assert_allclose(means[:4], expected, 1e-15)
    assert np.isnan(means[4]).all()
    order = rng.permutation(90)
    assert_same_bits(cluster_means(store(X[order]), labels[order], 5), means)


def test_means_take_weights_and_dask(rng):
    X, labels = rng.normal(size=(60, 3)), np.arange(60) % 3
    weights = rng.random(60) * (labels < 2)
    means = cluster_means(X, labels, 3, sample_weight=weights)
    expected = [np.average(X[labels == j], 0, weights[labels == j]) for j in range(2)]
    np.testing.assert_allclose(means, [*expected, [np.nan] * 3], 1e-13)
    rows = pytest.importorskip("dask.array").from_array(X, (25, 3))
    assert_same_bits(cluster_means(rows, labels, 3, sample_weight=weights), means)


@pytest.mark.parametrize("most", [60, 0.2])
@pytest.mark.parametrize("kind", ["dense", "sparse", "dask"])
def test_a_sample_trains_and_all_rows_are_labeled(rng, most, kind):
    X, weights = rng.normal(size=(320, 4)), rng.random(320) * (np.arange(320) >= 20)
    given = scipy.sparse.csr_array(X) if kind == "sparse" else X
    given = pytest.importorskip("dask.array").from_array(X, (99, 4)) if kind == "dask" else given
    model = GpuKMeans(5, max_samples=most, random_state=0).fit(given, sample_weight=weights)
    random = np.random.RandomState(0)
    rows = 20 + np.sort(sample_without_replacement(300, 60, random_state=random))
    theirs = KMeans(5, random_state=random).fit(X[rows], sample_weight=weights[rows])
    np.testing.assert_allclose(model.cluster_centers_, theirs.cluster_centers_, 1e-12)
    np.testing.assert_array_equal(model.labels_, theirs.predict(X))
    assert model.inertia_ == pytest.approx(-theirs.score(X, sample_weight=weights), rel=1e-12)


def test_a_sampled_fit_reads_a_file_once(rng, tmp_path):
    np.save(tmp_path / "rows.npy", rng.normal(size=(2000, 9)))
    X, model = np.load(tmp_path / "rows.npy", mmap_mode="r"), GpuKMeans(3, max_samples=50)
    reads, real = [], np.memmap.__getitem__

    def counting(self, key):
        part = real(self, key)
        reads.append(len(part) if self is X else 0)
        return part

    limit = least_memory(lambda limit: model.set_params(max_memory=limit).fit(X))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(np.memmap, "__getitem__", counting, raising=False)
        model.set_params(max_memory=2 * limit).fit(X)
    assert sum(reads) == 2000 + 50


def test_a_sample_needs_a_row_for_each_cluster(rng):
    X = rng.normal(size=(30, 2))
    with pytest.raises(ValueError, match="max_samples gives 3 rows"):
        GpuKMeans(4, max_samples=0.1).fit(X)
    fits = [GpuKMeans(4, max_samples=most, random_state=0).fit(X) for most in (None, 30, 1.0)]
    assert len({fit.cluster_centers_.tobytes() for fit in fits}) == 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("seed", range(2))
def test_small_clusters_are_moved_and_labels_stay_nearest(metric, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300, 3)) * np.where(np.arange(300) < 12, 8, 1)[:, None] + [10, 0, 0]
    plain, even = (
        GpuKMeans(10, metric=metric, min_cluster_share=share, random_state=seed).fit(X)
        for share in (0, 0.25)
    )
    assert (np.bincount(plain.labels_) < 7.5).sum() > 2
    assert (np.bincount(even.labels_) < 7.5).sum() <= 1
    np.testing.assert_array_equal(even.labels_, cdist(X, even.cluster_centers_, metric).argmin(1))


def test_streamed_rows_are_balanced_alike(rng):
    X = rng.standard_t(1.5, size=(400, 2))
    model = GpuKMeans(6, min_cluster_share=0.3, max_iter=12, random_state=0)
    expected = model.fit(X).cluster_centers_
    limit = least_memory(lambda limit: model.set_params(max_memory=limit).fit(X))
    assert_same_bits(model.set_params(max_memory=limit).fit(X).cluster_centers_, expected)


def test_sizes_that_cannot_be_reached_end_the_moves():
    X = np.repeat([[0.0], [1], [2]], [100, 1, 1], axis=0)
    model = GpuKMeans(3, min_cluster_share=0.5, random_state=0).fit(X)
    assert model.n_iter_ < 30
    assert model.inertia_ == 0
