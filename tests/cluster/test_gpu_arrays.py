"""k-means on CuPy arrays and torch tensors, beyond what the contract asks of every op."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from reference import blobs, nearest, thinned

from cukern import GpuKMeans
from cukern.cluster import assign_clusters, k_means, kmeans_plusplus

pytestmark = pytest.mark.gpu


@pytest.fixture
def rows(rng):
    return blobs(rng, 3001, 19, 7).astype(np.float32)


def fit(rows, weights=None, **options):
    return GpuKMeans(7, random_state=0, **options).fit(rows, sample_weight=weights)


@pytest.mark.parametrize(
    "dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, np.int16]
)
@pytest.mark.parametrize("storage", [None, "float16"])
def test_cupy_gives_cupy_and_numpys_bits(cupy, rng, rows, dtype, storage):
    rows, weights = rows.astype(dtype), rng.random(len(rows))
    on_gpu = cupy.asarray(rows)
    model = fit(on_gpu, cupy.asarray(weights), storage_dtype=storage)
    expected = fit(rows, weights, storage_dtype=storage)
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_, strict=True)
    assert_array_equal(model.labels_.get(), expected.labels_)
    assert_array_equal(model.transform(on_gpu).get(), expected.transform(rows), strict=True)
    assert on_gpu.get().tobytes() == rows.tobytes()


@pytest.mark.parametrize("name", ["float64", "float32", "float16", "bfloat16"])
def test_torch_gives_torch_and_the_bits_of_a_host_tensor(torch, rows, name):
    tensor = torch.from_numpy(rows).to(getattr(torch, name))
    on_gpu = tensor.cuda()
    model, expected = fit(on_gpu, init=on_gpu[:7]), fit(tensor, init=tensor[:7])
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_, strict=True)
    assert torch.equal(model.labels_, expected.labels_.cuda())
    results = [*k_means(on_gpu, 3)[:2], *kmeans_plusplus(on_gpu, 3), model.transform(on_gpu)]
    results += assign_clusters(on_gpu, rows[:3], return_distance=True)
    assert all(result.device == on_gpu.device for result in results)


def test_sparse_device_matrices_give_device_labels(cupy, torch, rng, rows):
    import cupyx.scipy.sparse

    matrix = thinned(rng, rows)
    expected = fit(matrix).labels_
    assert_array_equal(fit(cupyx.scipy.sparse.csr_matrix(matrix)).labels_.get(), expected)
    tensor = torch.from_numpy(matrix.toarray()).cuda().to_sparse_csr()
    assert torch.equal(fit(tensor).labels_, torch.from_numpy(expected).cuda())


@pytest.mark.parametrize("per_thread", [False, True])
def test_a_large_upload_works_on_any_cupy_stream(cupy, rng, per_thread):
    rows = rng.normal(size=(200_000, 16))
    with cupy.cuda.Stream.ptds if per_thread else cupy.cuda.Stream(non_blocking=True):
        assert_array_equal(assign_clusters(rows, rows[:5]), nearest(rows, rows[:5]))


def test_a_pickle_holds_no_device_array(cupy, torch, rows):
    for on_gpu in (cupy.asarray(rows), torch.from_numpy(rows).cuda()):
        model = fit(on_gpu, init=on_gpu[:7])
        stored = pickle.dumps(model)
        assert b"cupy" not in stored
        assert b"torch" not in stored
        assert_array_equal(pickle.loads(stored).labels_, model.labels_.tolist())
        assert_array_equal(model.as_sklearn().labels_, model.labels_.tolist())


def test_bad_device_arrays_are_named(cupy, rows, monkeypatch):
    on_gpu = cupy.asarray(rows)
    with pytest.raises(ValueError, match=r"X must be a 2D array, got shape \(19,\)"):
        fit(on_gpu[0])
    with pytest.raises(TypeError, match="X must hold real numbers, got dtype complex64"):
        fit(on_gpu.astype(np.complex64))
    with pytest.raises(ValueError, match="X contains NaN"):
        fit(on_gpu * np.nan)
    monkeypatch.setenv("CUKERN_DEVICE", "cpu")
    with pytest.raises(ValueError, match="input is on a GPU, but cukern is using the cpu device"):
        fit(on_gpu)
