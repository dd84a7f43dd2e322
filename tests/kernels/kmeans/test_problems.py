"""The kernels for many k-means problems, with each size of the screen."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, distances, near_ties
from sklearn.cluster import KMeans

from cukern.cluster import assign_clusters, k_means_batched
from cukern.cluster._batched.launch import Problems


@pytest.mark.parametrize(
    ("n_features", "n_clusters"), [(1, 3), (4, 1), (7, 830), (16, 9), (19, 260), (64, 131), (70, 5)]
)
@pytest.mark.parametrize("offset", [0, 1e4])
def test_labels_of_near_ties_are_scipys(rng, n_features, n_clusters, offset):
    centers = offset + rng.normal(size=(2, n_clusters, n_features))
    X = np.array([near_ties(rng, own, 515 if n_clusters < 100 else 60) for own in centers])
    X[:, ::2] += 0.1 * rng.normal(size=X[:, ::2].shape)
    labels, found = assign_clusters(X, centers, return_distance=True)
    exact = np.array([distances(*pair) for pair in zip(X, centers, strict=True)])
    assert_array_equal(labels, exact.argmin(axis=2))
    assert_allclose(found, exact.min(axis=2), rtol=1e-13)


@pytest.mark.parametrize("n_features", [2, 8, 13, 32, 64])
@pytest.mark.parametrize("reach", [0, 1, 100])
def test_gaps_on_both_sides_of_the_screens_margin_are_told_apart(rng, n_features, reach):
    centers = rng.normal(size=(2, 2, n_features))
    normal = np.diff(centers, axis=1)
    aside = reach * rng.normal(size=(2, 700, n_features))
    aside -= normal * (aside * normal).sum(2, keepdims=True) / (normal**2).sum(2, keepdims=True)
    gaps = rng.choice([-1, 1], (2, 700, 1)) * 10 ** rng.uniform(-9, -2, (2, 700, 1))
    X = centers.mean(axis=1, keepdims=True) + aside + gaps * normal
    assert_array_equal(assign_clusters(X, centers), gaps[:, :, 0] > 0)


@pytest.mark.parametrize("far", [1e3, 1e9, 1e60, 1e200])
def test_far_rows_and_centers_and_ties_get_the_labels_of_one_problem(rng, far):
    X, centers = rng.integers(4, size=(3, 40, 3)) * 1.0, rng.integers(4, size=(3, 11, 3)) * 1.0
    X[0] *= far
    centers[1, 5] = far
    centers[2] = 1
    expected = [assign_clusters(*pair) for pair in zip(X, centers, strict=True)]
    assert_array_equal(assign_clusters(X, centers), expected)


@pytest.mark.parametrize(("n_rows", "n_features"), [(300, 5), (4200, 2), (37, 70)])
def test_fits_are_scikit_learns_from_one_stream_of_draws(rng, n_rows, n_features):
    X, random = (
        np.array([blobs(rng, n_rows, n_features, 4) for _ in range(2)]),
        np.random.RandomState(5),
    )
    result = k_means_batched(X, 4, max_iter=4, random_state=5)
    for problem, rows in enumerate(X):
        theirs = KMeans(4, max_iter=4, random_state=random).fit(rows)
        assert_allclose(result.cluster_centers[problem], theirs.cluster_centers_, atol=1e-12)
        assert_array_equal(result.labels[problem], theirs.labels_)
        assert result.inertia[problem] == pytest.approx(theirs.inertia_, rel=1e-11)
        assert result.n_iter[problem] == theirs.n_iter_


@pytest.mark.parametrize("unit", [1, 1e-21, 1e25])
@pytest.mark.parametrize("nudge", [0, 1e-7, 1])
def test_float32_problems_get_the_seeds_of_their_float64_copies(device, rng, unit, nudge):
    """Mirrored rows make trials tie, or nearly."""
    half = rng.normal(size=(6, 5, 3))
    X = np.concatenate([half, nudge * rng.normal(size=half.shape) - half], axis=1)
    X = (unit * np.concatenate([X, np.zeros((6, 20, 3))], axis=1)).astype(np.float32)

    def seeds(values):
        problems = Problems(device.upload(values), 6, None, spherical=False)
        return device.download(problems.plusplus_rows(np.random.RandomState(0)))

    assert_array_equal(seeds(X), seeds(X.astype(np.float64)))
