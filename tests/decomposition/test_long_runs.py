"""Restarts that are interrupted, or spread over Dask's workers, lose nothing and change no bit."""

import os
import pickle
import signal

import numpy as np
import pytest
import scipy.sparse
from dense_reference import assert_same_bits
from programs_reference import planted_counts

from cukern import GpuConsensusNMF, GpuGenePrograms
from cukern.decomposition import nmf_restarts, survey_ranks
from cukern.decomposition._nmf import restarts, workers
from cukern.decomposition._nmf.progress import Progress
from cukern.decomposition._programs import estimator

COUNTS = planted_counts(np.random.default_rng(0), 40, 24)
OPTIONS = {"n_restarts": 6, "tol": 1e-3, "random_state": 0}


@pytest.fixture
def started(monkeypatch):
    """Return a list that gets the seed of each restart which this process starts."""
    seeds, start = [], restarts.fit_seeds
    monkeypatch.setattr(
        restarts, "fit_seeds", lambda *given: seeds.extend(given[3]) or start(*given)
    )
    return seeds


def interrupted(call, after, kind=KeyboardInterrupt):
    """Return the checkpoint of a call that fails once this many restarts have ended."""
    report, ended = Progress.report, []

    def failing(self, rank, n_iter, count):
        report(self, rank, n_iter, count)
        ended.append(count)
        if sum(ended) >= after:
            raise kind

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Progress, "report", failing)
        with pytest.raises(kind) as caught:
            call()
    finished = sum(map(len, caught.value.checkpoint.spectra.values()))
    assert finished >= sum(ended)
    assert caught.value.__notes__[0].startswith(f"{finished} of ")
    return pickle.loads(pickle.dumps(caught.value.checkpoint))


@pytest.mark.parametrize("kind", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("after", [0, 2, 6])
def test_a_fit_goes_on_from_the_restarts_that_had_finished(started, kind, after):
    expected, model = GpuConsensusNMF(3, **OPTIONS).fit(COUNTS), GpuConsensusNMF(3, **OPTIONS)
    checkpoint = interrupted(lambda: model.fit(COUNTS), after, kind)
    finished = checkpoint.restarts[3].n_iter > 0
    assert not hasattr(model, "components_")
    assert finished.sum() >= after
    assert_same_bits(checkpoint.spectra[3], expected.spectra_[finished])
    started.clear()
    model.set_params(random_state=None).fit(COUNTS, spectra=checkpoint)
    assert started == checkpoint.seeds[~finished].tolist()
    assert len(checkpoint.spectra[3]) == finished.sum()
    for name in "spectra_", "n_iter_", "components_":
        assert_same_bits(getattr(model, name), getattr(expected, name))


@pytest.mark.parametrize("holdout", [0, 0.3])
def test_a_survey_does_too_even_with_no_seed(started, holdout):
    def survey(random_state=None, **resumed):
        options = OPTIONS | {"random_state": random_state}
        return survey_ranks(COUNTS, [2, 3, 4], holdout=holdout, **options, **resumed)

    expected, checkpoint = survey(5), interrupted(lambda: survey(5), 8)
    assert (len(checkpoint.spectra[2]), len(checkpoint.spectra[4])) == (6, 0)
    checkpoint = interrupted(lambda: survey(spectra=checkpoint), 1)
    started.clear()
    found = survey(spectra=checkpoint)
    assert len(started) <= 9
    np.testing.assert_equal(vars(found), vars(expected))


def test_plain_restarts_do_too():
    def run(seeds=range(5), **resumed):
        return nmf_restarts(COUNTS, 3, seeds=seeds, tol=1e-3, normalize=True, **resumed)

    checkpoint = interrupted(run, 2)
    np.testing.assert_equal(vars(run(checkpoint=checkpoint)), vars(run()))
    with pytest.raises(ValueError, match="other seeds"):
        run(range(1, 6), checkpoint=checkpoint)


def test_a_failure_after_the_restarts_keeps_them_all(monkeypatch, started):
    model = GpuGenePrograms(3, **OPTIONS)
    with monkeypatch.context() as patch:
        patch.setattr(estimator, "scores_of", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError) as caught:
            model.fit(COUNTS)
    started.clear()
    usages = model.fit_transform(COUNTS, spectra=caught.value.checkpoint)
    assert not started
    assert_same_bits(usages, model.fit_transform(COUNTS))


@pytest.mark.parametrize(
    ("X", "changes", "name"),
    [
        (COUNTS[1:], {}, "shape of X"),
        (2 * COUNTS, {}, "mean of X"),
        (COUNTS, {"tol": 0.1}, "tol"),
        (COUNTS, {"n_restarts": 7}, "n_restarts"),
    ],
)
def test_a_checkpoint_of_another_call_is_refused(X, changes, name):
    model = GpuConsensusNMF(3, **OPTIONS)
    checkpoint = interrupted(lambda: model.fit(COUNTS), 1)
    with pytest.raises(ValueError, match=f"a call whose {name} was"):
        model.set_params(**changes).fit(X, spectra=checkpoint)


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with distributed.Client(n_workers=2, threads_per_worker=1, **local) as client:
        yield client


@pytest.fixture
def spread(cluster, monkeypatch):
    """Return what runs a call with the client, as if each worker had a GPU of its own."""
    monkeypatch.setattr(workers, "_gpu", lambda *_: object())
    monkeypatch.setattr(workers, "_TASK_COLUMNS", 3)
    cluster.wait_for_workers(2)

    def run(call):
        with cluster.as_current():
            return call()

    return run


@pytest.mark.parametrize("kind", [np.float32, scipy.sparse.csc_array])
def test_workers_give_the_same_bits(spread, started, kind):
    def survey():
        return vars(survey_ranks(kind(COUNTS), [2, 3], **OPTIONS))

    found = spread(survey)
    assert not started
    np.testing.assert_equal(found, survey())


def test_what_workers_have_finished_survives_an_interrupt(spread):
    model = GpuConsensusNMF(3, **OPTIONS)
    checkpoint = spread(lambda: interrupted(lambda: model.fit(COUNTS), 2))
    assert_same_bits(model.fit(COUNTS, spectra=checkpoint).spectra_, model.fit(COUNTS).spectra_)


@pytest.mark.parametrize("lost", [1, 2])
def test_lost_workers_cost_only_time(cluster, spread, started, monkeypatch, lost):
    processes, submit = cluster.run(os.getpid), workers.Workers._submit
    doomed = sorted(processes)[:lost]

    def killing(self, address, *task):
        future = submit(self, address, *task)
        if address in doomed:
            doomed.remove(address)
            os.kill(processes[address], signal.SIGKILL)
        return future

    monkeypatch.setattr(workers.Workers, "_submit", killing)
    model = GpuConsensusNMF(3, **OPTIONS)
    found = spread(lambda: model.fit(COUNTS).spectra_)
    assert not doomed
    assert bool(started) == (lost == 2)
    assert_same_bits(found, model.fit(COUNTS).spectra_)


def test_workers_that_would_give_other_bits_are_passed_over(spread, started, monkeypatch):
    monkeypatch.setattr(workers, "__version__", "another")
    spread(lambda: GpuConsensusNMF(3, **OPTIONS).fit(COUNTS))
    assert len(started) == 6


@pytest.mark.gpu
def test_workers_that_share_this_gpu_are_too(cluster, started):
    with cluster.as_current():
        GpuConsensusNMF(3, **OPTIONS).fit(COUNTS)
    assert len(started) == 6
