"""GpuConsensusNMF, against the same steps in scikit-learn and NumPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from callbacks import Calling
from consensus_reference import consensus, programs_and_counts
from dense_reference import assert_same_bits
from memory import least_memory, watching_memory
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from cukern import GpuConsensusNMF, GpuNMF, as_sklearn
from cukern.decomposition import non_negative_factorization
from cukern.decomposition._consensus import job

OPTIONS = {"n_restarts": 8, "random_state": 4, "tol": 1e-2}


def model(n_components=3, **options):
    return GpuConsensusNMF(n_components, **{**OPTIONS, **options})


@pytest.fixture(scope="module")
def X():
    return programs_and_counts(np.random.default_rng(0))[1]


@pytest.fixture(scope="module")
def fitted(X):
    return model().fit(X)


def assert_same_consensus(result, expected):
    for name in "components_", "spectra_", "local_density_", "stability_", "reconstruction_err_":
        assert_same_bits(*(np.asarray(getattr(each, name)) for each in (result, expected)))


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("rank", "options"),
    [
        (3, {}),
        (5, {"density_threshold": 0.25}),
        (3, {"solver": "mu", "beta_loss": "kullback-leibler"}),
    ],
)
def test_every_attribute_is_that_of_scikit_learns_steps(X, store, rank, options):
    ours, theirs = model(rank, **options), consensus(X, rank, **OPTIONS, **options)
    W = ours.fit_transform(store(X))
    assert rank == 3 or (theirs.densities >= ours.density_threshold).any()
    assert_array_equal(ours.n_iter_, theirs.n_iter)
    assert_allclose(ours.spectra_, theirs.spectra, atol=1e-9)
    assert_allclose(ours.local_density_, theirs.densities, atol=1e-9)
    assert ours.stability_ == pytest.approx(theirs.stability, abs=1e-7)
    assert_allclose(ours.components_, theirs.H, atol=1e-9)
    assert_allclose(W, theirs.W, atol=1e-7)
    assert_same_bits(ours.transform(store(X)), W)
    if ours.solver == "cd":
        assert ours.reconstruction_err_ == pytest.approx(np.linalg.norm(X - W @ ours.components_))


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_planted_programs_are_found_in_the_order_of_their_use(rng, dtype):
    programs, counts = programs_and_counts(rng, n_cells=150)
    found = model().fit(counts.astype(dtype))
    assert (cosine_similarity(found.components_, programs).diagonal() > 0.98).all()
    assert_allclose(found.components_.sum(axis=1), 1, rtol=1e-6)
    assert found.components_.dtype == found.spectra_.dtype == ("f4" if dtype == "float32" else "f8")


def test_given_spectra_skip_the_restarts_and_give_the_same_bits(X, fitted, monkeypatch):
    monkeypatch.delattr(job.Job, "restarts")
    given = fitted.spectra_.copy()
    again = model(n_restarts=100).fit(X, spectra=given)
    given[:] = 0
    assert_same_consensus(again, fitted)
    assert_array_equal(again.n_iter_, np.zeros(8))


def test_the_threshold_drops_an_outlier_and_whatever_equals_it(X, fitted):
    spectra = fitted.spectra_[:3].copy()
    spectra[0, 0] = np.arange(25) == 3
    densities = model(density_threshold=2).fit(X, spectra=spectra).local_density_
    assert densities.argmax() == 0
    at, over = (
        model(density_threshold=threshold).fit(X, spectra=spectra).components_
        for threshold in (densities[0, 0], np.nextafter(densities[0, 0], 2))
    )
    assert_same_bits(at, model(density_threshold=0.3).fit(X, spectra=spectra).components_)
    assert not np.array_equal(at, over)


def test_too_few_spectra_give_an_error_that_keeps_the_work(X, fitted):
    failed = model(density_threshold=1e-9)
    with pytest.raises(ValueError, match=r"density_threshold=1e-09 keeps 0 of 24") as caught:
        failed.fit(X)
    densities, error = fitted.local_density_, pickle.loads(pickle.dumps(caught.value))
    assert f"from {densities.min():.3g} to {densities.max():.3g}" in str(error)
    assert_same_bits(error.local_density, densities)
    assert not hasattr(failed, "spectra_")
    assert_same_consensus(model().fit(X, spectra=error.spectra), fitted)


def test_a_spectrum_of_zeros_is_dropped_at_any_threshold(X, fitted):
    spectra = np.concatenate([fitted.spectra_, np.zeros((1, 3, 25))])
    padded = model(density_threshold=np.inf).fit(X, spectra=spectra)
    assert np.isposinf(padded.local_density_[-1]).all()
    assert padded.stability_ == fitted.stability_
    assert_same_bits(padded.components_, fitted.components_)


def test_too_few_distinct_spectra_are_not_blamed_on_the_threshold(X):
    with pytest.raises(ValueError, match=r"24 of the spectra are zero.*smaller n_components"):
        model().fit(np.zeros_like(X))
    with pytest.raises(ValueError, match=r"keeps 12 of 12.*smaller n_components"):
        model().fit(X, spectra=np.ones((4, 3, 25)))


@pytest.mark.parametrize(("rank", "n_restarts"), [(1, 4), (3, 1), (1, 1)])
def test_one_component_or_restart_has_no_stability(X, rank, n_restarts):
    found = model(rank, n_restarts=n_restarts, density_threshold=2).fit(X)
    assert np.isnan(found.stability_)
    expected = found.spectra_[0] / found.spectra_[0].sum(axis=1, keepdims=True)
    assert_allclose(np.sort(found.components_, axis=0), np.sort(expected, axis=0), atol=1e-3)


def test_reaching_max_iter_warns_once(X):
    with pytest.warns(ConvergenceWarning, match="8 of 8 restarts reached max_iter=2") as caught:
        short = model(max_iter=2, tol=1e-9, density_threshold=2).fit(X)
    assert len(caught) == 1
    with pytest.warns(ConvergenceWarning, match="Maximum number of iterations 2") as caught:
        short.fit(X, spectra=short.spectra_)
    assert len(caught) == 1


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.usefixtures("no_allowance")
def test_a_fit_keeps_to_max_memory_with_the_same_bits(rng, store):
    X = store(programs_and_counts(rng, n_cells=30, n_genes=300)[1])
    options = {"n_restarts": 40, "tol": 0, "max_iter": 2, "density_threshold": 0.4}
    least = least_memory(lambda limit: model(max_memory=limit, **options).fit(X))
    with watching_memory() as memory:
        limited = model(max_memory=least, **options).fit(X)
    assert least / 8 < memory.peak <= least
    assert_same_consensus(limited, model(**options).fit(X))
    assert least_memory(lambda limit: limited.set_params(max_memory=limit).transform(X)) < least


def test_a_sparse_matrix_is_never_made_dense(rng):
    X = scipy.sparse.random_array((3000, 2000), density=5e-4, format="csr", random_state=rng)
    with watching_memory() as memory:
        model(2, n_restarts=2, tol=0, max_iter=1, density_threshold=2).fit(X)
    assert memory.peak < 3000 * 2000 * 4


def test_a_callback_sees_each_restart(X):
    names = []
    model().set_callbacks(Calling(lambda name, _: names.append(name))).fit(X)
    assert names == ["restart"] * 8 + ["fit"]


def test_a_pickle_is_whole(X, fitted):
    loaded = pickle.loads(pickle.dumps(fitted))
    assert_same_consensus(loaded, fitted)
    assert_same_bits(loaded.transform(X), fitted.transform(X))


def test_a_pipeline_converts_to_scikit_learn_and_transforms_alike(X):
    frame = pd.DataFrame(X).add_prefix("gene")
    ours = make_pipeline(StandardScaler(with_mean=False), model(), StandardScaler())
    expected = ours.set_output(transform="pandas").fit_transform(frame)
    assert list(expected) == [f"gpuconsensusnmf{index}" for index in range(3)]
    theirs = as_sklearn(ours)
    assert type(theirs[1]) is NMF
    assert_allclose(theirs.transform(frame), expected, atol=1e-9)
    with pytest.raises(NotFittedError):
        model().as_sklearn()


@pytest.mark.parametrize(
    ("spectra", "message"),
    [
        (np.ones((6, 25)), r"Pass spectra.reshape\(-1, 3, 25\)"),
        (np.ones((6, 2, 25)), r"\(6, 2, 25\), but needs .* \(any, 3, 25\)"),
        (np.ones((6, 3, 24)), "but needs"),
        (np.ones((0, 3, 25)), "but needs"),
        ({3: np.ones((6, 3, 25))}, "but needs"),
        (-np.ones((6, 3, 25)), r"Negative values .*spectra"),
        (np.full((6, 3, 25), np.nan), "spectra contains NaN"),
        (np.zeros((6, 3, 25)), "full of zeros"),
    ],
)
def test_bad_spectra_are_refused_and_change_nothing(X, fitted, spectra, message):
    before = dict(vars(fitted))
    with pytest.raises(ValueError, match=message):
        fitted.fit(X, spectra=spectra)
    assert all(vars(fitted)[name] is value for name, value in before.items())


@pytest.mark.parametrize(
    "options",
    [
        {"n_components": 0},
        {"n_restarts": 0},
        {"density_threshold": 0},
        {"density_threshold": np.nan},
        {"local_neighborhood_size": 1.5},
        {"max_memory": -1},
        {"beta_loss": "kullback-leibler"},
    ],
)
def test_a_bad_parameter_is_named(X, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        model(**options).fit(X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [GpuConsensusNMF(2, n_restarts=2, density_threshold=2, tol=1e-3)],
    expected_failed_checks=lambda _: {"check_transformer_n_iter": "n_iter_ has one a restart."},
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "options",
    [{"init": "nndsvdar"}, {"alpha_W": 1e-4, "alpha_H": 0.01, "l1_ratio": 0.5}, {"floor": 1e-3}],
)
def test_the_options_of_nmf_reach_the_restarts_and_the_usages(rng, options):
    X = programs_and_counts(rng, 40, 30)[1].astype(float)
    options = {"init": "random", "max_iter": 10, **options}
    model = GpuConsensusNMF(3, n_restarts=3, density_threshold=2, random_state=0, **options)
    usages = model.fit_transform(X)
    seed = np.random.RandomState(0).randint(1, 2**31 - 1)
    single = GpuNMF(3, random_state=seed, **options).fit(X)
    np.testing.assert_allclose(model.spectra_[0], single.components_, atol=1e-9)
    expected = non_negative_factorization(X, H=model.components_, update_H=False, **options)[0]
    np.testing.assert_allclose(usages, expected, atol=1e-9)
    assert min(usages.min(), model.components_.min()) >= options.get("floor", 0)
