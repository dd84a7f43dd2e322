"""k-means on rows that are streamed from the host, against the same fit in memory."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from dense_reference import assert_same_bits
from kmeans_paths import as_many_rows
from memory import least_memory, watching_memory
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, distances, thinned
from sklearn.cluster import KMeans
from sklearn.cluster import kmeans_plusplus as their_plusplus
from sklearn.exceptions import ConvergenceWarning

from cukern._runtime import running_on
from cukern._shards import Blocks, budget
from cukern.cluster import GpuKMeans, GpuMiniBatchKMeans, assign_clusters, kmeans_plusplus
from cukern.cluster._launch import screen


def model(**options):
    return GpuKMeans(**{"n_clusters": 5, "random_state": 1, **options})


@pytest.fixture
def visited(monkeypatch):
    """The number of rows in each block that is loaded."""
    sizes, loading = [], Blocks._loading

    def counted(self, index, keys):
        if 0 in keys:
            sizes.append(self.spans[index].stop - self.spans[index].start)
        return loading(self, index, keys)

    monkeypatch.setattr(Blocks, "_loading", counted)
    return sizes


def assert_streams_alike(X, weights=None, **options):
    """Fit in the least memory that will do, and return the model."""
    whole = model(**options).fit(X, sample_weight=weights)
    least = least_memory(lambda limit: model(max_memory=limit, **options).fit(X))
    with watching_memory() as memory:
        streamed = model(max_memory=least, **options).fit(X, sample_weight=weights)
    assert memory.peak <= least
    assert memory.held() == 0
    assert_same_bits(streamed.cluster_centers_, whole.cluster_centers_)
    assert_same_bits(streamed.labels_, whole.labels_)
    assert streamed.n_iter_ == whole.n_iter_
    assert streamed.inertia_ == pytest.approx(whole.inertia_, rel=1e-12)
    return streamed


@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", ["float64", "float32", "sparse"])
def test_blocks_of_128_rows_give_the_bits_of_the_whole_fit(rng, visited, init, metric, kind):
    X, weights = blobs(rng, 777, 9, 5), rng.random(777) * (rng.random(777) < 0.9)
    X = thinned(rng, X, 0.4) if kind == "sparse" else X.astype(kind)
    assert_streams_alike(
        X, weights if kind != "float32" else None, init=init, metric=metric, n_init=2, max_iter=9
    )
    # Weightless rows are loaded only to be labeled.
    fitted = 777 if kind == "float32" else np.count_nonzero(weights)
    assert (
        {fitted, 128, fitted % 128} <= set(visited) <= {fitted, fitted % 128, 777, 384, 256, 128, 9}
    )


def test_a_streamed_fit_is_scikit_learns(rng):
    X = blobs(rng, 900, 7, 6)
    ours, theirs = assert_streams_alike(X), KMeans(5, random_state=1).fit(X)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert_array_equal(ours.labels_, theirs.labels_)


def test_an_iteration_is_one_pass(rng, visited):
    X, counts = blobs(rng, 640, 4, 5), []
    options = {"init": X[:5], "tol": 0, "label_tol": None}
    least = least_memory(lambda limit: model(max_memory=limit, **options).fit(X))
    for max_iter in 2, 5:
        model(max_memory=least, max_iter=max_iter, **options).fit(X)
        counts.append(sum(visited))
        visited.clear()
    assert counts == [(2 + 2) * 640, (2 + 5) * 640]


@pytest.mark.parametrize("empty", [1, 3])
def test_empty_clusters_are_filled_as_in_the_whole_fit(rng, empty):
    X = blobs(rng, 700, 9, 5)
    assert_streams_alike(X, init=np.vstack([X[: 5 - empty], X[:empty] + 1000]))


def test_of_many_rows_empty_clusters_are_filled_as_in_the_whole_fit(rng, monkeypatch):
    as_many_rows(monkeypatch)
    X = np.round(blobs(rng, 700, 2, 5))
    assert_streams_alike(X, init=np.vstack([X[:2], X[:3] + 1000]), max_iter=3)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("sparse", [False, True])
def test_pools_give_the_seeds_of_the_whole_fit(rng, monkeypatch, sparse, metric):
    as_many_rows(monkeypatch)
    X = thinned(rng, blobs(rng, 400, 9, 5), 0.9)
    options = {"n_clusters": 20, "metric": metric, "max_iter": 1}
    assert_streams_alike(X if sparse else X.toarray(), rng.random(400), **options)


def test_seeding_from_pools_takes_far_fewer_passes_than_centers(rng, visited, monkeypatch):
    as_many_rows(monkeypatch)
    X = thinned(rng, blobs(rng, 700, 3, 5), 0.9)
    expected = kmeans_plusplus(X, 200, random_state=0, n_local_trials=2)[1]
    visited.clear()
    with running_on() as device:
        monkeypatch.setattr(type(device), "free_bytes", lambda self: 0)
    monkeypatch.setattr(budget, "BLOCK_BYTES", 1)
    assert_array_equal(kmeans_plusplus(X, 200, random_state=0, n_local_trials=2)[1], expected)
    assert sum(visited) / 700 < 80


def test_outliers_that_need_both_split_screens_keep_to_max_memory(rng, monkeypatch):
    monkeypatch.setattr(screen, "REFINING_START", 0)
    X = blobs(rng, 500, 9, 5)
    X[::13] = 1e9 * blobs(rng, len(X[::13]), 9, 5)
    assert_streams_alike(X, n_clusters=12, max_iter=3)


def test_too_few_distinct_rows_still_warn():
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        assert_streams_alike(np.repeat([[1.0, 2], [3, 5]], 200, axis=0))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_float16_storage_is_streamed_too_if_it_must_be(rng, metric):
    X = (50 + blobs(rng, 900, 21, 5)).astype(np.float32)
    assert_streams_alike(X, rng.random(900), storage_dtype="float16", metric=metric, max_iter=5)


def test_float16_storage_stays_on_the_device_where_the_rows_would_not(rng, visited, monkeypatch):
    monkeypatch.setattr("cukern.cluster._algorithms.memory.MIN_REFINING_BYTES", 0)
    X, options = blobs(rng, 6000, 64, 5), {"storage_dtype": "float16", "tol": 0, "label_tol": None}
    with watching_memory() as memory:
        model(init=X[:5], max_iter=8, max_memory=X.nbytes, **options).fit(X)
    assert memory.peak < X.nbytes
    assert sum(visited) == 5 * len(X)


def test_data_of_a_wide_range_gets_room_for_its_longer_sums(rng):
    X = blobs(rng, 500, 40, 5)
    X[0, 0] = 1e-250
    usual = least_memory(lambda limit: model(max_memory=limit).fit(X))
    least = least_memory(lambda limit: model(max_memory=usual).fit(X))
    with watching_memory() as memory:
        streamed = model(max_memory=least).fit(X)
    assert usual < least
    assert memory.peak <= least
    assert_same_bits(streamed.cluster_centers_, model().fit(X).cluster_centers_)


def test_memory_does_not_grow_with_the_rows(rng):
    X, peaks = blobs(rng, 12_800, 3, 5), []
    options = {"init": "k-means||", "max_iter": 1, "max_memory": 400_000}
    for rows in X[:3200], X:
        with watching_memory() as memory:
            model(**options).fit(rows, sample_weight=np.ones(len(rows))).score(rows, None, 2)
        peaks.append(memory.peak)
    assert peaks[1] <= 1.05 * peaks[0] <= 400_000


def test_rows_that_exceed_the_free_memory_are_streamed(rng, visited, monkeypatch):
    X = blobs(rng, 700, 9, 5)
    expected, seeds = model().fit(X), their_plusplus(X, 5, random_state=0)
    visited.clear()
    with running_on() as device:
        monkeypatch.setattr(type(device), "free_bytes", lambda self: 0)
    monkeypatch.setattr(budget, "BLOCK_BYTES", 1)
    assert_same_bits(model().fit(X).cluster_centers_, expected.cluster_centers_)
    assert_array_equal(kmeans_plusplus(X, 5, random_state=0)[1], seeds[1])
    assert max(visited) == 256


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
def test_fixed_centers_keep_to_max_memory(rng, store):
    X, weights = thinned(rng, blobs(rng, 1000, 9, 5), 0.7).toarray(), rng.random(1000)
    fitted = model().fit(X)
    exact, X = distances(X, fitted.cluster_centers_), store(X)
    calls = [
        (lambda each: each.predict(X), exact.argmin(axis=1)),
        (lambda each: each.transform(X), exact),
        (lambda each: each.score(X, None, weights), -weights @ exact.min(axis=1) ** 2),
        (
            lambda each: assign_clusters(
                X, each.cluster_centers_, return_distance=True, max_memory=each.max_memory
            ),
            [exact.argmin(axis=1), exact.min(axis=1)],
        ),
    ]
    for call, expected in calls:
        least = least_memory(lambda limit, call=call: call(fitted.set_params(max_memory=limit)))
        with watching_memory() as memory:
            assert_allclose(call(fitted.set_params(max_memory=least)), expected, rtol=1e-11)
        assert memory.peak <= least
        with pytest.raises(ValueError, match="to take up to 128 rows of X at a time"):
            call(fitted.set_params(max_memory=least - 1))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
def test_mini_batches_keep_to_max_memory(rng, store, method):
    X, limit = store(blobs(rng, 3000, 9, 5)), 600_000
    whole, streamed = (
        GpuMiniBatchKMeans(5, batch_size=400, max_iter=1, random_state=0, max_memory=each)
        for each in (None, limit)
    )
    with watching_memory() as memory:
        getattr(streamed, method)(X)
    assert memory.peak <= limit
    assert_same_bits(streamed.cluster_centers_, getattr(whole, method)(X).cluster_centers_)
    assert_same_bits(streamed.labels_, whole.labels_)


def test_a_mapped_file_is_never_read_whole(rng, tmp_path):
    X = (10 * blobs(rng, 6000, 200, 3)).astype(">i2")
    np.save(tmp_path / "rows.npy", X)
    mapped, options = (
        np.load(tmp_path / "rows.npy", mmap_mode="r"),
        {"n_clusters": 3, "max_iter": 2},
    )
    whole, streamed = model(**options).fit(X), model(max_memory=3e6, **options)
    streamed.fit(mapped[:600])  # Compiles what is left to.
    tracemalloc.start()
    try:
        labels = streamed.fit(mapped).predict(mapped)
        assert tracemalloc.get_traced_memory()[1] < X.nbytes * 3 / 4
    finally:
        tracemalloc.stop()
    assert_same_bits(labels, whole.labels_)


def test_a_bad_value_in_the_last_block_is_refused_and_frees_the_memory(rng):
    X = blobs(rng, 2000, 9, 5)
    X[-1, -1] = np.nan
    with watching_memory() as memory, pytest.raises(ValueError, match="X contains NaN"):
        model(max_memory=400_000).fit(X)
    assert memory.held() == 0


@pytest.mark.parametrize("limit", [0, -1, np.nan, "1GB"])
def test_a_bad_max_memory_is_named(limit):
    with pytest.raises((ValueError, TypeError), match="max_memory"):
        model(max_memory=limit).fit(np.eye(5))
    with pytest.raises((ValueError, TypeError), match="max_memory"):
        assign_clusters(np.eye(5), np.eye(5), max_memory=limit)


@pytest.mark.gpu
def test_rows_beyond_the_limit_of_cupys_pool_are_streamed(cupy, rng):
    X, pool = rng.standard_normal((3_000_000, 128), np.float32), cupy.get_default_memory_pool()
    options = {"init": X[:5], "max_iter": 2}
    expected = model(**options).fit(X)
    pool.free_all_blocks()
    pool.set_limit(size=pool.used_bytes() + X.nbytes // 2)
    try:
        assert_same_bits(model(**options).fit(X).labels_, expected.labels_)
    finally:
        pool.set_limit(size=0)


@pytest.mark.gpu
@pytest.mark.parametrize("on_gpu", [False, True])
def test_many_large_blocks_give_the_bits_of_the_whole_fit(cupy, rng, on_gpu):
    X = blobs(rng, 2_000_000, 64, 50).astype(np.float32)
    options = {"n_clusters": 50, "init": "k-means||", "max_iter": 5}
    whole, pool, rows = (
        model(**options).fit(X),
        cupy.cuda.MemoryPool(),
        cupy.asarray(X) if on_gpu else X,
    )
    with cupy.cuda.using_allocator(pool.malloc):
        streamed = model(max_memory=2e8, **options).fit(rows)
    assert pool.total_bytes() <= 2e8
    assert_same_bits(streamed.cluster_centers_, whole.cluster_centers_)
    assert_same_bits(cupy.asnumpy(streamed.labels_), whole.labels_)
