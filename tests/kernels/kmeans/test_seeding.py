import numpy as np
import pytest
import scipy.sparse
import sklearn.cluster
from kmeans_paths import AWKWARD, as_many_rows
from numpy.testing import assert_array_equal
from reference import blobs, distances, nearest, thinned

from cukern import GpuKMeans
from cukern.cluster import kmeans_plusplus
from cukern.cluster._launch.potentials import Potentials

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


@pytest.mark.parametrize("sparse", [False, True])
def test_replayed_steps_pick_scikit_learns_seeds(rng, sparse):
    rows = thinned(rng, blobs(rng, 200, 7, 6), 0.7) if sparse else blobs(rng, 200, 7, 6)
    expected = sklearn.cluster.kmeans_plusplus(rows, 14, random_state=3)[1]
    assert_array_equal(kmeans_plusplus(rows, 14, random_state=3)[1], expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_fit_from_the_float16_copy_alone_finds_distant_blobs(rng, metric):
    rows = blobs(rng, 333, 19, 4, spread=30).astype(np.float32)
    options = {"metric": metric, "n_init": 2, "random_state": 0}
    model = GpuKMeans(4, init="k-means||", storage_dtype="float16", **options).fit(rows)
    assert_array_equal(model.labels_, nearest(rows, model.cluster_centers_, metric))
    expected = sklearn.cluster.KMeans(4, n_init=5, random_state=0).fit_predict(rows)
    assert len(set(zip(model.labels_, expected, strict=True))) == 4


@pytest.fixture
def pools(device, monkeypatch):
    """Seed from pools, and list each one's candidates, rejections and winners."""
    found, add_winners = [], Potentials.add_winners

    def recorded(self, pool, winners):
        add_winners(self, pool, winners)
        rejects = device.download(pool.rejects) if pool.rejects else None
        found.append((device.download(pool.rows), rejects, device.download(winners)))

    as_many_rows(monkeypatch)
    monkeypatch.setattr(Potentials, "add_winners", recorded)
    return found


@pytest.mark.usefixtures("pools")
def test_pools_seed_each_of_a_few_distant_blobs(rng):
    for count in range(1, 10):
        blob = np.arange(130) % count
        rows = 1e4 * np.eye(9)[blob] + rng.normal(size=(130, 9))
        assert sorted(blob[kmeans_plusplus(rows, count, random_state=0)[1]]) == list(range(count))


def test_a_candidate_is_rejected_as_often_as_its_potential_falls(rng, pools):
    rows, chances, rejected = rng.normal(size=(200, 3)), [], 0
    seeds = list(kmeans_plusplus(rows, 150, random_state=0)[1])
    for candidates, rejects, winners in pools:
        if rejects is not None:
            drawn = distances(rows[candidates], rows[seeds[: seeds.index(winners[0])]]).min(axis=1)
            kept = distances(rows[candidates], rows[winners[winners >= 0]]).min(axis=1) / drawn
            chances += list(1 - np.minimum(kept, 1) ** 2)
            rejected += rejects[np.isin(candidates, winners)].any(axis=0).sum()
    chances = np.array(chances)
    spread = np.sqrt(chances @ (1 - chances))
    assert abs(rejected - chances.sum()) < 3.5 * spread < chances.sum() / 10


@pytest.mark.parametrize(
    ("kind", "n_rows", "n_features", "sparse"),
    [
        *((kind, 300, 11, False) for kind in AWKWARD),
        ("blobs", 7001, 3, False),
        ("blobs", 300, 150, False),
        ("blobs", 1100, 20, True),
    ],
)
def test_each_step_of_a_pool_keeps_the_best_of_its_trials(
    rng, pools, kind, n_rows, n_features, sparse
):
    rows, weights = AWKWARD[kind](rng, n_rows, n_features), 0.1 + rng.random(n_rows)
    given = scipy.sparse.csr_array(rows) if sparse else rows
    _, seeds = kmeans_plusplus(given, 24, sample_weight=weights, random_state=0, n_local_trials=3)
    assert len(set(seeds)) == 24
    assert len(pools) < 23

    closest = distances(rows, rows[seeds[:1]], "sqeuclidean")
    for candidates, rejects, winners in pools:
        waiting, total = list(range(len(candidates))), weights @ closest[:, 0]
        for winner in winners[winners >= 0]:
            trials, waiting = waiting[:3], waiting[3:]
            lowered = np.minimum(closest, distances(rows, rows[candidates[trials]], "sqeuclidean"))
            kept = list(candidates[trials]).index(winner)
            assert weights @ lowered[:, kept] <= (weights @ lowered).min() + 1e-14 * total
            closest = lowered[:, [kept]]
            waiting = [each for each in waiting if not rejects[trials[kept], each]]
