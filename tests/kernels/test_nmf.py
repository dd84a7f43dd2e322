"""The kernels of NMF with each size of team, against two of scikit-learn's iterations."""

from itertools import product

import numpy as np
import pytest
import scipy.sparse
from dense_reference import relative_error, wide
from reference import planted
from scipy.special import kl_div
from sklearn.decomposition import NMF

from cukern._linalg import CsrRows, Dense, DenseRows, Sparse, Stack
from cukern._shards.loading import Loading
from cukern.decomposition import GpuNMF, nmf_restarts
from cukern.decomposition._nmf import divergence, normals, one_read
from cukern.decomposition._nmf.missing import Masked


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rank", [1, 11, 20, 40, 100, 200, 400, 530])
@pytest.mark.parametrize(("solver", "sparse"), [("cd", False), ("mu", True)])
def test_iterations_are_scikit_learns_at_any_rank(rng, dtype, rank, solver, sparse):
    X = planted(rng, 300 if rank < 50 else 13, 21, density=0.7).astype(dtype)
    W, H = (rng.random(shape).astype(dtype) / rank**0.5 for shape in ((len(X), rank), (rank, 21)))
    options = {"init": "custom", "solver": solver, "max_iter": 2, "tol": 0, "alpha_W": 0.01}
    ours, theirs = GpuNMF(rank, l1_ratio=0.1, **options), NMF(rank, l1_ratio=0.1, **options)
    result = ours.fit_transform(scipy.sparse.csr_array(X) if sparse else X, W=W, H=H)
    expected = theirs.fit_transform(X.astype(float), W=W.astype(float), H=H.astype(float))
    tolerance = 1e-4 if dtype == "float32" else 1e-12
    assert relative_error(result, expected) < tolerance
    assert relative_error(ours.components_, theirs.components_) < tolerance
    assert ours.reconstruction_err_ == pytest.approx(theirs.reconstruction_err_, rel=tolerance)


@pytest.mark.parametrize("rank", [1, 10, 19, 530])
@pytest.mark.parametrize(("solver", "beta"), [("cd", 2), ("mu", 2), ("mu", 0.5)])
@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
def test_each_member_of_a_batch_iterates_as_scikit_learn_does(rng, rank, solver, beta, store):
    X = store(planted(rng, 400 if rank < 50 else 13, 21, density=0.7))
    options = {"init": "random", "solver": solver, "beta_loss": beta, "max_iter": 2, "tol": 0}
    result = nmf_restarts(X, rank, seeds=range(3), **options)
    for seed in range(3):
        theirs = NMF(rank, random_state=seed, **options).fit(X)
        assert relative_error(result.components[seed], theirs.components_) < 1e-11
        assert result.reconstruction_err[seed] == pytest.approx(theirs.reconstruction_err_, 1e-7)


@pytest.mark.parametrize(
    ("rank", "n_features"),
    [(1, 16), (5, 65), (16, 190), (11, 256), (9, 700), (3, 2047), (13, 63), (8, 128), (14, 1500)],
)
def test_iterations_in_one_read_are_scikit_learns(card, rng, monkeypatch, rank, n_features):
    monkeypatch.setattr(one_read, "LEAST_VALUES", 0)
    X = planted(rng, 531 if n_features < 100 else 43, n_features, density=0.7).astype(np.float32)
    W, H = (rng.random(each, np.float32) / rank for each in ((len(X), rank), (rank, n_features)))
    options = {"init": "custom", "max_iter": 2, "tol": 0, "alpha_W": 0.01, "l1_ratio": 0.1}
    ours, theirs = GpuNMF(rank, **options), NMF(rank, **options)
    result = ours.fit_transform(X, W=W, H=H)
    expected = theirs.fit_transform(X.astype(float), W=W.astype(float), H=H.astype(float))
    assert relative_error(result, expected) < 1e-4
    assert relative_error(ours.components_, theirs.components_) < 1e-4


def divergence_terms(X, model, beta):
    if beta == 0:
        return X / model - np.log(X / model) - 1
    if beta in (1, 2):
        return kl_div(X, model) if beta == 1 else (X - model) ** 2 / 2
    return (X**beta + (beta - 1) * model**beta - beta * X * model ** (beta - 1)) / beta / (beta - 1)


