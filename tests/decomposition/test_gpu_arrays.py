"""NMF on CuPy arrays and torch tensors, and at sizes that only a GPU can take."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from consensus_reference import consensus, programs_and_counts
from dense_reference import assert_same_bits, relative_error
from reference import planted
from sklearn.decomposition import NMF

from cukern import GpuNMF
from cukern._linalg import CsrRows, Sparse, to_factor
from cukern._runtime import running_on
from cukern._runtime.interop import to_device, to_host
from cukern.decomposition import GpuConsensusNMF, feature_scores, nmf_restarts

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]


def model(**options):
    return GpuNMF(**{"n_components": 5, "random_state": 0, "max_iter": 20, **options})


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int16"])
def test_cupy_gives_cupy_and_numpys_bits(cupy, rng, dtype):
    X = (10 * planted(rng, 3001, 403)).astype(dtype)
    on_gpu, ours, expected = cupy.asarray(X), model(), model()
    W = ours.fit_transform(on_gpu)
    assert_same_bits(W.get(), expected.fit_transform(X))
    assert_same_bits(ours.components_, expected.components_)
    assert_same_bits(ours.transform(on_gpu[::-2]).get(), expected.transform(X[::-2]))
    assert_same_bits(ours.inverse_transform(W).get(), expected.inverse_transform(W.get()))
    assert_same_bits(on_gpu.get(), X)


def test_one_row_of_any_device_array_is_transformed_back(cupy, rng):
    ours = model()
    row = ours.fit_transform(cupy.asarray(planted(rng, 50, 20)))[7]
    foreign = SimpleNamespace(__dlpack__=row.__dlpack__, __dlpack_device__=row.__dlpack_device__)
    for given in row, foreign:
        assert_same_bits(ours.inverse_transform(given).get(), ours.inverse_transform(row.get()))


def test_a_view_that_starts_between_vectors_gives_the_same_bits(cupy, rng):
    X = planted(rng, 3000, 400).astype(np.float32)
    shifted = cupy.asarray(np.append(np.float32(0), X))[1:].reshape(X.shape)
    assert_same_bits(model().fit_transform(shifted).get(), model().fit_transform(X))


def test_torch_gives_torch_on_its_stream(torch, rng):
    arrays = planted(rng, 300, 40), rng.random((300, 5)), rng.random((5, 40))
    expected = model(init="custom").fit_transform(arrays[0], None, *arrays[1:])
    source, W, H = (torch.tensor(array).cuda() for array in arrays)
    X = torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        result = model(init="custom").fit_transform(X.copy_(source), W=W, H=H)
        assert result.is_cuda
        assert_same_bits(result.cpu().numpy(), expected)


def test_sparse_matrices_on_the_gpu_give_dense_results_there(cupy, torch, rng):
    import cupyx.scipy.sparse

    X = scipy.sparse.csr_matrix(planted(rng, 300, 90, density=0.2))
    expected = model().fit_transform(X)
    assert_same_bits(model().fit_transform(cupyx.scipy.sparse.csr_matrix(X)).get(), expected)
    tensor = torch.tensor(X.toarray()).cuda().to_sparse_csr()
    assert_same_bits(model().fit_transform(tensor).cpu().numpy(), expected)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", [(20_000, 600), (3000, 2100), (3000, 50), (100, 1400)])
def test_float32_on_tensor_cores_stops_within_five_percent_of_float64(rng, shape, seed):
    X = rng.poisson(4 * planted(rng, *shape)).astype(np.float32)
    options = {"init": "random", "random_state": seed, "max_iter": 3000, "tol": 1e-5}
    narrow, wide = (model(**options).fit(X.astype(dtype)) for dtype in ("float32", "float64"))
    assert wide.n_iter_ < 3000
    assert narrow.n_iter_ == pytest.approx(wide.n_iter_, rel=0.05)


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("solver", "beta"), [("cd", 2), ("mu", 1)])
def test_a_fit_across_many_blocks_is_scikit_learns_and_repeats(rng, store, solver, beta):
    X = store(planted(rng, 9000, 700, rank=30, density=0.2))
    options = {
        "n_components": 20,
        "solver": solver,
        "beta_loss": beta,
        "max_iter": 5,
        "random_state": 0,
    }
    W = GpuNMF(**options).fit_transform(X)
    assert relative_error(W, NMF(**options).fit_transform(X)) < 1e-8
    assert_same_bits(GpuNMF(**options).fit_transform(X), W)


@pytest.mark.parametrize(
    ("shape", "density", "rank", "beta"),
    [
        pytest.param((20_011, 1999), 1, 13, 2, id="one read, rows between vectors"),
        pytest.param((50_021, 500), 1, 7, 2, id="one read, several teams"),
        pytest.param((20_011, 700), 1, 50, 1, id="divided on tensor cores"),
        pytest.param((30_011, 4001), 0.05, 12, 2, id="bands"),
        pytest.param((30_011, 4001), 0.08, 40, 2, id="bands, two panels"),
        pytest.param((9001, 700), 0.4, 70, 2, id="made dense"),
    ],
)
def test_large_float32_iterations_are_scikit_learns_and_repeat(rng, shape, density, rank, beta):
    X = planted(rng, *shape, rank=30, density=density).astype(np.float32)
    X = scipy.sparse.csr_array(X) if density < 1 else X
    W, H = (rng.random(each, np.float32) for each in ((shape[0], rank), (rank, shape[1])))
    solver = {"solver": "cd" if beta == 2 else "mu", "beta_loss": beta}
    ours, theirs = (kind(rank, init="custom", max_iter=3, **solver) for kind in (GpuNMF, NMF))
    result = ours.fit_transform(X, W=W / 4, H=H / 4)
    expected = theirs.fit_transform(X.astype(float), W=W / np.float64(4), H=H / np.float64(4))
    assert relative_error(result, expected) < 1e-3
    assert relative_error(ours.components_, theirs.components_) < 1e-3
    assert_same_bits(ours.fit_transform(X, W=W / 4, H=H / 4), result)


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_wide_batch_stops_as_single_fits_do_and_changes_no_bits(rng, store, dtype):
    X = store(rng.poisson(4 * planted(rng, 9000, 700, density=0.3)).astype(dtype))
    options = {"init": "random", "tol": 1e-3, "max_iter": 1000}
    together, picked = nmf_restarts(X, 5, seeds=range(100), **options), [0, 41, 99]
    apart = nmf_restarts(X, 5, seeds=picked, **options)
    for name, values in vars(apart).items():
        assert_same_bits(values, getattr(together, name)[picked])
    single = [model(random_state=seed, **options).fit(X) for seed in picked]
    slack = 0.05 if dtype == "float32" else 0
    assert apart.n_iter == pytest.approx([fit.n_iter_ for fit in single], rel=slack)
    assert apart.reconstruction_err == pytest.approx(
        [fit.reconstruction_err_ for fit in single], 1e-5
    )


def test_a_consensus_of_many_restarts_is_that_of_scikit_learns_steps(rng):
    X, options = programs_and_counts(rng, 500, 300, 6)[1], {"n_restarts": 40, "random_state": 1}
    ours, theirs = GpuConsensusNMF(6, **options).fit(X), consensus(X, 6, **options)
    assert relative_error(ours.components_, theirs.H) < 1e-8
    assert ours.stability_ == pytest.approx(theirs.stability, abs=1e-6)


def test_a_consensus_of_gpu_arrays_stays_there_with_numpys_bits(to_gpu, rng):
    X = programs_and_counts(rng, 3000, 400)[1].astype(np.float32)
    on_gpu = to_gpu(X)
    ours, expected = (GpuConsensusNMF(3, n_restarts=20, random_state=0) for _ in range(2))
    usages, W = ours.fit_transform(on_gpu), expected.fit_transform(X)
    again = ours.fit_transform(on_gpu, spectra=to_gpu(ours.spectra_))
    pairs = (usages, W), (again, W), (feature_scores(on_gpu, usages), feature_scores(X, W))
    for result, on_host in pairs:
        assert type(result) is type(on_gpu)
        assert_same_bits(to_host(result), on_host)


@pytest.mark.usefixtures("room_for_huge")
class TestMoreThanTwoBillionValues:
    """The matrix is an outer product, which one iteration at rank 1 finds exactly."""

    @pytest.mark.parametrize(("solver", "beta"), [("cd", 2), ("mu", 1)])
    def test_dense(self, cupy, rng, solver, beta):
        left, right = (1 + rng.random(side, np.float32) for side in (1_100_000, 2000))
        X = cupy.outer(cupy.asarray(left), cupy.asarray(right))
        fitted = model(n_components=1, init="random", solver=solver, beta_loss=beta, max_iter=2)
        W = fitted.fit_transform(X).get()
        assert relative_error(W[-9:] @ fitted.components_, np.outer(left[-9:], right)) < 1e-5
        assert fitted.reconstruction_err_ < 1e-5 * np.linalg.norm(left) * np.linalg.norm(right)

    def test_sparse(self, cupy, rng):
        left, right = (1 + rng.random(side, np.float32) for side in (1_100_000, 2000))
        values = cupy.outer(cupy.asarray(left), cupy.asarray(right)).ravel()
        columns = cupy.tile(cupy.arange(2000, dtype=np.int32), len(left))
        with running_on() as device:
            starts = device.upload(2000 * np.arange(len(left) + 1))
            arrays = (to_device(array, array.dtype) for array in (values, columns))
            matrix = Sparse(CsrRows(*arrays, starts, 2000))
            for side, mine, theirs in (matrix, left, right), (matrix.T, right, left):
                product = device.download(side @ to_factor(theirs[:, None], np.float32))[:, 0]
                assert relative_error(product, mine * (theirs.astype(float) @ theirs)) < 1e-5


def test_a_fit_takes_a_few_copies_of_the_factors_and_none_of_x(cupy):
    X, pool = cupy.ones((200_000, 1000), np.float32), cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        model(n_components=32, init="random").fit_transform(X)
    assert pool.total_bytes() < 10 * 200_000 * 32 * 4 < X.nbytes
