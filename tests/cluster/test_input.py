"""Any way of holding the same values gives the same result, and bad input is named."""

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from reference import blobs, nearest
from sklearn.exceptions import NotFittedError

from cukern import GpuKMeans
from cukern.cluster import assign_clusters, k_means, kmeans_plusplus


@pytest.fixture
def rows(rng):
    return blobs(rng, 120, 5, 3).astype(np.float32)


def centers_of(rows, **options):
    return GpuKMeans(3, random_state=0).fit(rows, **options).cluster_centers_


def misaligned(rows):
    moved = np.empty(rows.nbytes + 1, np.uint8)[1:].view(rows.dtype).reshape(rows.shape)
    moved[...] = rows
    return moved


def with_duplicates(rows):
    """Each value as two halves, with the columns in falling order."""
    n_rows, width = rows.shape
    columns = np.tile(np.arange(width)[::-1], 2 * n_rows).astype(np.int64)
    data = np.tile(rows[:, ::-1] / 2, 2).ravel()
    return scipy.sparse.csr_array((data, columns, 2 * width * np.arange(n_rows + 1)), rows.shape)


@pytest.mark.parametrize(
    "hold",
    [
        np.asfortranarray,
        lambda rows: np.repeat(rows[::-1], 2, axis=1)[::-1, ::2],
        lambda rows: rows.astype(">f4"),
        misaligned,
        pd.DataFrame,
        scipy.sparse.csc_matrix,
        scipy.sparse.coo_array,
        scipy.sparse.lil_array,
        with_duplicates,
    ],
)
def test_any_layout_gives_the_result_of_a_clean_copy(rows, hold):
    assert_array_equal(centers_of(hold(rows)), centers_of(rows), strict=True)


def test_a_read_only_file_is_read_in_place(rows, tmp_path):
    np.save(tmp_path / "rows.npy", rows)
    assert_array_equal(centers_of(np.load(tmp_path / "rows.npy", mmap_mode="r")), centers_of(rows))


def test_a_sparse_matrix_is_not_tidied_behind_the_callers_back(rows):
    matrix = with_duplicates(rows)
    centers_of(matrix)
    assert_array_equal(matrix.indices, with_duplicates(rows).indices)
    assert_array_equal(matrix.data, with_duplicates(rows).data)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_gives_the_float32_centers_of_the_same_values(rows, dtype):
    rows = rows.astype(dtype)
    assert_array_equal(centers_of(rows), centers_of(rows.astype(np.float32)), strict=True)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
def test_integers_count_as_float64(rows, dtype):
    rows = np.abs(rows).round().astype(dtype)
    assert_array_equal(centers_of(rows), centers_of(rows.astype(float)), strict=True)


def test_predict_takes_the_other_float_dtype(rows):
    model = GpuKMeans(3, random_state=0).fit(rows)
    assert_array_equal(model.predict(rows.astype(float)), model.labels_)
    assert model.transform(rows.astype(float)).dtype == np.float64


@pytest.mark.parametrize("hold", [np.asarray, scipy.sparse.csr_array])
def test_no_rows_give_no_labels(rows, hold):
    model = GpuKMeans(3, random_state=0).fit(rows)
    assert model.predict(hold(rows[:0])).shape == (0,)
    assert model.transform(hold(rows[:0])).shape == (0, 3)
    assert model.score(hold(rows[:0])) == 0


def test_a_sparse_matrix_with_no_values_is_one_cluster():
    model = GpuKMeans(1).fit(scipy.sparse.csr_array((4, 3)))
    assert_array_equal(model.cluster_centers_, np.zeros((1, 3)))


@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_a_host_tensor_gives_tensors(rows, name):
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(rows).to(getattr(torch, name))
    model = GpuKMeans(3, init=tensor[:3]).fit(tensor, sample_weight=torch.ones(120))
    assert isinstance(model.cluster_centers_, np.ndarray)
    assert torch.equal(model.labels_, model.predict(tensor))
    assert_array_equal(model.labels_.numpy(), nearest(tensor.double(), model.cluster_centers_))
    assert torch.equal(model.predict(tensor.to_sparse()), model.labels_)
    results = *k_means(tensor, 3)[:2], *kmeans_plusplus(tensor, 3), model.transform(tensor)
    assert all(isinstance(result, torch.Tensor) for result in results)


