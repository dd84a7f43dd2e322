"""Small runs that go side by side in one launch have the bits of runs that are made in turn."""

import numpy as np
import pytest
from kmeans_paths import AWKWARD, assert_same_bits, one_run_at_a_time
from reference import blobs

from cukern import GpuKMeans
from cukern.cluster._algorithms.side_by_side import SideBySide

pytestmark = [
    pytest.mark.usefixtures("device"),
    pytest.mark.filterwarnings("ignore:Number of dist"),
]


def assert_alike_in_turn(monkeypatch, rows, weights=None, **options):
    """Return how many of the runs side by side failed."""
    model = GpuKMeans(11, n_init=3, max_iter=9, random_state=2).set_params(**options)
    made, run = [], SideBySide.run

    def counted(*arguments):
        made.extend(result := run(*arguments))
        return result

    monkeypatch.setattr(SideBySide, "run", counted)
    together = GpuKMeans(**model.get_params()).fit(rows, sample_weight=weights)
    assert len(made) == model.n_init
    one_run_at_a_time(monkeypatch)
    assert_same_bits(together, model.fit(rows, sample_weight=weights))
    return sum(each is None for each in made)


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_data(rng, monkeypatch, kind):
    assert_alike_in_turn(monkeypatch, AWKWARD[kind](rng, 150, 13).astype(np.float32), init="random")


@pytest.mark.parametrize(
    "options", [{}, {"init": "k-means||"}, {"tol": 0.03}, {"label_tol": 0.05}, {"max_iter": 1}]
)
def test_every_start_and_stop(rng, monkeypatch, options):
    rows = blobs(rng, 1100 if not options else 200, 5, 4)
    assert not assert_alike_in_turn(monkeypatch, rows, 0.1 + rng.random(len(rows)), **options)


def test_a_run_that_meets_an_empty_cluster_is_made_again(rng, monkeypatch):
    rows = blobs(rng, 40, 3, 4).repeat(4, axis=0)
    assert 0 < assert_alike_in_turn(monkeypatch, rows, init="random", n_init=7) < 7


def test_an_endless_run_comes_back_to_the_host(rng, monkeypatch):
    options = {"n_clusters": 2, "n_init": 1, "max_iter": 1002, "tol": 0, "label_tol": None}
    assert assert_alike_in_turn(monkeypatch, blobs(rng, 32, 1, 2), **options) == 1
