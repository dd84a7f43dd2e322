"""Centers that stay on the device between calls: `pack_centers`, and an estimator's own."""

import copy
import gc
import pickle

import dask.array
import numpy as np
import pytest
import scipy.sparse
from memory import watching_memory
from numpy.testing import assert_array_equal
from reference import blobs, near_ties, nearest

from cukern import GpuKMeans
from cukern.cluster import assign_clusters, pack_centers
from cukern.cluster._algorithms import packed
from cukern.cluster._launch.packing import Panels


@pytest.fixture
def packings(monkeypatch):
    """The number of centers in each float16 copy that is made."""
    counts, of_centers = [], Panels.of_centers

    def counted(centers, *arguments, **options):
        counts.append(len(centers))
        return of_centers(centers, *arguments, **options)

    monkeypatch.setattr(Panels, "of_centers", counted)
    return counts


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    "store",
    [np.asarray, scipy.sparse.csr_array, dask.array.from_array, lambda x: x.reshape(2, 50, 9)],
    ids=["dense", "sparse", "dask", "batch"],
)
def test_packed_centers_give_the_labels_of_the_centers_as_they_were(rng, store, metric):
    centers, rows = blobs(rng, 30, 9, 4), blobs(rng, 100, 9, 4)
    expected, snapshot = nearest(rows, centers, metric), pack_centers(centers, metric=metric)
    centers[:] = 1
    assert_array_equal(np.ravel(assign_clusters(store(rows), snapshot, metric=metric)), expected)


def test_centers_are_packed_once_for_rows_of_any_size(rng, packings):
    centers = blobs(rng, 30, 9, 4)
    snapshot = pack_centers(centers)
    for size in 1e-9, 1, 7, 1e9:
        rows = size * near_ties(rng, centers, 40)
        assert_array_equal(assign_clusters(rows, snapshot), nearest(rows, centers))
    assert packings == [30]


def test_packed_centers_refuse_another_metric_other_features_and_pickling(rng):
    snapshot = pack_centers(blobs(rng, 5, 9, 4), metric="cosine")
    assert repr(copy.deepcopy(snapshot)) == "PackedCenters(shape=(5, 9), metric='cosine')"
    with pytest.raises(ValueError, match="metric is 'euclidean', but centers were packed for 'cos"):
        assign_clusters(np.ones((3, 9)), snapshot)
    with pytest.raises(ValueError, match=r"centers has shape \(5, 9\), but needs the 8 features"):
        assign_clusters(np.ones((3, 8)), snapshot, metric="cosine")
    with pytest.raises(TypeError, match="pack them again"):
        pickle.dumps(snapshot)
    with pytest.raises(ValueError, match="Row 1 of centers is zero"):
        pack_centers([[1.0], [0.0]], metric="cosine")


@pytest.mark.parametrize("piece_bytes", [100, 2**22])
def test_predict_packs_again_only_when_the_model_has_changed(
    rng, packings, monkeypatch, piece_bytes
):
    monkeypatch.setattr(packed, "_PIECE_BYTES", piece_bytes)
    rows, model = blobs(rng, 100, 9, 4), GpuKMeans(30)

    def assert_follows(times_packed):
        for _ in range(2):
            expected = nearest(rows, model.cluster_centers_, model.metric)
            assert_array_equal(model.predict(rows), expected)
        assert len(packings) == times_packed

    model.cluster_centers_ = blobs(rng, 30, 9, 4)
    assert_follows(1)
    model.cluster_centers_[-1] = rows[0]
    assert_follows(2)
    model.cluster_centers_ = model.cluster_centers_.copy()
    assert_follows(2)
    model.cluster_centers_ = model.cluster_centers_[:20]
    assert_follows(3)
    model.set_params(metric="cosine")
    assert_follows(4)
    model.cluster_centers_[3, 3] = np.nan
    with pytest.raises(ValueError, match="cluster_centers_ contains NaN"):
        model.predict(rows)


def test_an_estimators_packed_centers_go_with_it(rng):
    rows = blobs(rng, 100, 9, 4)
    model = GpuKMeans(4, random_state=0).fit(rows)
    stored = pickle.dumps(model)
    with watching_memory() as memory:
        model.predict(rows)
        assert pickle.dumps(model) == stored
        assert memory.held() > 0
        del model
        gc.collect()
    assert memory.held() == 0
