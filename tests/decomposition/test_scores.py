"""feature_scores, against least squares on SciPy's z-scores."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from dense_reference import assert_same_bits
from numpy.testing import assert_allclose
from reference import planted
from scipy.stats import zscore

from cukern._shards import budget
from cukern.decomposition import feature_scores

storages = pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csc_array, pd.DataFrame])


@pytest.fixture
def usages(rng):
    return rng.dirichlet([0.3] * 4, 700)


def expected_for(X, usages):
    return np.linalg.lstsq(usages, zscore(X.astype(float)))[0]


@storages
@pytest.mark.parametrize("dtype", ["float64", "float32", "int16"])
def test_blocks_of_rows_give_the_whole_matrixs_scores(rng, monkeypatch, usages, store, dtype):
    monkeypatch.setattr(budget, "BLOCK_BYTES", 1)
    X = (20 * planted(rng, 700, 19, density=0.4) * np.c_[np.linspace(-1, 3, 700)]).astype(dtype)
    scores = feature_scores(store(X), usages)
    assert scores.dtype == ("f4" if dtype == "float32" else "f8")
    assert_allclose(scores, expected_for(X, usages), 1e-7 * (dtype == "float32"), atol=1e-13)
    assert_same_bits(feature_scores(store(X), pd.DataFrame(usages)), scores)


@storages
def test_scores_do_not_depend_on_a_features_origin_or_unit(rng, usages, store):
    X = rng.poisson(3, (700, 6))
    moved = (X + 10.0 ** np.arange(2, 8)) * 2.0 ** np.arange(-300, 300, 100)
    assert_allclose(feature_scores(store(moved), usages), expected_for(X, usages), atol=1e-8)


def test_programs_of_any_scale_are_resolved(rng, usages):
    X, scales = rng.poisson(3, (700, 6)), np.array([1e-200, 1e-9, 1, 1e200])
    scores = feature_scores(X, usages * scales)
    assert_allclose(scores * scales[:, None], expected_for(X, usages), atol=1e-13)


@storages
def test_constant_features_and_unused_programs_score_zero(rng, usages, store):
    X = np.column_stack([np.zeros(700), np.full(700, 0.1), rng.random(700)])
    scores = feature_scores(store(X), np.insert(usages, 1, 0, axis=1))
    expected = np.pad(np.insert(expected_for(X[:, 2:], usages), 1, 0, axis=0), [(0, 0), (2, 0)])
    assert_allclose(scores, expected, atol=1e-13)
    assert not scores[:, :2].any()
    assert not scores[1].any()


@pytest.mark.parametrize(
    ("X", "usages", "message"),
    [
        (np.ones((4, 3)), np.ones((3, 4)), "X has 4 samples and usages has 3"),
        (np.ones((0, 3)), np.ones((0, 2)), "at least 1"),
        (np.ones((4, 3)), np.ones(4), "2D array"),
        (np.full((4, 3), np.nan), np.ones((4, 2)), "X contains NaN"),
        (np.ones((4, 3)), np.full((4, 2), np.inf), "usages contains infinity"),
        (np.eye(4) * 1e200, np.ones((4, 2)), "Rescale X"),
        (np.eye(4) * 1e-200, np.ones((4, 2)), "Rescale X"),
    ],
)
def test_bad_input_is_refused(X, usages, message):
    with pytest.raises(ValueError, match=message):
        feature_scores(X, usages)