def test_a_tensor_that_needs_a_gradient_is_refused(rows):
    torch = pytest.importorskip("torch")
    with pytest.raises(ValueError, match=r"X requires a gradient.*X.detach\(\)"):
        centers_of(torch.from_numpy(rows).requires_grad_())


@pytest.mark.parametrize(
    ("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")]
)
@pytest.mark.parametrize("hold", [np.asarray, np.float16, scipy.sparse.csr_array])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_values_that_are_not_finite_are_named(rows, value, word, hold, metric):
    model = GpuKMeans(3, metric=metric, max_iter=1).fit(rows)
    rows[-1, -1] = value
    for call in (model.fit, model.predict, model.transform, model.score):
        with pytest.raises(ValueError, match=f"X contains {word}"):
            call(hold(rows))
    with pytest.raises(ValueError, match=f"centers contains {word}"):
        assign_clusters(rows[:3], hold(rows))


@pytest.mark.parametrize(
    ("options", "weights", "message"),
    [
        ({"n_clusters": 121}, None, "n_samples=120 should be >= n_clusters=121"),
        ({"metric": "manhattan"}, None, "'metric' parameter .* Got 'manhattan'"),
        ({"storage_dtype": "int8"}, None, "'storage_dtype' parameter"),
        ({"label_tol": 2}, None, "'label_tol' parameter"),
        ({"init": np.full((3, 5), 1e200)}, None, "init contains .* too large for float32"),
        ({"init": np.zeros((3, 5)), "metric": "cosine"}, None, "Row 0 of init is zero"),
        ({"init": "random"}, np.arange(120) < 2, "3 rows of positive sample_weight, got 2"),
        ({}, np.ones(119), r"sample_weight has shape \(119,\), but X needs \(120,\)"),
        ({}, np.arange(120) - 1, "sample_weight must not be negative, got -1"),
        ({}, np.zeros(120), "sample_weight is all zero"),
        ({}, np.full(120, np.nan), "sample_weight contains NaN"),
    ],
)
def test_bad_arguments_are_named_and_leave_no_model(rows, options, weights, message):
    model = GpuKMeans(**{"n_clusters": 3, **options})
    with pytest.raises(ValueError, match=message):
        model.fit(rows, sample_weight=weights)
    with pytest.raises(NotFittedError):
        model.predict(rows)


def test_a_failed_fit_leaves_the_earlier_model_whole(rows):
    model = GpuKMeans(3, random_state=0).fit(rows)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.full((9, 2), np.nan))
    assert_array_equal(model.predict(rows), model.labels_)


def test_a_wrong_feature_count_is_named(rows):
    with pytest.raises(ValueError, match="X has 4 features, but GpuKMeans is expecting 5"):
        GpuKMeans(3).fit(rows).predict(rows[:, :4])
    with pytest.raises(ValueError, match=r"centers has shape \(3, 4\).* the 5 features"):
        assign_clusters(rows, rows[:3, :4])


def test_centers_that_were_set_by_hand_are_checked(rows):
    model = GpuKMeans(3, metric="cosine").fit(rows)
    model.cluster_centers_[1] = 0
    with pytest.raises(ValueError, match="Row 1 of cluster_centers_ is zero"):
        model.predict(rows)
    model.cluster_centers_ = rows[:3, :2]
    with pytest.raises(ValueError, match=r"cluster_centers_ has shape \(3, 2\)"):
        model.transform(rows)
    with pytest.raises(ValueError, match="needs at least one row"):
        assign_clusters(rows, rows[:0])


def test_assign_clusters_names_an_unknown_metric(rows):
    with pytest.raises(ValueError, match=r"metric must be .* got 'dot'"):
        assign_clusters(rows, rows[:3], metric="dot")


def test_sparse_input_that_cannot_be_used_is_named(rows):
    matrix = scipy.sparse.csr_array(rows)
    with pytest.raises(ValueError, match="storage_dtype='float16' needs a dense X"):
        GpuKMeans(3, storage_dtype="float16").fit(matrix)
    matrix.indices[7] = 5
    with pytest.raises(ValueError, match="X is a malformed sparse matrix"):
        centers_of(matrix)
