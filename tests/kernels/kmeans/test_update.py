"""Cluster sums are exact, so means do not depend on how or in what order rows were added."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, dense, thinned
from sklearn.cluster import MiniBatchKMeans

from cukern._linalg import DenseRows
from cukern._shards import Blocks, check_matrix, check_weights
from cukern.cluster import GpuMiniBatchKMeans
from cukern.cluster._algorithms.statistics import compute_stats
from cukern.cluster._launch.furthest import furthest_rows, greatest_first
from cukern.cluster._launch.rows import Space
from cukern.cluster._launch.sums import Sums

FLOAT64 = np.dtype(np.float64)


def means_after(device, rows, labelings, n_clusters, weights=None):
    """Return the means, and how many rows moved last, after taking on each labeling in turn."""
    blocks = Blocks(check_matrix(rows, "X"))
    found, weights = compute_stats(blocks), check_weights(weights, rows.shape[0])
    precision = found.precision.weighted(None if weights.values is None else weights.exponent_range)
    rows = blocks.only(blocks.rows)
    sums = Sums(n_clusters, rows.n_features, found.space, precision)
    counted = device.minus_ones(rows.n_rows)
    for labels in labelings:
        sums.move_rows(rows, weights, device.upload(labels, np.int32), counted)
        means = sums.means(device.zeros((n_clusters, rows.n_features), FLOAT64), FLOAT64)
    return device.download(means), sums.change().moved_rows


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("n_rows", "n_features", "n_clusters"),
    [(20_000, 1, 1500), (900, 23, 3), (500, 50, 40), (99, 131, 5)],
)
def test_weighted_means_are_numpys_after_rows_have_moved(
    device, rng, sparse, n_rows, n_features, n_clusters
):
    rows, weights = blobs(rng, n_rows, n_features, 3), rng.random(n_rows)
    rows = thinned(rng, rows) if sparse else rows
    before = rng.integers(n_clusters, size=n_rows)
    after = rng.permutation(n_rows) % n_clusters
    means, moved = means_after(device, rows, [before, after], n_clusters, weights)
    members = [after == cluster for cluster in range(n_clusters)]
    expected = [np.average(dense(rows)[own], axis=0, weights=weights[own]) for own in members]
    assert_allclose(means, expected, rtol=0, atol=1e-14)
    assert moved == np.count_nonzero(before != after)


@pytest.mark.parametrize(("dtype", "exponent"), [(np.float32, 37), (np.float64, 120)])
def test_a_huge_row_passes_through_a_cluster_without_a_trace(device, rng, dtype, exponent):
    rows = (rng.normal(size=(60, 3)) * 10.0**-exponent).astype(dtype)
    rows[0] = 10.0**exponent
    apart = np.minimum(np.arange(60), 1)
    means, _ = means_after(device, rows, [np.ones(60), apart], 2)
    exact = [float(sum(map(Fraction, column.tolist())) / 59) for column in rows[1:].T]
    assert_array_equal(means[1], exact)


@pytest.mark.parametrize("n_features", [3, 301])
def test_mini_batches_blend_and_reassign_centers_as_scikit_learn_does(card, rng, n_features):
    rows = blobs(rng, 120, n_features, 3)
    start = np.vstack([rows[:3], rows[:1] + 1e3])  # The last center gets no rows.
    ours, theirs = (
        kind(4, init=start, n_init=1, random_state=0).partial_fit(rows[:60]).partial_fit(rows[60:])
        for kind in (GpuMiniBatchKMeans, MiniBatchKMeans)
    )
    assert ours.cluster_centers_.max() <= rows.max()
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=0, atol=1e-12)


@pytest.mark.parametrize("count", [1, 4, 40])
def test_the_furthest_rows_are_found_with_ties_in_order(device, rng, count):
    rows = rng.poisson(1, size=(5000, 1)).astype(float)
    origin = Space(1.0, spherical=False, sparse=False).upload(np.zeros((1, 1)))
    labels = device.zeros(5000, np.int32)
    found, squares = furthest_rows(DenseRows(device.upload(rows)), origin, labels, count)
    expected = np.argsort(-rows[:, 0], kind="stable")[:count]
    assert_array_equal(found[greatest_first(squares, count)], expected)
