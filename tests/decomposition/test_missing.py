"""GpuNMF(missing="nan"), and refit_components."""

import masked_reference
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from dense_reference import assert_same_bits, relative_error
from memory import least_memory, watching_memory
from reference import planted
from scipy.optimize import nnls
from sklearn.decomposition import non_negative_factorization as theirs

from cukern import GpuNMF
from cukern.decomposition import nmf_restarts, non_negative_factorization, refit_components

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

LOSSES = ("cd", 2), ("mu", 2), ("mu", 1), ("mu", 0), ("mu", 1.5), ("mu", 3)
every_solver = pytest.mark.parametrize("solver", ["cd", "mu"])


def hidden(rng, X, share=0.3):
    return np.where(rng.random(X.shape) < share, np.nan, X)


def nmf(rank=3, **options):
    return GpuNMF(rank, **{"missing": "nan", "random_state": 0, "max_iter": 12, "tol": 0} | options)


@pytest.mark.parametrize(("solver", "beta"), LOSSES)
@pytest.mark.parametrize("alpha", [0, 0.01])
def test_each_row_is_updated_as_scikit_learn_would_on_what_it_observes(rng, solver, beta, alpha):
    X = hidden(rng, planted(rng, 23, 14) + 0.01)
    X[3], X[:, 5] = np.nan, np.nan
    start = {"W": rng.uniform(0.1, 1, (23, 3)), "H": rng.uniform(0.1, 1, (3, 14))}
    shuffles = bool(alpha) and solver == "cd"
    model = nmf(
        solver=solver, beta_loss=beta, alpha_W=alpha, l1_ratio=0.5, init="custom", shuffle=shuffles
    )
    W = model.fit_transform(X, **start)
    random = np.random.RandomState(0) if shuffles else None
    expected = masked_reference.factorize(X, *start.values(), 12, solver, beta, alpha, random)
    assert relative_error(W, expected[0]) < 1e-9
    assert relative_error(model.components_, expected[1]) < 1e-9
    assert not W[3].any()
    assert not model.components_[:, 5].any()
    assert model.reconstruction_err_ == pytest.approx(masked_reference.error(X, *expected, beta))


@pytest.mark.parametrize(("solver", "most"), [("cd", 0.002), ("mu", 0.03)])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_the_hidden_entries_of_a_planted_matrix_are_recovered(rng, solver, most, dtype):
    X = (rng.random((120, 4)) ** 2 @ rng.random((4, 50)) ** 2).astype(dtype)
    given, model = (
        hidden(rng, X),
        GpuNMF(4, solver=solver, missing="nan", max_iter=400, random_state=0),
    )
    filled = model.inverse_transform(model.fit_transform(given[:100]))
    new = model.inverse_transform(model.transform(given[100:]))
    gaps = np.isnan(given)
    assert relative_error(np.vstack([filled, new])[gaps], X[gaps]) < most


def test_transform_is_least_squares_on_what_each_row_observes(rng):
    model, X = nmf().fit(planted(rng, 40, 14)), hidden(rng, planted(rng, 9, 14))
    expected = [nnls(model.components_.T[row == row], row[row == row])[0] for row in X]
    assert relative_error(model.set_params(max_iter=2000, tol=1e-12).transform(X), expected) < 1e-8


@every_solver
def test_every_way_to_mark_a_gap_gives_the_same_bits(rng, solver):
    counts = rng.poisson(2, (30, 12))
    X, model = hidden(rng, counts), nmf(solver=solver)
    expected, masked = (
        model.fit_transform(X),
        np.ma.masked_array(-counts * np.isnan(X) + counts, np.isnan(X)),
    )
    for given in masked, pd.DataFrame(X).astype("Int64"), scipy.sparse.csc_array(X), X.tolist():
        assert_same_bits(model.fit_transform(given), expected)
    assert_same_bits(model.transform(masked), model.transform(X))
    options = {"solver": solver, "random_state": 0, "max_iter": 12, "tol": 0}
    assert_same_bits(
        non_negative_factorization(masked, n_components=3, missing="nan", **options)[0], expected
    )
    assert_same_bits(
        model.fit_transform(counts), nmf(solver=solver, missing=None).fit_transform(counts)
    )


@every_solver
@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
def test_a_streamed_fit_is_the_same_and_keeps_to_its_memory(rng, no_allowance, solver, kind):
    X = planted(rng, 700, 40, density=0.5)
    X[300:] = hidden(rng, X[300:])
    model = nmf(5, solver=solver, max_iter=4)
    expected, again = model.fit_transform(X := kind(X)), model.transform(X)
    limit = least_memory(lambda limit: model.set_params(max_memory=limit).fit(X))
    with watching_memory() as memory:
        assert relative_error(model.set_params(max_memory=limit).fit_transform(X), expected) < 1e-9
    assert memory.peak <= limit
    assert relative_error(model.transform(X), again) < 1e-9


@every_solver
def test_a_matrix_with_nothing_observed_gives_zeros(solver):
    model = nmf(2, solver=solver)
    assert not model.fit_transform(np.full((5, 4), np.nan)).any()
    assert model.reconstruction_err_ == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nmf(1).fit([[np.nan, np.inf]]), "contains infinity"),
        (lambda: nmf(1).fit([[np.nan, -1]]), "Negative values"),
        (lambda: nmf(1, solver="mu", beta_loss=0).fit([[np.nan, 0]]), "contains zeros"),
        (lambda: nmf(129).fit([[np.nan, 1]]), "up to 128, got 129. Use solver='mu'"),
        (lambda: nmf(1).fit([[np.nan, 1]]).as_sklearn(), "takes no missing values"),
        (lambda: nmf_restarts([[1]], 1, seeds=[0], missing="nan"), "take no missing values"),
        (lambda: refit_components([[1], [2]], [[1]]), "wrong first dimension"),
        (lambda: refit_components([[1]], [[-1]]), "Negative values"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(("solver", "beta"), LOSSES[:3])
@pytest.mark.parametrize("max_memory", [None, 400_000])
@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
def test_components_are_refitted_as_the_usages_of_the_transpose(
    rng, no_allowance, solver, beta, max_memory, kind
):
    X, W = planted(rng, 600, 21, density=0.6), rng.random((600, 4))
    options = {"solver": solver, "beta_loss": beta, "tol": 1e-2, "shuffle": True, "random_state": 0}
    H = refit_components(kind(X), W, alpha_H=0.01, max_memory=max_memory, **options)
    assert (
        relative_error(H.T, theirs(X.T, H=W.T, update_H=False, alpha_W=0.01, **options)[0]) < 1e-9
    )


def test_refitting_takes_missing_values_and_a_floor_for_h_alone(rng):
    X, W = hidden(rng, planted(rng, 40, 9)), rng.random((40, 3)) * (rng.random((40, 3)) < 0.7)
    expected = [nnls(W[x == x], x[x == x] - W[x == x].sum(axis=1) * 0.1)[0] + 0.1 for x in X.T]
    H = refit_components(X, W, missing="nan", floor=0.1, tol=1e-12, max_iter=2000)
    assert relative_error(H.T, expected) < 1e-8
    with pytest.raises(TypeError, match="takes no alpha_W"):
        refit_components(X, W, alpha_W=1)
