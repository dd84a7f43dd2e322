"""Silhouettes and surveys of the number of clusters, against scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.metrics
from search_reference import silhouettes
from sklearn.datasets import make_blobs

from cukern import GpuKMeans
from cukern.cluster import survey_clusters
from cukern.cluster._algorithms import silhouettes as algorithm
from cukern.metrics import silhouette_samples, silhouette_score

every_metric = pytest.mark.parametrize("metric", ["euclidean", "cosine"])


def check(X, labels, metric="euclidean"):
    found = silhouette_samples(X, labels, metric=metric)
    tolerance = 1e-12 if found.dtype == np.float64 else 2e-6
    np.testing.assert_allclose(found, silhouettes(X, labels, metric), atol=tolerance, rtol=0)


@every_metric
@pytest.mark.parametrize("seed", range(8))
def test_any_clusters_give_scikit_learns_values(monkeypatch, metric, seed):
    monkeypatch.setattr(algorithm, "COLUMNS", 19)
    monkeypatch.setattr(algorithm, "LEAST_SUMMED_ROWS", 20)
    rng = np.random.default_rng(seed)
    labels = rng.integers([2, 5, 30, 60][seed // 2], size=75)
    X = (rng.normal(size=(75, 6)) + labels[:, None] % 3) * (rng.random((75, 6)) < 0.5)
    X[:4], X = 0, X.astype(["float64", "float32"][seed % 2])
    expected = sklearn.metrics.silhouette_samples(X, labels, metric=metric)
    for given in X, scipy.sparse.csr_array(X):
        check(given, labels, metric)
        found = silhouette_samples(given, labels, metric=metric)
        np.testing.assert_allclose(found, expected, atol=1e-3, strict=True)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda X, labels: X + 1e6,
        lambda X, labels: X + 1e4 * (labels[:, None] > 0),
        lambda X, labels: np.where(np.arange(len(X))[:, None] == 5, 1e9, X),
        lambda X, labels: 1e-3 * X + np.arange(len(X))[:, None] // 3 % 2,
        lambda X, labels: np.round(X / 3),
        lambda X, labels: 1e-30 * X,
        lambda X, labels: 1e30 * X,
    ],
    ids=["far", "far apart", "outlier", "clumps", "repeats", "tiny", "huge"],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_no_layout_costs_digits(rng, monkeypatch, spoil, dtype):
    monkeypatch.setattr(algorithm, "LEAST_SUMMED_ROWS", 20)
    labels = np.arange(90) % 3
    check(spoil(rng.normal(size=(90, 4)) + labels[:, None], labels).astype(dtype), labels)


def test_small_angles_keep_their_digits(rng):
    labels = np.arange(40) % 3
    X = rng.normal(size=(40, 4)) + labels[:, None] * [1, 0, 0, 0] + 1e4
    check(X.astype(np.float32), labels, "cosine")


def test_equal_rows_score_zero():
    assert not silhouette_samples(np.full((6, 2), 0.1), [0, 0, 0, 1, 1, 1]).any()


def test_labels_may_be_names_and_a_sample_is_scikit_learns(rng):
    X, names = rng.normal(size=(40, 3)), rng.choice(["b", "a", "c"], 40)
    options = {"sample_size": 25, "random_state": 3}
    expected = sklearn.metrics.silhouette_score(X, names, **options)
    for labels in names, list(names), pd.Series(names), pd.Categorical(names):
        assert silhouette_score(pd.DataFrame(X), labels, **options) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("X", "labels", "message"),
    [
        (np.eye(3), [0, 0, 0], "Number of labels is 1"),
        (np.eye(3), [0, 1, 2], "Number of labels is 3"),
        (np.eye(3), [0, 1], "labels has shape"),
        (np.eye(3), [0, 0, np.nan], "has NaN"),
        (np.eye(3), pd.Series(["a", "a", pd.NA], dtype="string"), "labels"),
        (np.eye(3, dtype=np.float32) * 3e38, [0, 0, 1], "could overflow"),
    ],
)
def test_bad_input_is_named(X, labels, message):
    with pytest.raises((ValueError, TypeError), match=message):
        silhouette_score(X, labels)


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.coo_array])
@every_metric
def test_a_survey_has_each_fit_and_finds_the_planted_number(store, metric):
    X = store(make_blobs(60, 5, centers=3, random_state=0)[0])
    survey = survey_clusters(X, [4, 1, 3], metric=metric, random_state=0)
    survey = pickle.loads(pickle.dumps(survey))
    assert survey.n_clusters[np.nanargmax(survey.silhouette)] == 3
    assert np.isnan(survey.silhouette[1])
    model = GpuKMeans(4, metric=metric, random_state=0).fit(X)
    np.testing.assert_array_equal(survey.centers[4], model.cluster_centers_)
    assert survey.inertia[0] == model.inertia_
    assert survey.silhouette[0] == pytest.approx(silhouettes(X, model.labels_, metric).mean())


def test_a_survey_scores_a_sample_and_plots_in_order(rng):
    X = rng.normal(size=(50, 2))
    survey = survey_clusters(X, [3, 2], sample_size=20, random_state=1)
    labels = GpuKMeans(3, random_state=1).fit_predict(X)
    expected = sklearn.metrics.silhouette_score(X, labels, sample_size=20, random_state=1)
    assert survey.silhouette[0] == pytest.approx(expected)
    figure = pytest.importorskip("matplotlib.figure").Figure()
    drawn = [ax.lines[0].get_ydata() for ax in survey.plot(figure.subplots()).figure.axes]
    np.testing.assert_array_equal(drawn, [survey.inertia[::-1], survey.silhouette[::-1]])
