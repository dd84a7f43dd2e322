"""Sizes that only a GPU gets through."""

import numpy as np
import pytest
from kmeans_paths import always_skipping, assert_same_bits
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, nearest

from cukern import GpuKMeans
from cukern.cluster._launch import skipping

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy():
    cupy = pytest.importorskip("cupy")
    yield cupy
    cupy.get_default_memory_pool().free_all_blocks()


def assert_exact_on_a_sample(rng, model, rows, size):
    sample = np.append(rng.integers(len(rows), size=size), len(rows) - 1)
    assert_array_equal(model.labels_[sample], nearest(rows[sample], model.cluster_centers_))


@pytest.mark.parametrize(
    ("n_rows", "n_features", "n_clusters", "spread"),
    [
        (2_000_003, 1, 300, 1),
        (500_001, 50, 100, 1),
        (300_001, 128, 1000, 0.3),
        (300_001, 128, 1000, 30),  # The split screen.
        (100_001, 300, 500, 0.3),
        (20_001, 4096, 300, 0.1),
        (200_001, 8, 100_000, 1),
    ],
)
@pytest.mark.usefixtures("card")
def test_large_fits_are_exact_and_repeat_bit_for_bit(rng, n_rows, n_features, n_clusters, spread):
    rows = np.float32(100 + blobs(rng, n_rows, n_features, 20, spread))
    first, second = (
        GpuKMeans(n_clusters, init=rows[:n_clusters], max_iter=3).fit(rows) for _ in "12"
    )
    assert_exact_on_a_sample(rng, first, rows, 500)
    assert_array_equal(first.predict(rows), first.labels_)
    assert_array_equal(first.cluster_centers_, second.cluster_centers_)
    assert first.inertia_ == second.inertia_


def test_a_large_float64_fit_follows_scikit_learn(rng):
    from sklearn.cluster import KMeans

    rows = blobs(rng, 2**17, 24, 50, spread=1)  # The most rows that get its draws.
    ours, theirs = (kind(70, random_state=0, max_iter=15).fit(rows) for kind in (GpuKMeans, KMeans))
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=0, atol=1e-11)


@pytest.mark.parametrize("storage", [None, "float16"])
def test_more_than_two_to_the_31_elements(cupy, rng, storage):
    if cupy.cuda.runtime.memGetInfo()[0] < 30 << 30:
        pytest.skip("needs 30 GB of free device memory")
    pattern = np.float16(blobs(rng, 1001, 72, 5, spread=5))
    rows = cupy.tile(cupy.asarray(pattern), (30_000, 1))
    rows[-1001:] += 40  # A cluster that lies wholly beyond element 2^31.
    assert rows[:-1001].size > 2**31
    start = np.vstack([pattern[:5], pattern[:1] + 40])
    model = GpuKMeans(6, init=start, max_iter=2, storage_dtype=storage).fit(rows)
    last = rows[-1001:].get().astype(float)
    assert_allclose(model.cluster_centers_[5], last.mean(axis=0), rtol=1e-3 if storage else 1e-7)
    labels = model.labels_.reshape(-1, 1001)
    assert (labels[:-1] == cupy.asarray(nearest(pattern, model.cluster_centers_))).all()
    assert (labels[-1] == 5).all()
    seeded = GpuKMeans(6, max_iter=1, random_state=0, storage_dtype=storage).fit(rows)
    assert_array_equal(seeded.labels_[-1001:].get(), nearest(last, seeded.cluster_centers_))


def peak_bytes(cupy, work):
    pool, peak = cupy.cuda.MemoryPool(), 0

    def allocate(size):
        nonlocal peak
        memory = pool.malloc(size)
        peak = max(peak, pool.used_bytes())
        return memory

    with cupy.cuda.using_allocator(allocate):
        work()
    return peak


def test_extra_memory_is_a_float16_copy_and_a_few_bytes_a_row(cupy, rng):
    n_rows, n_features = 4_000_000, 128
    rows = rng.standard_normal((n_rows, n_features), dtype=np.float32)
    on_gpu, copy = cupy.asarray(rows), 2 * n_rows * n_features
    model = GpuKMeans(100, init=rows[:100], max_iter=2)
    assert peak_bytes(cupy, lambda: model.fit(on_gpu)) < copy + 33 * n_rows
    model.set_params(storage_dtype="float16")
    assert peak_bytes(cupy, lambda: model.fit(rows)) < copy + 33 * n_rows + (300 << 20)


def test_running_out_of_memory_leaves_no_model_and_a_usable_process(cupy, rng):
    rows, model = blobs(rng, 200_000, 16, 4), GpuKMeans(4, random_state=0)
    pool = cupy.cuda.MemoryPool()
    pool.set_limit(size=rows.nbytes + (1 << 20))
    with cupy.cuda.using_allocator(pool.malloc), pytest.raises(MemoryError, match=r"[\d,]+ bytes"):
        model.fit(rows)
    assert not hasattr(model, "n_features_in_")
    assert_exact_on_a_sample(rng, model.fit(rows), rows, 100)


@pytest.mark.parametrize(
    ("n_features", "n_clusters"), [(24, 60), (96, 700), (200, 700), (600, 600)]
)
def test_skipping_changes_no_bit_of_a_large_fit(rng, monkeypatch, n_features, n_clusters):
    rows = (blobs(rng, 140_000, 6, 30) @ rng.normal(size=(6, n_features))).astype(np.float32)
    monkeypatch.setattr(skipping, "LEAST_WORK", 2**62)
    expected = GpuKMeans(n_clusters, max_iter=40, random_state=0).fit(rows)
    always_skipping(monkeypatch, movers=True)
    assert_same_bits(GpuKMeans(n_clusters, max_iter=40, random_state=0).fit(rows), expected)
