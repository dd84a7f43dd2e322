"""The kernels that select, scale and split counts."""

import numpy as np
import pytest
import scipy.sparse
from scipy import stats

from cukern._shards import check_matrix
from cukern.decomposition._consensus.counts import read_counts, scaled, split
from cukern.decomposition._consensus.moments import feature_moments
from cukern.decomposition._programs.genes import per_million

every_kind = pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])


def read(values, features=None, max_memory=None):
    return read_counts(check_matrix(values, "X"), features, max_memory)


@every_kind
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_features_are_taken_in_any_order_and_scaled(device, rng, kind, dtype):
    X, features = rng.poisson(0.7, (19, 101)), rng.permutation(101)[:70]
    X[4] = 0
    counts = read(kind(X), features)
    assert (counts.values.nnz, counts.has_fractions) == (np.count_nonzero(X[:, features]), False)
    np.testing.assert_array_equal(counts.totals, X.sum(axis=1))
    by_feature, by_row = rng.random(70), rng.random(19)
    expected = (X[:, features] * by_row[:, None] * by_feature).astype(dtype)
    result = scaled(counts, by_feature, np.dtype(dtype), None, by_row)
    np.testing.assert_array_equal(result.toarray(), expected, strict=True)
    assert read(kind(X + 0.5 * (X.max() == X))).has_fractions


@every_kind
def test_rows_are_scaled_to_their_total_as_they_are_loaded(device, rng, kind):
    X = rng.poisson(0.7, (19, 101)).astype(float)
    X[4] = 0
    given = kind(X.copy())
    tpm = 1e6 * X / np.maximum(X.sum(axis=1, keepdims=True), 1)
    means, deviations, _ = feature_moments(per_million(check_matrix(given, "X")))
    np.testing.assert_allclose([means, deviations], [tpm.mean(axis=0), tpm.std(axis=0)])
    assert (given != X).sum() == 0


@pytest.mark.parametrize(("count", "share"), [(1, 0.5), (5, 0.2), (33, 0.9), (700, 0.01)])
def test_a_split_is_binomial_whatever_the_blocks(device, count, share):
    X = np.full((300, 20), count)
    rest, held = (
        each.values.toarray() for each in split(read(X), share, np.random.default_rng(0), None)
    )
    np.testing.assert_array_equal(rest + held, X)
    cuts = np.unique(stats.binom.ppf([0.05, 0.3, 0.5, 0.7], count, share).clip(max=count - 1))
    expected = np.diff([0, *stats.binom.cdf(cuts, count, share), 1]) * X.size
    assert stats.chisquare(np.bincount(np.searchsorted(cuts, held.ravel())), expected).pvalue > 1e-3
    for neighbors in np.roll(held, 1, 0), np.roll(held, 1, 1):
        assert stats.pearsonr(held.ravel(), neighbors.ravel()).pvalue > 1e-3
    streamed = split(read(X), share, np.random.default_rng(0), 180_000)[1]
    np.testing.assert_array_equal(streamed.values.toarray(), held)
