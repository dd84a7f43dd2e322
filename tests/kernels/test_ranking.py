"""The screens for several nearest centers, and the sums for silhouettes, on every card's tiles."""

import numpy as np
import pytest
from search_reference import ranked, silhouettes

from cukern.cluster import group_by_label, nearest_centers
from cukern.cluster._algorithms import silhouettes as algorithm
from cukern.cluster._launch import ranking, screen
from cukern.metrics import silhouette_samples


@pytest.fixture
def left(monkeypatch):
    """Record how many rows each screen leaves, and go on to the next however few they are."""
    counts, real = [], ranking._screen_and_rank

    def recording(*arguments):
        counts.append(len(rows := real(*arguments)))
        return rows

    monkeypatch.setattr(ranking, "_screen_and_rank", recording)
    monkeypatch.setattr(ranking, "REFINING_START", 0)
    return counts


def check(X, centers, count, metric="euclidean"):
    found = nearest_centers(X, centers, count, metric=metric)
    np.testing.assert_array_equal(found, ranked(X, centers, count, metric)[0])


@pytest.mark.parametrize(("n_features", "metric"), [(20, "euclidean"), (140, "inner_product")])
def test_one_screen_is_enough_for_ordinary_rows(rng, card, left, n_features, metric):
    check(rng.normal(size=(21, n_features)), rng.normal(size=(300, n_features)), 6, metric)
    assert left == [0]


def test_it_is_for_many_results_among_sorted_centers_too(rng, left):
    centers = np.sort(rng.normal(size=(600, 1)), axis=0) + 0.01 * rng.normal(size=(600, 5))
    check(centers[100:500:40] + 0.01, centers, 40)
    assert left == [0]


def test_few_rows_are_spread_over_splits(rng, left, monkeypatch):
    monkeypatch.setattr(screen, "LEAST_SPLIT_STEPS", 1)
    check(rng.normal(size=(5, 9)), rng.normal(size=(700, 9)), 4)
    assert left == [0]


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_the_split_screen_tells_close_centers_apart(rng, left, metric):
    middles = rng.normal(size=(2, 12))
    points = middles[np.arange(420) % 2] + (0.02 if metric == "euclidean" else 3e-4) * rng.normal(
        size=(420, 12)
    )
    check(points[:20], points[20:], 3, metric)
    assert left[0] > 0 == left[1]


def test_far_centers_cost_nothing_and_far_rows_get_a_wider_frame(rng, left):
    X, centers = rng.normal(size=(20, 7)), rng.normal(size=(300, 7))
    centers[::50] *= 1e5
    X[:3] *= 1e5
    check(X, centers, 2)
    assert left[0] == 3 > left[-1]


def test_equal_centers_are_all_measured(rng, left):
    check(rng.normal(size=(5, 7)), np.ones((200, 7)), 2)
    assert left[-1] == 5


@pytest.mark.parametrize("n_features", [3, 40])
def test_distances_are_summed_on_the_tensor_cores(rng, card, monkeypatch, n_features):
    monkeypatch.setattr(algorithm, "LEAST_SUMMED_ROWS", 20)
    real, summed = algorithm.Tally.add_cluster, []
    monkeypatch.setattr(algorithm.Tally, "add_cluster", lambda *x: (summed.append(x[3]), real(*x)))
    labels = rng.permutation(np.repeat([0, 1, 2, 3], [135, 9, 25, 1]))
    X = (1e3 + rng.normal(size=(170, n_features)) + labels[:, None]).astype(np.float32)
    X[:30] = X[30:60]
    np.testing.assert_allclose(silhouette_samples(X, labels), silhouettes(X, labels), atol=2e-6)
    assert summed == [0, 2]


def test_cosines_are_tallied_from_the_means(rng):
    X, labels = rng.normal(size=(40, 5)), rng.integers(9, size=40)
    found = silhouette_samples(X, labels, metric="cosine")
    np.testing.assert_allclose(found, silhouettes(X, labels, "cosine"), atol=1e-13)


def test_runs_of_labels_are_counted(rng):
    labels = np.repeat(rng.integers(5, size=20), rng.integers(1, 50, 20))
    np.testing.assert_array_equal(
        np.diff(group_by_label(labels, 5)[0]), np.bincount(labels, minlength=5)
    )
