"""The walk on the centers' neighbor graph gives the labels that the screen and SciPy do."""

import numpy as np
import pytest
from kmeans_paths import AWKWARD, always_screening, assert_same_bits, one_run_at_a_time
from numpy.testing import assert_array_equal
from reference import near_ties, nearest

from cukern import GpuKMeans
from cukern.cluster import assign_clusters
from cukern.cluster._launch import assign
from cukern.cluster._launch.neighbors import walk_graph

pytestmark = [
    pytest.mark.usefixtures("device"),
    pytest.mark.filterwarnings("ignore:Number of dist"),
]


@pytest.mark.parametrize("n_centers", [1, 33, 150])
@pytest.mark.parametrize("n_features", [1, 2, 3, 4])
def test_labels_are_exact(rng, n_features, n_centers):
    """The centers lie in knots of more than a list of neighbors, and some rows far from all."""
    knots = 30 * rng.normal(size=(3, n_features))
    centers = knots[np.arange(n_centers) % 3] + rng.normal(size=(n_centers, n_features))
    rows = near_ties(rng, centers, 2401)
    rows[::5] = 100 * rng.normal(size=rows[::5].shape)
    assert_array_equal(assign_clusters(rows, centers), nearest(rows, centers))


def test_ties_go_to_the_lowest_index(rng):
    rows, centers = rng.integers(5, size=(2000, 2)) / 2, rng.integers(2, size=(120, 2)) * 2
    assert_array_equal(assign_clusters(rows, centers), nearest(rows, centers))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in AWKWARD),
        ("mostly zero", {"metric": "cosine"}),
        ("blobs", {"storage_dtype": "float16"}),
    ],
)
def test_a_fit_has_the_bits_that_the_screen_gives(rng, monkeypatch, kind, options):
    rows = AWKWARD[kind](rng, 700, 3).astype(np.float32)
    model = GpuKMeans(40, init="random", n_init=1, max_iter=4, tol=0, random_state=0, **options)
    one_run_at_a_time(monkeypatch)
    walked = GpuKMeans(**model.get_params()).fit(rows)
    always_screening(monkeypatch)
    assert_same_bits(walked, model.fit(rows))


@pytest.mark.parametrize("n_features", [5, 8])
def test_more_features_take_the_walk_once_the_screen_has_failed(rng, monkeypatch, n_features):
    rows, walks = AWKWARD["tight blobs"](rng, 700, n_features), []
    model = GpuKMeans(40, init="random", n_init=1, max_iter=4, tol=0, random_state=0)
    one_run_at_a_time(monkeypatch)
    monkeypatch.setattr(
        assign, "walk_graph", lambda *given, **named: walks.append(walk_graph(*given, **named))
    )
    walked = GpuKMeans(**model.get_params()).fit(rows)
    assert len(walks) == 4
    always_screening(monkeypatch)
    assert_same_bits(walked, model.fit(rows))
