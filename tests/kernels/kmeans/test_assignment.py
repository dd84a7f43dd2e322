"""The screen and its rechecks give SciPy's float64 labels, with every card's tiles."""

import ml_dtypes
import numpy as np
import pytest
from kmeans_paths import AWKWARD
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, distances, near_ties, nearest, thinned
from sklearn.preprocessing import normalize

from cukern import GpuKMeans
from cukern._linalg import DenseRows
from cukern.cluster import assign_clusters
from cukern.cluster._algorithms.bulk import Bulk
from cukern.cluster._launch import screen
from cukern.cluster._launch.assign import DenseAssigner
from cukern.cluster._launch.packing import Frame, Panels
from cukern.cluster._launch.rows import Space

pytestmark = pytest.mark.usefixtures("card")


@pytest.mark.parametrize(
    ("n_rows", "n_features", "n_centers"),
    [
        (1, 1, 1),
        (4500, 3, 13),  # More tiles than a pipeline has stages.
        (777, 50, 100),
        (1100, 128, 300),
        (300, 170, 280),  # The rows stay in shared memory, in K tiles of unequal length.
        (257, 310, 270),
        (290, 530, 270),  # The rows are read again for each tile of centers.
        (130, 700, 9),
    ],
)
def test_labels_are_exact_in_every_tiling(rng, n_rows, n_features, n_centers):
    centers = blobs(rng, n_centers, n_features, 5)
    rows = blobs(rng, n_rows, n_features, 7)
    rows[::3] = near_ties(rng, centers, len(rows[::3]))
    assert_array_equal(assign_clusters(rows, centers), nearest(rows, centers))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_narrow_rows_are_labeled_as_they_are_stored(rng, dtype):
    centers = blobs(rng, 20, 21, 5)
    rows = near_ties(rng, centers, 300).astype(dtype)
    assert_array_equal(assign_clusters(rows, centers), nearest(rows, centers))


@pytest.mark.parametrize("sparse", [False, True])
def test_ties_go_to_the_lowest_index(rng, sparse):
    rows, centers = rng.integers(3, size=(300, 4)), rng.integers(3, size=(290, 4))
    rows = thinned(rng, rows, 0.8) if sparse else rows
    assert_array_equal(assign_clusters(rows, centers), nearest(rows, centers))


@pytest.mark.parametrize("refining_start", [0, 2**50], ids=["split-screen", "float64"])
def test_data_that_defeats_the_screen_is_still_labeled_exactly(rng, monkeypatch, refining_start):
    """With room for few shortlists, and the split screen in several batches."""
    monkeypatch.setattr(screen, "REFINING_START", refining_start)
    monkeypatch.setattr(screen, "MIN_SHORTLISTS", 1)
    monkeypatch.setattr(screen, "MIN_REFINING_BYTES", 1)
    rows, centers = np.split(blobs(rng, 670, 19, 3, spread=100), [600])
    rows[::7] = near_ties(rng, centers, len(rows[::7]))
    assert_array_equal(assign_clusters(rows, centers), nearest(rows, centers))


@pytest.mark.parametrize("refining_start", [0, 2**50], ids=["split-screen", "float64"])
@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_data_is_labeled_exactly(rng, monkeypatch, kind, refining_start):
    monkeypatch.setattr(screen, "REFINING_START", refining_start)
    rows, centers = np.split(AWKWARD[kind](rng, 420, 11), [280])
    found = distances(rows, centers, "sqeuclidean")
    own = found[np.arange(280), assign_clusters(rows, centers)]
    assert_allclose(own, found.min(axis=1), rtol=1e-15)  # SciPy adds in another order.


@pytest.mark.parametrize("refining_start", [0, 2**50], ids=["split-screen", "float64"])
@pytest.mark.parametrize("n_features", [9, 150])
def test_centers_may_be_split_among_the_blocks(rng, monkeypatch, n_features, refining_start):
    monkeypatch.setattr(screen, "LEAST_SPLIT_STEPS", 1)
    monkeypatch.setattr(screen, "REFINING_START", refining_start)
    centers = blobs(rng, 700, n_features, 3, spread=100)
    centers[600] = centers[5]
    rows = np.vstack([near_ties(rng, centers, 50), centers[::20], centers[5]])
    assert_array_equal(assign_clusters(rows, centers), nearest(rows, centers))


def test_outliers_leave_only_themselves_undecided(device, rng):
    rows = rng.normal(size=(600, 40))
    rows[::100] *= 1e12
    centers, space = rows[:140], Space(1.0, spherical=False, sparse=False)
    frame = Bulk.of(rows[:63], space).frame(space, np.abs(rows).max())
    assigner, labels = DenseAssigner(DenseRows(device.upload(rows)), frame), device.empty(600, "i4")
    assigner.assign(space.upload(centers), labels)
    assert_array_equal(device.download(labels), nearest(rows, centers))
    assert assigner.screen.undecided_rows < 30


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-12), (np.float32, 1e-7)])
@pytest.mark.parametrize("kind", AWKWARD)
@pytest.mark.parametrize("n_features", [21, 600])
def test_distances_to_all_centers_keep_their_digits(rng, kind, dtype, rtol, n_features):
    rows = AWKWARD[kind](rng, 141, n_features).astype(dtype)
    model = GpuKMeans(71)
    model.cluster_centers_ = rows[:71] * (1 + rng.integers(2, size=(71, 1)) * dtype(1e-6))
    expected = distances(rows, model.cluster_centers_)
    tiniest = np.finfo(dtype).smallest_subnormal
    assert_allclose(model.transform(rows), expected, rtol=rtol, atol=tiniest)


