"""nearest_centers and the inner product, against float64 in NumPy."""

import numpy as np
import pytest
import scipy.sparse
from dense_reference import assert_same_bits
from memory import least_memory, watching_memory
from search_reference import ranked

from cukern.cluster import assign_clusters, nearest_centers, pack_centers

every_metric = pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])


def check(X, centers, count, metric="euclidean", **options):
    found = nearest_centers(X, centers, count, metric=metric, return_distance=True, **options)
    labels, values = ranked(X, centers, count, metric)
    np.testing.assert_array_equal(found[0], labels)
    tolerance = 1e-11 if found[1].dtype == np.float64 else 2e-7
    np.testing.assert_allclose(found[1], values, tolerance, 1e-14 * np.abs(values).max())
    return found


@every_metric
@pytest.mark.parametrize("seed", range(6))
def test_the_ranks_are_those_of_float64(metric, seed):
    rng = np.random.default_rng(seed)
    n_rows, n_features, n_centers = rng.integers((1, 2, 1), (70, 50, 500))
    dtype, count = (
        ["float32", "float64", "float16"][seed % 3],
        min([1, 5, 30][seed // 2], n_centers),
    )
    X = (rng.normal(size=(n_rows, n_features)) + seed).astype(dtype)
    centers = rng.normal(size=(n_centers, n_features)) * rng.uniform(0.5, 2, (n_centers, 1)) + seed
    labels, values = check(X, centers, count, metric)
    first = assign_clusters(X, centers, metric=metric, return_distance=True)
    assert_same_bits(first[0], labels[:, 0])
    assert_same_bits(first[1], values[:, 0])
    packed = pack_centers(centers, metric=metric)
    assert_same_bits(nearest_centers(X, packed, count, metric=metric), labels)
    assert_same_bits(assign_clusters(X, packed, metric=metric), first[0])


@every_metric
def test_sparse_rows_give_the_bits_of_dense_ones(rng, metric):
    X = rng.normal(size=(20, 30)) * (rng.random((20, 30)) < 0.3)
    X[3], centers = 0, rng.normal(size=(90, 30)) + 100
    dense = nearest_centers(X, centers, 4, metric=metric, return_distance=True)
    for found, expected in zip(
        check(scipy.sparse.csc_array(X), centers, 4, metric), dense, strict=True
    ):
        assert_same_bits(found, expected)
    assert metric == "euclidean" or list(dense[0][3]) == [0, 1, 2, 3]


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
@pytest.mark.parametrize("count", [3, 40, 400])
def test_ties_go_to_the_lowest_index(rng, metric, count):
    check(rng.integers(-2, 3, (9, 3)), rng.integers(-1, 2, (400, 3)), count, metric)


@every_metric
@pytest.mark.parametrize("scale", [1e-140, 1e140])
def test_no_scale_is_too_small_or_too_large(rng, metric, scale):
    check(scale * rng.normal(size=(9, 5)), scale * rng.normal(size=(99, 5)), 3, metric)


def test_an_inner_product_takes_rows_and_centers_of_any_lengths(rng):
    X = rng.normal(size=(20, 9)) * 10.0 ** rng.integers(-20, 20, (20, 1))
    check(X, rng.normal(size=(200, 9)) * 10.0 ** rng.integers(-3, 3, (200, 1)), 6, "inner_product")


@every_metric
def test_host_rows_keep_to_max_memory(rng, metric):
    X, centers = rng.normal(size=(600, 8)), rng.normal(size=(70, 8))
    limit = least_memory(
        lambda limit: nearest_centers(X, centers, 3, metric=metric, max_memory=limit)
    )
    with watching_memory() as memory:
        check(X, centers, 3, metric, max_memory=limit)
    assert memory.peak <= limit


def test_a_batch_takes_inner_products_too(rng):
    X, centers = rng.normal(size=(2, 9, 4)), rng.normal(size=(2, 7, 4))
    labels = assign_clusters(X, centers, metric="inner_product")
    np.testing.assert_array_equal(labels, (X @ centers.transpose(0, 2, 1)).argmax(axis=2))


def test_dask_rows_are_ranked_lazily(rng):
    X, centers = rng.normal(size=(30, 4)), rng.normal(size=(9, 4))
    rows = pytest.importorskip("dask.array").from_array(X, (20, 4))
    options = {"metric": "inner_product", "return_distance": True}
    lazy = nearest_centers(rows, centers, 2, **options)
    for part, expected in zip(lazy, nearest_centers(X, centers, 2, **options), strict=True):
        assert_same_bits(part.compute(), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nearest_centers([[1]], [[1], [2]], 3), "n_nearest is 3, but there are only 2"),
        (lambda: nearest_centers([[1]], [[1]], 0), "n_nearest"),
        (lambda: nearest_centers([[1]], pack_centers([[1]]), 1, metric="inner_product"), "packed"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
