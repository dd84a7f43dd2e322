"""GpuMiniBatchNMF, against scikit-learn's MiniBatchNMF."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from dense_reference import assert_same_bits, relative_error
from reference import planted
from sklearn.decomposition import MiniBatchNMF
from sklearn.pipeline import make_pipeline

from cukern import GpuMiniBatchNMF, as_sklearn
from cukern.decomposition._nmf import minibatch

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def pair(**options):
    options = {"n_components": 4, "batch_size": 37, "max_iter": 6, "random_state": 0} | options
    return GpuMiniBatchNMF(**options), MiniBatchNMF(**options)


def assert_alike(ours, theirs, tolerance=1e-9):
    assert ours.n_steps_ == theirs.n_steps_
    assert relative_error(ours.components_, theirs.components_) < tolerance


@pytest.mark.parametrize("seed", range(24))
def test_a_fit_follows_scikit_learns_steps_and_stops_with_it(seed):
    rng = np.random.default_rng(seed)
    beta, is_sparse = (2, 1, 0.5, 2.5, 0, 1.5)[seed % 6], seed % 4 == 1
    X = planted(rng, rng.integers(30, 120), rng.integers(8, 30), density=0.5 if is_sparse else 1)
    X = scipy.sparse.csr_array(X) if is_sparse else X + 0.01
    ours, theirs = pair(
        beta_loss=beta,
        init=rng.choice(["random", "nndsvda"]).item(),
        batch_size=rng.choice([9, 37, 1000]).item(),
        tol=rng.choice([0, 1e-4, 2e-2]).item(),
        max_no_improvement=[None, 1, 10][seed % 3],
        alpha_W=rng.choice([0, 0.003]).item(),
        l1_ratio=0.4,
        forget_factor=rng.choice([0.1, 0.7, 1]).item(),
        fresh_restarts=seed % 5 == 0,
        fresh_restarts_max_iter=4,
        transform_max_iter=[None, 20][seed % 2],
    )
    assert relative_error(ours.fit_transform(X), theirs.fit_transform(X)) < 1e-8
    assert_alike(ours, theirs, 1e-8)
    assert ours.n_iter_ == theirs.n_iter_
    assert ours.reconstruction_err_ == pytest.approx(theirs.reconstruction_err_, 1e-7)
    assert relative_error(ours.transform(X[:20]), theirs.transform(X[:20])) < 1e-8


@pytest.mark.parametrize("beta", [2, 1, 0.5])
def test_partial_fits_do_too_across_pickles_and_conversions(rng, beta):
    batches = np.split(planted(rng, 150, 17) + 0.01, [50, 51, 90, 120])
    ours, theirs = pair(beta_loss=beta, alpha_W=0.001, l1_ratio=0.5, fresh_restarts_max_iter=8)
    conversions = GpuMiniBatchNMF.as_sklearn, GpuMiniBatchNMF.from_sklearn
    moves = None, lambda model: pickle.loads(pickle.dumps(model)), *conversions, None
    for batch, move in zip(batches, moves, strict=True):
        ours = (move(ours) if move else ours).partial_fit(batch)
        assert_alike(ours, theirs.partial_fit(batch))


def test_a_fit_can_be_continued_and_a_failed_step_changes_nothing(rng):
    X = planted(rng, 100, 17)
    ours, theirs = (each.fit(X).partial_fit(X[:30]) for each in pair())
    with pytest.raises(ValueError, match="Negative values"):
        ours.partial_fit(-X)
    assert_alike(ours.partial_fit(X), theirs.partial_fit(X))


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csc_array])
@pytest.mark.parametrize("fresh", [False, True])
def test_batches_are_the_same_kept_cut_again_or_streamed(
    rng, monkeypatch, no_allowance, kind, fresh
):
    X = kind(planted(rng, 700, 17, density=0.5))
    ours, theirs = pair(
        batch_size=300, max_iter=3, init="random", fresh_restarts=fresh, fresh_restarts_max_iter=3
    )
    W, expected = ours.fit_transform(X), theirs.fit_transform(scipy.sparse.csr_array(X))
    monkeypatch.setattr(minibatch, "has_room", lambda *_: False)
    assert_same_bits(ours.fit_transform(X), W)
    ours.set_params(max_memory=500_000)
    assert relative_error(ours.fit_transform(X), expected) < 1e-9
    assert_alike(ours.partial_fit(X), theirs.partial_fit(scipy.sparse.csr_array(X)))


@pytest.mark.parametrize("beta", [2, 1, 0.5])
@pytest.mark.parametrize("unit", [1e-9, 1e6])
def test_a_fit_is_as_good_in_any_units(rng, beta, unit):
    X = planted(rng, 200, 17) + 0.01
    ours, theirs = pair(beta_loss=beta)
    model = ours.inverse_transform(ours.fit_transform(unit * (X := X / X.mean())))
    assert relative_error(model / unit, theirs.inverse_transform(theirs.fit_transform(X))) < 1e-6


def test_verbose_prints_what_scikit_learn_does(rng, capsys):
    X, lines = planted(rng, 60, 9), []
    for model in pair(verbose=1, tol=0.05):
        model.fit(X)
        lines.append([line.split(": ")[:2] for line in capsys.readouterr().out.splitlines()])
    assert lines[0] == lines[1]


def test_a_pipeline_converts_with_its_names(rng):
    X = planted(rng, 60, 9)
    pipeline = (
        make_pipeline(pair()[0], pair(n_components=2)[0]).set_output(transform="pandas").fit(X)
    )
    converted = as_sklearn(pipeline)
    assert list(converted[1].feature_names_in_) == [f"minibatchnmf{index}" for index in range(4)]
    assert relative_error(converted.transform(X), pipeline.transform(X)) < 1e-9