@pytest.mark.parametrize(
    ("beta", "rank", "storage"),
    [
        *product([1, 2], [3, 40, 530], ["dense", "sparse"]),
        *product([0.5, 1.02, 1.5, 3], [5], ["dense", "sparse"]),
        *product([0, -1], [5], ["dense"]),
        (2, 5, "masked"),
    ],
)
@pytest.mark.parametrize("card", ["ampere"], indirect=True)
def test_a_card_with_slow_float64_keeps_six_digits_of_a_divergence(
    device, rng, monkeypatch, rank, beta, storage
):
    """The members' models are far from X, near it, and within its rounding."""
    monkeypatch.setattr(divergence, "LEAST_QUICK_VALUES", 0)
    W, Ht = (
        rng.random((side, rank), np.float32) for side in ((270, 90) if rank < 99 else (70, 40))
    )
    X, stack = W @ Ht.T, Stack(rank, 4, batched=True)
    members = [W * (1 + noise * rng.random(W.shape, np.float32)) for noise in (3, 0.3, 0.03, 1e-4)]
    X[0, :3] = {"dense": X[0, :3], "sparse": 0, "masked": np.nan}[storage]
    rows = scipy.sparse.csr_array(X)
    arrays = (rows.data, None), (rows.indices, np.int32), (rows.indptr, np.int64)
    matrix = Sparse(CsrRows(*(device.upload(*each) for each in arrays), len(Ht)))

    def stacked(factors):
        return device.upload(
            np.hstack([np.pad(f, ((0, 0), (0, stack.pitch - rank))) for f in factors])
        )

    if storage != "sparse":
        values = device.upload(X)
        matrix = Dense.of(values) if storage == "dense" else Masked.of(DenseRows(values))
    found = divergence.divergences(matrix, stacked(members), stacked([Ht] * 4), stack, beta, 1.0)
    X, models = X.astype(float), [np.inner(*wide(each, Ht)) for each in members]
    expected = [np.nansum(divergence_terms(X, model, beta)) for model in models]
    assert found == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("used", [0, 1, 2, 311, 623])
@pytest.mark.parametrize("shape", [(2, 1), (151, 20), (150, 20)])
def test_a_random_start_continues_numpys_generator(rng, monkeypatch, used, shape):
    monkeypatch.setattr(normals, "LEAST_DEVICE_DRAWS", 0)
    X, models = rng.random(shape), []
    for kind in GpuNMF, NMF:
        (random := np.random.RandomState(5)).bytes(4 * used)
        models.append(kind(3, init="random", solver="mu", max_iter=1, tol=0, random_state=random))
    ours, theirs = (model.fit(X) for model in models)
    assert relative_error(ours.components_, theirs.components_) < 1e-13
    for draw in "standard_normal", "random":
        found, expected = (getattr(model.random_state, draw)(700) for model in models)
        assert found == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize("init", ["random", "nndsvda"])
@pytest.mark.parametrize("shape", [(60, 30), (30, 60)])
def test_a_start_is_drawn_once_before_x_is_uploaded(rng, monkeypatch, init, shape):
    X, events = rng.random(shape), []

    def note(owner, name):
        usual = getattr(owner, name)

        def noted(*arguments):
            events.append(name)
            return usual(*arguments)

        monkeypatch.setattr(owner, name, noted)

    monkeypatch.setattr(normals, "LEAST_DEVICE_DRAWS", 0)
    note(normals, "_draw")
    note(Loading, "run")
    GpuNMF(3, init=init, max_iter=1, tol=0, random_state=0).fit(X)
    assert events == ["_draw", "run"]


def test_an_early_draw_is_not_spent_on_an_x_that_is_refused_or_widened(rng, monkeypatch):
    monkeypatch.setattr(normals, "LEAST_DEVICE_DRAWS", 0)
    X, options = rng.random((60, 30), np.float32) * 1e20, {"max_iter": 1, "tol": 0}
    ours, theirs = (
        kind(3, init="random", random_state=np.random.RandomState(5), **options)
        for kind in (GpuNMF, NMF)
    )
    with pytest.raises(ValueError, match="Negative"):
        ours.fit(-X)
    assert relative_error(ours.fit(X).components_, theirs.fit(X.astype(float)).components_) < 1e-6
    assert ours.random_state.random() == theirs.random_state.random()


def test_the_draws_of_an_svd_start_are_numpys(rng, monkeypatch):
    monkeypatch.setattr(normals, "LEAST_DEVICE_DRAWS", 0)
    X = rng.random((200, 151))  # Its flat spectrum leaves the start to the draws.
    ours, theirs = (kind(21, max_iter=1, tol=0, random_state=0).fit(X) for kind in (GpuNMF, NMF))
    assert relative_error(ours.components_, theirs.components_) < 1e-7