@pytest.mark.parametrize("spread", [1, 1e-3, 1e-7])
@pytest.mark.parametrize("decades", [2, 30])
def test_rows_of_any_length_in_one_direction_keep_their_cosines(rng, spread, decades):
    directions = rng.normal(size=21) + spread * rng.normal(size=(300, 21))
    rows = (directions * 10 ** rng.uniform(-decades, decades, (300, 1))).astype(np.float32)
    model = GpuKMeans(71, metric="cosine")
    model.cluster_centers_ = rows[:71]
    # SciPy's own cosine distance cancels, but its distance between unit vectors does not.
    units = normalize(rows / abs(rows).max(axis=1, keepdims=True).astype(float))
    expected = distances(units[71:], units[:71], "sqeuclidean") / 2
    assert_allclose(model.transform(rows[71:]), expected, rtol=1e-7)
    assert_array_equal(model.predict(rows[71:]), expected.argmin(axis=1))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("unit", [1, 1e-22, 1e-40, 1e25])
def test_each_cards_screen_of_sparse_rows_gives_the_dense_labels(card, rng, metric, unit):
    centers = thinned(rng, blobs(rng, 40, 50, 3), 0.2).toarray()
    rows = np.vstack([near_ties(rng, centers, 200), np.zeros((1, 50))])
    rows, centers = (rows * unit).astype(np.float32), centers * unit
    labels = assign_clusters(thinned(rng, rows, 1), centers, metric=metric)
    assert_array_equal(labels, assign_clusters(rows, centers, metric=metric))
    assert_array_equal(labels[:-1], nearest(rows[:-1], centers, metric))


def test_a_center_that_is_far_longer_leaves_few_more_rows_undecided(device, rng):
    rows, centers = rng.normal(size=(600, 40)), 0.3 * rng.normal(size=(140, 40))
    centers[77] *= 3000
    frame = Frame.around(device.zeros((1, 40), np.float64), 1.0, np.linalg.norm(centers[77]))
    assigner = DenseAssigner(DenseRows(device.upload(rows)), frame)
    labels = device.empty(600, np.int32)
    assigner.assign(Space(1.0, spherical=False, sparse=False).upload(centers), labels)
    assert_array_equal(device.download(labels), nearest(rows, centers))
    assert assigner.screen.undecided_rows < 20


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("split", "tightness"), [(False, 2e-3), (True, 4e-5)])
def test_the_packed_product_is_a_tight_lower_bound(device, rng, split, tightness, dtype):
    lengths, origin = 10 ** rng.uniform(-9, 0, size=(300, 1)), rng.normal(size=(1, 37))
    points = (origin + lengths * rng.normal(size=(300, 37))).astype(dtype)
    frame = Frame.around(device.upload(origin), 1.0, 10.0)
    panels = Panels.for_rows(300, 37, split=split)
    panels.pack_rows(DenseRows(device.upload(points)), frame)
    packed = Panels.of_centers(Space(1.0, False, False).upload(points), frame, 64, split=split)

    def unpack(panels):
        vec8s = device.download(panels.vec8s).astype(float).transpose(0, 2, 1, 3)
        vec8s = np.concatenate([vec8s, vec8s[:, :, -1:]], axis=2)  # The extras count twice.
        return vec8s.reshape(-1, 8 * vec8s.shape[2])[:300]

    gaps = distances(points, points, "sqeuclidean") * frame.zoom**2 / 2
    gaps -= unpack(panels) @ unpack(packed).T
    squares = (((points - origin) * frame.zoom) ** 2).sum(axis=1)
    assert (gaps >= 0).all()
    long = squares > 100
    assert (gaps <= tightness * (squares + squares[:, None]))[long][:, long].all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("n_centers", [3, 70])
def test_distances_are_scipys(rng, metric, sparse, n_centers):
    rows, centers = blobs(rng, 131, 37, 4), blobs(rng, n_centers, 37, 4)
    rows = thinned(rng, rows) if sparse else rows
    expected = distances(rows, centers, metric)
    labels, own = assign_clusters(rows, centers, metric=metric, return_distance=True)
    assert_array_equal(labels, expected.argmin(axis=1))
    assert_allclose(own, expected.min(axis=1), rtol=1e-12)
    model = GpuKMeans(n_centers, metric=metric)
    model.cluster_centers_ = centers
    assert_allclose(model.transform(rows), expected, rtol=1e-12)
