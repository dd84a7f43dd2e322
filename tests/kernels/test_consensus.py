"""The kernels that compare and merge spectra, and that score features."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import planted
from scipy.spatial.distance import cdist
from scipy.stats import zscore
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import normalize

from cukern._linalg import Stack
from cukern._runtime import running_on
from cukern._shards import check_matrix
from cukern.decomposition import GpuNMF, feature_scores
from cukern.decomposition._consensus import spectra as module
from cukern.decomposition._consensus.spectra import Spectra
from cukern.decomposition._nmf.init import start
from cukern.decomposition._nmf.setup import load_whole


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 2e-7), (np.float64, 2e-15)])
@pytest.mark.parametrize(("n_rows", "n_features", "rank"), [(1, 2, 1), (301, 70, 5), (9, 1100, 8)])
def test_restarts_start_from_numpys_draws(rng, dtype, rtol, n_rows, n_features, rank):
    X, seeds = 1 + rng.random((n_rows, n_features)).astype(dtype), [0, 12345, 2**32 - 1]
    stack = Stack(rank, len(seeds), batched=True)
    with running_on() as device:
        data = load_whole(GpuNMF(), check_matrix(X, "X"))
        W, Ht = (
            stack.split(device.download(each)) for each in start(data, stack, "random", "cd", seeds)
        )
    for member, seed in enumerate(seeds):
        random = np.random.RandomState(seed)
        for found in Ht[member].T, W[member]:
            expected = np.sqrt(data.mean / rank) * np.abs(random.standard_normal(found.shape))
            assert_allclose(found, expected, rtol=rtol)


def noisy_spectra(rng, n_restarts, rank, n_features):
    """Copies of some programs at many scales, with ties and zeros among their values."""
    programs = rng.random((rank, n_features)) ** 4
    copies = (programs + 0.05 * rng.normal(size=(n_restarts, rank, n_features))).clip(0)
    copies[1:3] = copies[0]
    return copies * 10 ** rng.uniform(-9, 9, (n_restarts, rank, 1))


def kmeans_labels(units, rank):
    return KMeans(rank, n_init=10, random_state=1).fit_predict(units)


@pytest.mark.parametrize("neighbors", [1, 2, 7, 200])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_densities_and_stability_are_scipys_and_scikit_learns(rng, monkeypatch, dtype, neighbors):
    monkeypatch.setattr(module, "_BLOCK_VALUES", 1)
    values = noisy_spectra(rng, 23, 3, 37).astype(dtype)
    units = normalize(values.reshape(-1, 37).astype(float))
    with running_on():
        stability, densities = Spectra(values).agreement(neighbors)
    distances = cdist(units, units)
    expected = np.sort(distances)[:, 1 : neighbors + 1].mean(axis=1)
    assert_allclose(densities, expected.reshape(23, 3), rtol=1e-13, atol=1e-15)
    theirs = silhouette_score(distances, kmeans_labels(units, 3), metric="precomputed")
    assert stability == pytest.approx(theirs, rel=1e-13)


def test_a_cluster_of_one_has_a_silhouette_of_zero(rng):
    values = np.ones((4, 2, 5)) + 0.01 * rng.random((4, 2, 5))
    values[2, 1] = [1, 0, 0, 0, 0]
    units = normalize(values.reshape(8, 5))
    with running_on():
        stability = Spectra(values).agreement(1).stability
    assert stability == pytest.approx(silhouette_score(units, np.arange(8) == 5), rel=1e-9)


@pytest.mark.parametrize("share", [1, 0.8, 0.5])
def test_programs_are_numpys_medians_of_scikit_learns_clusters(rng, share):
    values, kept = noisy_spectra(rng, 12, 4, 131), rng.random((12, 4)) < share
    with running_on():
        programs = Spectra(values).programs(kept)
    units = normalize(values[kept])
    labels = kmeans_labels(units, 4)
    medians = [np.median(units[labels == cluster], axis=0) for cluster in range(4)]
    assert_allclose(programs, normalize(medians, "l1"), rtol=1e-13)
    assert_array_equal(programs == 0, np.equal(medians, 0))


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("shape", [(331, 45), (5, 300)])
def test_feature_scores_are_numpys_least_squares(rng, store, shape):
    X, usages = planted(rng, *shape, density=0.9), rng.random((shape[0], 3))
    expected = np.linalg.lstsq(usages, zscore(X))[0]
    assert_allclose(feature_scores(store(X), usages), expected, atol=1e-12)
