"""NMF on rows that are streamed from the host, against scikit-learn and the same fit in memory."""

import numpy as np
import pytest
import scipy.sparse
from dense_reference import assert_same_bits, relative_error
from memory import least_memory, watching_memory
from reference import planted
from sklearn.decomposition import NMF

from cukern import GpuNMF
from cukern._shards import Blocks

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
storages = pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])

OPTIONS = {"n_components": 4, "init": "random", "random_state": 3, "tol": 3e-2}


def in_least_memory(call, model):
    """Return what ``call(model)`` does with the least `max_memory`, which it must keep to."""
    least = least_memory(lambda limit: call(model.set_params(max_memory=limit)))
    with watching_memory() as memory:
        result = call(model.set_params(max_memory=least))
    assert memory.peak <= least
    assert memory.held() == 0
    return result


@storages
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": True, "alpha_W": 1e-3, "l1_ratio": 0.5},
        {"solver": "mu"},
        {"solver": "mu", "beta_loss": 1},
        {"solver": "mu", "beta_loss": 1.5},
        {"init": "nndsvda"},
        {"init": "nndsvdar"},
    ],
    ids=str,
)
def test_fit_and_transform_follow_scikit_learn(rng, store, options):
    X = store(planted(rng, 400, 23, density=0.7))
    ours, theirs = (kind(**{**OPTIONS, **options}) for kind in (GpuNMF, NMF))
    W = in_least_memory(lambda model: model.fit_transform(X), ours)
    assert relative_error(W, theirs.fit_transform(X)) < 1e-9
    assert relative_error(ours.components_, theirs.components_) < 1e-9
    assert ours.n_iter_ == theirs.n_iter_
    assert ours.reconstruction_err_ == pytest.approx(theirs.reconstruction_err_, rel=1e-9)
    W = in_least_memory(lambda model: model.transform(X), ours)
    assert relative_error(W, theirs.transform(X)) < 1e-9


def test_the_svd_of_a_wide_matrix_follows_scikit_learn(rng):
    X, options = planted(rng, 400, 410), {**OPTIONS, "init": "nndsvd", "max_iter": 1}
    W = in_least_memory(lambda model: model.fit_transform(X), GpuNMF(**options))
    assert relative_error(W, NMF(**options).fit_transform(X)) < 1e-9


@pytest.mark.parametrize("scale", [1, 1e20])
def test_float32_with_every_option_is_the_whole_fit_and_repeats(rng, scale):
    X, W, H = planted(rng, 500, 23), rng.random((500, 4)), rng.random((4, 23))
    X, W, H = (each.astype(np.float32) for each in (X * scale, W * scale**0.5, H * scale**0.5))
    options = {**OPTIONS, "init": "custom", "floor": 1e-6, "normalize": True, "alpha_W": 1e-4}
    whole, given = GpuNMF(**options), W.copy()
    streamed = GpuNMF(max_memory=400_000, **options)
    result = streamed.fit_transform(X, W=W, H=H)
    assert relative_error(result, whole.fit_transform(X, W=W, H=H)) < 2e-5
    assert relative_error(streamed.transform(X), whole.transform(X)) < 2e-5
    assert_same_bits(streamed.fit_transform(X, W=W, H=H), result)
    assert_same_bits(W, given)


@storages
def test_inverse_transform_keeps_to_max_memory(rng, store):
    fitted, W = GpuNMF(**OPTIONS).fit(planted(rng, 30, 23)), rng.random((700, 4))
    product = in_least_memory(lambda model: model.inverse_transform(store(W)), fitted)
    assert relative_error(product, W @ fitted.components_) < 1e-14


def test_an_iteration_is_one_pass_and_a_transform_needs_none(rng, monkeypatch):
    X, loads, loading = planted(rng, 384, 23), [], Blocks._loading
    monkeypatch.setattr(
        Blocks, "_loading", lambda *rest: loads.append(0 in rest[2]) or loading(*rest)
    )
    model = GpuNMF(**{**OPTIONS, "tol": 0})

    def passes(method, max_iter):
        loads.clear()
        in_least_memory(lambda each: getattr(each, method)(X), model.set_params(max_iter=max_iter))
        return sum(loads) / 3

    assert passes("fit", 5) - passes("fit", 2) == 3
    assert passes("transform", 5) == passes("transform", 2) == 2


def test_a_negative_value_in_the_last_block_is_refused(rng):
    X = planted(rng, 1000, 23)
    X[-1, -1] = -1
    with pytest.raises(ValueError, match="Negative values"):
        GpuNMF(max_memory=400_000, **OPTIONS).fit(X)


@pytest.mark.gpu
@storages
def test_many_large_blocks_give_the_whole_fit(cupy, rng, store):
    X = store(planted(rng, 400_000, 300, density=0.5).astype(np.float32))
    options, pool = {"n_components": 8, "max_iter": 5, "random_state": 0}, cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        W = GpuNMF(max_memory=3e8, init="random", **options).fit_transform(X)
    assert pool.total_bytes() <= 3e8
    assert relative_error(W, GpuNMF(init="random", **options).fit_transform(X)) < 1e-3
