"""Fits follow scikit-learn's, from the same seed."""

import numpy as np
import pytest
import scipy.sparse
from dense_reference import assert_same_bits, relative_error
from reference import planted
from sklearn.datasets import load_digits
from sklearn.decomposition import NMF
from sklearn.decomposition import non_negative_factorization as their_function

from cukern.decomposition import GpuNMF, non_negative_factorization

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
storages = pytest.mark.parametrize(
    "store", [np.asarray, scipy.sparse.csr_array, scipy.sparse.csc_matrix]
)


def assert_follows(X, tolerance=1e-8, **options):
    options = {"n_components": 5, "random_state": 3, **options}
    ours, theirs = GpuNMF(**options), NMF(**options)
    rows = X.tocsr() if scipy.sparse.issparse(X) else X  # scikit-learn's "mu" misreads CSC.
    assert relative_error(ours.fit_transform(X), theirs.fit_transform(rows)) < tolerance
    assert ours.n_iter_ == theirs.n_iter_
    assert relative_error(ours.components_, theirs.components_) < tolerance
    assert ours.reconstruction_err_ == pytest.approx(theirs.reconstruction_err_, rel=tolerance)
    if ours.beta_loss == "kullback-leibler" and ours.alpha_W:
        ours.max_iter = theirs.max_iter = 1  # Its transform adds the L1 penalty anew each time.
    assert relative_error(ours.transform(X[:20]), theirs.transform(rows[:20])) < tolerance


def test_a_penalized_kullback_leibler_transform_finds_the_fits_w(rng):
    X = planted(rng, 30, 12)
    model = GpuNMF(3, solver="mu", beta_loss=1, alpha_W=0.01, l1_ratio=1, tol=0, max_iter=500)
    W = model.set_params(random_state=0).fit_transform(X)
    assert relative_error(model.transform(X), W) < 0.01


@storages
@pytest.mark.parametrize("init", [None, "random", "nndsvd", "nndsvda", "nndsvdar"])
@pytest.mark.parametrize("shape", [(90, 61), (23, 70), (12, 6)])
def test_every_init_gives_scikit_learns_fit(rng, store, init, shape):
    assert_follows(store(planted(rng, *shape, density=0.6)), init=init, tol=1e-3)


@storages
@pytest.mark.parametrize(
    "beta", ["frobenius", "kullback-leibler", "itakura-saito", -0.6, 0.5, 1.5, 2.5]
)
@pytest.mark.parametrize("alpha", [0, 0.002])
def test_every_beta_loss_gives_scikit_learns_fit(rng, store, beta, alpha):
    X = planted(rng, 50, 33, density=1 if beta in ("itakura-saito", -0.6) else 0.6)
    assert_follows(store(X), solver="mu", beta_loss=beta, alpha_W=alpha, l1_ratio=0.3, tol=2e-3)


@pytest.mark.parametrize("l1_ratio", [0, 0.4, 1])
@pytest.mark.parametrize("alpha_H", ["same", 0, 0.004])
def test_penalties_are_scaled_as_scikit_learns(rng, l1_ratio, alpha_H):
    assert_follows(
        planted(rng, 70, 31), alpha_W=0.001, alpha_H=alpha_H, l1_ratio=l1_ratio, max_iter=60
    )


@pytest.mark.parametrize("rank", [5, 19])
def test_shuffle_draws_scikit_learns_orders_and_no_more(rng, rank):
    X = planted(rng, 60, 40)
    assert_follows(X, n_components=rank, shuffle=True, max_iter=30)
    states = np.random.RandomState(0), np.random.RandomState(0)
    for kind, state in zip((GpuNMF, NMF), states, strict=True):
        kind(rank, init="nndsvdar", shuffle=True, tol=0.05, random_state=state).fit(X)
    assert states[0].rand() == states[1].rand()


@storages
@pytest.mark.parametrize(("solver", "beta"), [("cd", 2), ("mu", 2), ("mu", 1)])
def test_empty_rows_and_columns_of_integer_counts(rng, store, solver, beta):
    X = rng.poisson(planted(rng, 40, 30) * 3).astype(np.int16)
    X[[0, 7, -1]], X[:, [0, -1]] = 0, 0
    assert_follows(store(X), solver=solver, beta_loss=beta, init="random", max_iter=40)


@pytest.mark.parametrize("sparse", [False, True])
def test_float32_stops_within_five_percent_of_float64(sparse):
    X = load_digits().data[:600]
    options = {"n_components": 6, "init": "random", "random_state": 0, "max_iter": 1000}
    theirs, narrow = NMF(**options).fit(X), X.astype(np.float32)
    ours = GpuNMF(**options).fit(scipy.sparse.csr_array(narrow) if sparse else narrow)
    assert ours.n_iter_ == pytest.approx(theirs.n_iter_, rel=0.05)
    assert ours.reconstruction_err_ == pytest.approx(theirs.reconstruction_err_, rel=1e-6)
    assert ours.components_.dtype == np.float32


@storages
def test_the_error_does_not_cancel_when_the_fit_is_close(rng, store):
    X = (rng.random((60, 3)) @ rng.random((3, 40)) + 1e-4 * rng.random((60, 40))).astype(np.float32)
    model = GpuNMF(3, max_iter=300, random_state=0)
    W = model.fit_transform(store(X)).astype(float)
    assert model.reconstruction_err_ == pytest.approx(
        np.linalg.norm(X - W @ model.components_), rel=1e-6
    )


@pytest.mark.parametrize("scale", [1e-30, 1e-8, 1e8, 1e30])
def test_float32_fits_at_any_magnitude(rng, scale):
    X = (scale * planted(rng, 40, 30)).astype(np.float32)
    options = {"n_components": 4, "init": "random", "random_state": 0, "max_iter": 20}
    W = GpuNMF(**options).fit_transform(X)
    assert W.dtype == np.float32
    assert relative_error(W, NMF(**options).fit_transform(X.astype(float))) < 1e-4


@pytest.mark.parametrize("solver", ["cd", "mu"])
def test_a_fixed_h_gives_scikit_learns_w(rng, solver):
    X, H = planted(rng, 30, 20), rng.random((4, 20))
    ours, theirs = (
        each(X, H=H, update_H=False, solver=solver)
        for each in (non_negative_factorization, their_function)
    )
    assert relative_error(ours[0], theirs[0]) < 1e-10
    assert_same_bits(ours[1], H)
    assert ours[2] == theirs[2]


@storages
@pytest.mark.parametrize("init", [None, "random"])
@pytest.mark.parametrize("solver", ["cd", "mu"])
def test_a_matrix_of_zeros_gives_zeros(store, init, solver):
    model = GpuNMF(2, init=init, solver=solver, max_iter=20)
    assert not model.fit_transform(store(np.zeros((6, 5)))).any()
    assert model.reconstruction_err_ == 0


def test_a_rank_above_the_datas_starts_and_fits(rng):
    X = np.outer(rng.random(30), rng.random(20))
    model = GpuNMF(6, init="nndsvd", random_state=0)
    assert relative_error(model.inverse_transform(model.fit_transform(X)), X) < 1e-7


@storages
@pytest.mark.parametrize(("solver", "beta"), [("cd", 2), ("mu", 1)])
def test_two_fits_give_the_same_bits(rng, store, solver, beta):
    X = store(planted(rng, 300, 90, density=0.5).astype(np.float32))
    model = GpuNMF(7, solver=solver, beta_loss=beta, max_iter=10, random_state=0)
    assert_same_bits(model.fit_transform(X), model.fit_transform(X))
