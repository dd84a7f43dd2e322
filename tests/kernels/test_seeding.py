import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_array_equal
from reference import blobs, nearest, thinned

from cukern import GpuKMeans
from cukern.cluster import kmeans_plusplus

pytestmark = pytest.mark.usefixtures("card")


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("n_rows", "n_features", "trials"), [(9001, 2, None), (300, 150, 1), (600, 20, 19)]
)
def test_plusplus_picks_scikit_learns_seeds(rng, sparse, n_rows, n_features, trials):
    rows = blobs(rng, n_rows, n_features, 6)
    rows = thinned(rng, rows, 0.7) if sparse else rows
    weights = rng.random(n_rows) * (rng.random(n_rows) < 0.8)
    options = {"random_state": 3, "sample_weight": weights, "n_local_trials": trials}
    centers, indices = kmeans_plusplus(rows, 5, **options)
    expected_centers, expected_indices = sklearn.cluster.kmeans_plusplus(rows, 5, **options)
    assert_array_equal(indices, expected_indices)
    assert_array_equal(centers, expected_centers)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_fit_from_the_float16_copy_alone_finds_distant_blobs(rng, metric):
    rows = blobs(rng, 333, 19, 4, spread=30).astype(np.float32)
    options = {"metric": metric, "n_init": 2, "random_state": 0}
    model = GpuKMeans(4, init="k-means||", storage_dtype="float16", **options).fit(rows)
    assert_array_equal(model.labels_, nearest(rows, model.cluster_centers_, metric))
    expected = sklearn.cluster.KMeans(4, n_init=5, random_state=0).fit_predict(rows)
    assert len(set(zip(model.labels_, expected, strict=True))) == 4
