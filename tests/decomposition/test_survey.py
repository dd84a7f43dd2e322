"""Choosing a rank."""

import pickle
import sys

import numpy as np
import pytest
import scipy.sparse
from consensus_reference import consensus, programs_and_counts
from dense_reference import assert_same_bits
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from programs_reference import planted_counts
from sklearn.exceptions import ConvergenceWarning

from cukern.decomposition import GpuConsensusNMF, survey_ranks
from cukern.decomposition._consensus import survey as survey_module
from cukern.decomposition._consensus.counts import split

OPTIONS = {"n_restarts": 6, "random_state": 2, "tol": 3e-3}


@pytest.fixture(scope="module")
def X():
    return programs_and_counts(np.random.default_rng(0))[1]


@pytest.fixture(scope="module")
def survey(X):
    return survey_ranks(scipy.sparse.csr_array(X), [5, 2, 3], density_threshold=1e-9, **OPTIONS)


def test_each_rank_is_measured_with_no_spectra_dropped(X, survey):
    assert_array_equal(survey.ranks, [5, 2, 3])
    for rank, stability, error in zip(survey.ranks, survey.stability, survey.error, strict=True):
        theirs = consensus(X, rank, density_threshold=2, **OPTIONS)
        assert_allclose(survey.spectra[rank], theirs.spectra, atol=1e-9)
        assert stability == pytest.approx(theirs.stability, abs=1e-7)
        assert error == pytest.approx(np.linalg.norm(X - theirs.W @ theirs.H), rel=1e-4)


def test_its_spectra_give_the_fit_that_would_have_been_made(X, survey):
    X, survey = scipy.sparse.csr_array(X), pickle.loads(pickle.dumps(survey))
    resumed = GpuConsensusNMF(3, **OPTIONS).fit(X, spectra=survey.spectra[3])
    assert_same_bits(resumed.components_, GpuConsensusNMF(3, **OPTIONS).fit(X).components_)
    assert resumed.stability_ == survey.stability[2]


def test_the_error_is_frobenius_whatever_the_loss(X):
    options = {**OPTIONS, "solver": "mu", "beta_loss": "kullback-leibler"}
    theirs = consensus(X, 3, density_threshold=2, **options)
    expected = np.linalg.norm(X - theirs.W @ theirs.H)
    assert survey_ranks(X, [3], **options).error == pytest.approx([expected])


def test_a_rank_with_no_consensus_is_nan():
    survey = survey_ranks(np.zeros((4, 3)), range(1, 3), **OPTIONS)
    assert np.isnan([survey.stability, survey.error]).all()


def test_all_ranks_share_one_warning_and_one_bar(X, capsys):
    with pytest.warns(ConvergenceWarning, match="12 of 12 restarts") as caught:
        survey_ranks(X, [2, 3], **OPTIONS, max_iter=2, verbose=1)
    assert len(caught) == 1
    assert "12/12" in capsys.readouterr().err


def test_the_plot_has_both_curves_in_the_order_of_the_ranks(survey):
    given = Figure().subplots()
    assert survey.plot(given) is given
    pairs = zip(given.figure.axes, (survey.stability, survey.error), strict=True)
    for axes, values in pairs:
        assert_array_equal(axes.lines[0].get_xydata(), np.c_[[2, 3, 5], values[[1, 2, 0]]])
    assert [axes.get_ylabel() for axes in given.figure.axes] == ["Stability", "Error"]


def test_the_plot_makes_its_own_figure(survey):
    pyplot.switch_backend("agg")
    assert survey.plot().figure is pyplot.gcf()
    pyplot.close()


def test_plotting_without_matplotlib_names_the_extra(survey, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="extra plot: pip install matplotlib"):
        survey.plot()


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"ranks": 5}, TypeError, "ranks must be integers"),
        ({"ranks": []}, ValueError, "ranks is empty"),
        ({"ranks": [2, 0]}, ValueError, r"ranks\[1\] == 0"),
        ({"ranks": [2, 2]}, ValueError, "must not repeat"),
        ({"n_components": 2}, TypeError, "takes no n_components"),
        ({"n_restarts": 0}, ValueError, "n_restarts"),
        ({"ranks": [2, 2000], "max_memory": 2e8, "verbose": 1}, ValueError, "needs at least"),
    ],
)
def test_bad_input_is_refused_before_any_restart(X, capsys, changes, kind, message):
    with pytest.raises(kind, match=message):
        survey_ranks(X, **{"ranks": [2], **changes})
    assert not capsys.readouterr().err


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
def test_the_held_out_error_is_that_of_the_other_counts_and_finds_the_rank(rng, monkeypatch, kind):
    X, halves = planted_counts(rng, 50, 36), []
    monkeypatch.setattr(
        survey_module, "split", lambda *given: halves.extend(split(*given)) or halves
    )
    options = {"n_restarts": 4, "tol": 1e-3, "random_state": 0}
    survey = survey_ranks(kind(X), [2, 3, 5], holdout=0.2, **options)
    train, test = (half.values.toarray() for half in halves)
    assert test.sum() == pytest.approx(0.2 * X.sum(), abs=4 * np.sqrt(0.2 * 0.8 * X.sum()))
    found = consensus(train, 3, 4, 0, 2, tol=1e-3)
    assert survey.heldout_error[1] == pytest.approx(
        np.linalg.norm(test - found.W @ found.H / 4), 1e-3
    )
    assert survey.heldout_error.argmin() == 1
    labels = [axes.get_ylabel() for axes in survey.plot().figure.axes]
    assert labels == ["Stability", "Error", "Held-out error"]


@pytest.mark.parametrize(
    ("X", "holdout", "message"),
    [
        ([[1, 2]], 1, "holdout must be at least 0 and under 1"),
        ([[1, 2]], np.nan, "holdout must be"),
        ([[1, 2.5]], 0.2, "needs whole numbers"),
        ([[1, -2]], 0.2, "needs whole numbers"),
        ([[1, 1e9]], 0.2, "takes counts up to"),
    ],
)
def test_what_cannot_be_split_is_refused(X, holdout, message):
    with pytest.raises(ValueError, match=message):
        survey_ranks(X, [1], holdout=holdout)
