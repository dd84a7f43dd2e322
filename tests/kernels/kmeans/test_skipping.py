"""A fit that skips settled rows has the bits of one that screens every row."""

import numpy as np
import pytest
from kmeans_paths import AWKWARD, always_screening, always_skipping, assert_same_bits
from numpy.testing import assert_array_equal
from reference import blobs, distances, nearest

from cukern import GpuKMeans
from cukern._linalg import DenseRows
from cukern.cluster._algorithms.bulk import Bulk
from cukern.cluster._launch import screen, skipping
from cukern.cluster._launch.assign import DenseAssigner
from cukern.cluster._launch.rows import Space

pytestmark = [pytest.mark.usefixtures("card"), pytest.mark.filterwarnings("ignore:Number of dist")]

SPACE = Space(1.0, spherical=False, sparse=False)


def assigner_of(device, rows):
    frame = Bulk.of(rows[:63], SPACE).frame(SPACE, np.abs(rows).max())
    return DenseAssigner(DenseRows(device.upload(rows)), frame)


def wander(rng, centers, size):
    """Most centers move a little, some not at all, and two jump."""
    steps = size * rng.normal(size=centers.shape) * (rng.random((len(centers), 1)) < 0.8)
    steps[rng.integers(len(centers), size=2)] *= 300
    return centers + steps


def assert_skips_alike(monkeypatch, rows, weights=None, *, movers, **options):
    def fit():
        model = GpuKMeans(20, init="random", n_init=1, max_iter=12, tol=0, random_state=0)
        return model.set_params(**options).fit(rows, sample_weight=weights)

    always_screening(monkeypatch)
    expected = fit()
    always_skipping(monkeypatch, movers=movers)
    assert_same_bits(fit(), expected)


@pytest.mark.parametrize("movers", [False, True])
@pytest.mark.parametrize("kind", AWKWARD)
def test_skipping_changes_no_bit_of_a_fit(rng, monkeypatch, kind, movers):
    monkeypatch.setattr(screen, "REFINING_START", 0 if movers else 2**50)
    rows = AWKWARD[kind](rng, 500, 7).astype(np.float32 if movers else np.float64)
    assert_skips_alike(monkeypatch, rows, movers=movers)


@pytest.mark.parametrize(
    "options", [{"metric": "cosine"}, {"storage_dtype": "float16"}, {"n_init": 3, "max_iter": 5}]
)
def test_skipping_changes_no_bit_with_other_options(rng, monkeypatch, options):
    rows = blobs(rng, 500, 7, 9) * (rng.random((500, 1)) < 0.95)
    assert_skips_alike(monkeypatch, rows, rng.random(500), movers=False, **options)


@pytest.mark.parametrize(
    ("n_rows", "n_features", "n_centers"),
    [(1500, 5, 14), (700, 40, 100), (700, 100, 150), (400, 170, 140), (300, 530, 270)],
)
def test_the_bounds_hold_and_settle_most_rows_in_every_tiling(
    device, rng, monkeypatch, n_rows, n_features, n_centers
):
    always_skipping(monkeypatch, movers=True)
    centers = rng.normal(size=(n_centers, n_features))
    rows = centers[rng.integers(n_centers, size=n_rows)] + rng.normal(size=(n_rows, n_features)) / 4
    assigner, labels = assigner_of(device, rows), device.empty(n_rows, np.int32)
    for _ in range(4):
        centers = wander(rng, centers, 0.003)
        assigner.assign(SPACE.upload(centers), labels)
        assert_array_equal(device.download(labels), nearest(rows, centers))
    exact = np.sort(distances(rows, centers), axis=1) * assigner.frame.zoom
    bounds = assigner.screen._skipper._bounds
    assert (device.download(bounds.upper) >= exact[:, 0]).all()
    assert (device.download(bounds.lower) <= exact[:, 1]).all()
    assert assigner.screen.skipped_rows > (n_rows / 2 if n_centers > 16 else 0)


def test_skipping_pauses_where_it_does_not_pay(device, rng, monkeypatch):
    always_screening(monkeypatch)
    monkeypatch.setattr(skipping, "LEAST_WORK", 0)
    assigner = assigner_of(device, rng.normal(size=(90, 9)))
    labels, attempts = device.empty(90, np.int32), 0
    for _ in range(150):
        assigner.assign(SPACE.upload(rng.normal(size=(5, 9))), labels)
        attempts += assigner.screen._is_skipping
    assert attempts == 2
