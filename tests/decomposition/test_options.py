"""What GpuNMF adds to scikit-learn's, and how it meets bad input and the rest of the ecosystem."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from callbacks import Calling
from dense_reference import assert_same_bits, relative_error
from numpy.testing import assert_allclose
from reference import planted
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cukern import GpuNMF, as_sklearn
from cukern.decomposition import non_negative_factorization

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
solvers = pytest.mark.parametrize("solver", ["cd", "mu"])


@pytest.fixture
def X(rng):
    return planted(rng, 50, 24, density=0.8)


def model(**options):
    return GpuNMF(**{"n_components": 4, "random_state": 0, "tol": 1e-3, **options})


@solvers
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("normalize", [False, True])
def test_nothing_goes_under_the_floor_and_the_fit_still_stops(X, solver, dtype, normalize):
    X, ours = X.astype(dtype), model(solver=solver, floor=0.01, normalize=normalize, max_iter=999)
    for factor in ours.fit_transform(X), ours.components_, ours.transform(X):
        assert float(factor.min()) >= 0.01
    assert ours.n_iter_ < 999


@solvers
@pytest.mark.parametrize("alpha", [0, 0.01])
def test_normalize_keeps_the_product_and_transform_keeps_the_scale(X, solver, alpha):
    options = {"solver": solver, "alpha_W": alpha, "tol": 1e-5, "max_iter": 600}
    plain, normalized = model(**options), model(normalize=True, **options)
    W, unit = plain.fit_transform(X), normalized.fit_transform(X)
    lengths = np.linalg.norm(W, axis=0)
    assert_allclose(unit, W / lengths)
    assert_allclose(unit @ normalized.components_, W @ plain.components_)
    assert relative_error(normalized.transform(X), plain.transform(X) / lengths) < 5e-3


@pytest.mark.parametrize("floor", [0, 1e-3])
def test_normalize_leaves_a_collapsed_column_alone(X, rng, floor):
    W, H = rng.random((50, 4)), rng.random((4, 24))
    W[:, 2], H[2] = 0, 0
    options = {"init": "custom", "alpha_W": 0.01, "l1_ratio": 1, "max_iter": 3}
    unit = model(normalize=True, floor=floor, **options).fit_transform(X, W=W, H=H)
    assert (unit[:, 2] == floor).all()


def test_a_penalty_that_zeroes_a_factor_warns_at_the_callers_line(X):
    with pytest.warns(UserWarning, match="The penalties have left all of W at 0") as caught:
        model(alpha_W=10.0, l1_ratio=1).fit(X)
    assert caught[0].filename == __file__


@solvers
def test_the_callers_arrays_are_left_alone(X, rng, solver):
    given = X, rng.random((50, 4)), rng.random((4, 24))
    before = [array.copy() for array in given]
    non_negative_factorization(*given, init="custom", solver=solver, max_iter=3)
    for array, copy in zip(given, before, strict=True):
        assert_same_bits(array, copy)


def test_a_sparse_matrix_need_not_be_canonical(X, rng):
    entries = scipy.sparse.coo_array(X)
    order = np.lexsort((rng.random(2 * entries.nnz), np.tile(entries.row, 2)))
    parts = np.tile(entries.data / 2, 2)[order], np.tile(entries.col, 2)[order]
    doubled = scipy.sparse.csr_array((*parts, 2 * entries.tocsr().indptr), shape=X.shape)
    assert_same_bits(model().fit_transform(doubled), model().fit_transform(entries))
    assert doubled.nnz == 2 * entries.nnz


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("init", ["random", "nndsvd", "custom"])
@pytest.mark.parametrize(
    ("bad", "named"),
    [(-2, "Negative values .* least is -2"), (np.nan, "NaN"), (np.inf, "infinity")],
)
def test_bad_values_are_named_and_leave_the_model_as_it_was(X, store, init, bad, named):
    fitted = model(max_iter=2).fit(X).set_params(init=init)
    before = fitted.components_
    start = {"W": np.ones((50, 4)), "H": np.ones((4, 23))} if init == "custom" else {}
    X[-1, -1] = bad
    with pytest.raises(ValueError, match=named):
        fitted.fit(store(X[:, 1:]), **start)
    with pytest.raises(ValueError, match=named):
        fitted.transform(store(X))
    assert fitted.components_ is before
    assert fitted.n_features_in_ == 24


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: model(init="custom").fit(X), "H is None"),
        (lambda X: model(init="custom").fit(X, W=X[:, :4] * np.nan, H=X[:4]), "W contains NaN"),
        (lambda X: GpuNMF(init="custom").fit(X, W=X[:, :3], H=X[:4]), "Expected 4, but got 3"),
        (lambda X: model().fit(X).set_params(solver="als").transform(X), "'solver' parameter"),
        (lambda X: model().fit(X[:0]), "at least 1 sample"),
        (lambda X: model().fit(X * 1e200), "Rescale X"),
        (lambda X: model(floor=-1.0).fit(X), "floor"),
        (lambda X: model(floor=1e99).fit(np.float32(X)), "floor must fit float32"),
        (lambda X: model(solver="mu", beta_loss=np.nan).fit(X), "beta_loss must be finite"),
        (lambda X: model(solver="mu", beta_loss=90).fit(np.float32(X * 1e6)), "Rescale X"),
        (
            lambda X: model(solver="mu", beta_loss=-300).fit(X / X.max() + 1e-9),
            "overflowed",
        ),
        (lambda X: model().fit(X).inverse_transform(X), "X has 24 columns, but needs 4"),
    ],
)
def test_a_bad_argument_is_named(X, call, message):
    with pytest.raises(ValueError, match=message):
        call(X)


def test_transform_and_its_inverse_take_any_dtype_and_number_of_rows(X):
    fitted = model().fit(X)
    W = fitted.transform(X)
    assert relative_error(fitted.transform(np.float32(X)), W) < 1e-3
    assert fitted.transform(X[:0]).shape == (0, 4)
    for rows in (
        W,
        W[0],
        W[0].tolist(),
        pd.Series(W[0]),
        W[:0],
        scipy.sparse.csr_array(W),
        np.float32(W),
    ):
        assert_allclose(fitted.inverse_transform(rows), rows @ fitted.components_, strict=True)


@pytest.mark.parametrize("scale", [1e-50, 1e50])
def test_float32_is_transformed_by_components_of_any_magnitude(X, scale):
    fitted = model(init="random").fit(X * scale)
    assert relative_error(fitted.transform(np.float32(X)), fitted.transform(X)) < 1e-6


def test_only_running_out_of_iterations_warns(X, recwarn):
    model(max_iter=999).fit(X)
    model(max_iter=2, tol=0).fit(X)
    assert not recwarn
    with pytest.warns(ConvergenceWarning, match="Maximum number of iterations 2"):
        model(max_iter=2).fit(X)


@pytest.mark.parametrize(("solver", "line"), [("cd", "violation: 1.0"), ("mu", "Epoch 10 reached")])
def test_verbose_prints_the_progress(X, capsys, solver, line):
    model(solver=solver, verbose=1).fit(X)
    assert capsys.readouterr().out.startswith(line)


@solvers
def test_a_callback_sees_each_iteration_and_can_stop_the_fit(X, solver):
    def stop_at_three(name, fitted):
        if name == "iteration":
            seen.append(fitted.components_)
        return len(seen) == 3

    seen = []
    stopped = model(solver=solver).set_callbacks(Calling(stop_at_three)).fit(X)
    assert stopped.n_iter_ == 3
    assert_same_bits(seen[1], model(solver=solver, max_iter=2).fit(X).components_)
    assert_same_bits(stopped.components_, seen[2])


def test_a_pickle_transforms_to_the_same_bits(X):
    fitted = model(normalize=True, alpha_W=0.01).fit(X)
    assert_same_bits(pickle.loads(pickle.dumps(fitted)).transform(X), fitted.transform(X))


@pytest.mark.parametrize("options", [{}, {"solver": "mu", "beta_loss": 1}, {"normalize": True}])
def test_conversions_keep_transform(X, options):
    ours = model(**options).fit(X)
    theirs = ours.as_sklearn()
    assert type(theirs) is NMF
    assert_allclose(theirs.transform(X), ours.transform(X), atol=1e-10)
    assert_same_bits(GpuNMF.from_sklearn(theirs).transform(X), ours.transform(X))


@pytest.mark.parametrize("options", [{"floor": 0.1}, {"normalize": True, "alpha_W": 0.01}])
def test_a_conversion_that_would_change_transform_is_refused(X, options):
    with pytest.raises(ValueError, match="scikit-learn's NMF has no"):
        model(**options).fit(X).set_params(normalize=False).as_sklearn()


def test_a_penalty_that_scikit_learn_applies_otherwise_is_refused_both_ways():
    options = {"solver": "mu", "beta_loss": "kullback-leibler", "alpha_W": 0.1, "l1_ratio": 0.5}
    with pytest.raises(ValueError, match="adds the penalty again"):
        GpuNMF(**options).as_sklearn()
    with pytest.raises(ValueError, match="adds the penalty again"):
        GpuNMF.from_sklearn(NMF(**options))


def test_a_pipeline_of_data_frames_converts_with_its_column_names(X):
    frame = pd.DataFrame(X).add_prefix("gene")
    pipeline = make_pipeline(model(), StandardScaler()).set_output(transform="pandas").fit(frame)
    converted = as_sklearn(pipeline).transform(frame)
    assert list(converted) == ["nmf0", "nmf1", "nmf2", "nmf3"]
    assert_allclose(converted, pipeline.transform(frame), atol=1e-8)
