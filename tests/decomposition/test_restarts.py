"""Restarts that share their passes over X, against single fits, scikit-learn and one another."""

import re
import signal
import sys
import warnings

import numpy as np
import pytest
import scipy.sparse
from dense_reference import assert_same_bits, relative_error
from memory import least_memory, watching_memory
from numpy.testing import assert_allclose, assert_array_equal
from reference import planted
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning

from cukern import GpuNMF
from cukern._linalg import Stack, dense
from cukern._runtime import running_on
from cukern._shards import check_matrix
from cukern.decomposition import nmf_restarts
from cukern.decomposition._nmf import progress
from cukern.decomposition._nmf.fit import Fit
from cukern.decomposition._nmf.iterate import Shard, iterate
from cukern.decomposition._nmf.setup import fit_seeds, load_whole

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

STORES = {"dense": np.asarray, "sparse": scipy.sparse.csr_array}
SEEDS = [7, 0, 2**32 - 1, 12, 5, 99]
METHODS = {
    "cd": {"tol": 1e-2},
    "shuffled": {"tol": 2e-2, "shuffle": True},
    "penalized": {"tol": 1e-2, "alpha_W": 1e-3, "l1_ratio": 0.3},
    "mu": {"solver": "mu", "tol": 5e-3},
    "kl": {"solver": "mu", "beta_loss": "kullback-leibler", "tol": 5e-3},
    "beta": {"solver": "mu", "beta_loss": 1.5, "tol": 5e-3},
    "nndsvdar": {"init": "nndsvdar", "tol": 2e-2},
    "cut short": {"max_iter": 3},
}


@pytest.fixture(params=STORES)
def X(request, rng):
    return STORES[request.param](planted(rng, 43, 22, density=0.7))


def assert_same_restarts(result, expected, picked=slice(None)):
    for name, values in vars(result).items():
        assert_same_bits(values, getattr(expected, name)[picked])


@pytest.mark.parametrize("method", METHODS)
def test_each_restart_is_scikit_learns_fit_and_stops_with_it(X, method):
    options = {"init": "random", **METHODS[method]}
    result = nmf_restarts(X, 5, seeds=SEEDS, **options)
    fits = [NMF(5, random_state=seed, **options).fit(X) for seed in SEEDS]
    assert_array_equal(result.n_iter, [fit.n_iter_ for fit in fits])
    assert_allclose(result.components, [fit.components_ for fit in fits], atol=1e-9)
    assert_allclose(result.reconstruction_err, [fit.reconstruction_err_ for fit in fits], 1e-9)


def test_a_floor_and_normalizing_act_as_in_a_single_fit(X):
    options = {"floor": 1e-3, "normalize": True, "tol": 1e-2}
    result = nmf_restarts(X, 3, seeds=SEEDS, **options)
    fits = [GpuNMF(3, init="random", random_state=seed, **options).fit(X) for seed in SEEDS]
    assert_array_equal(result.n_iter, [fit.n_iter_ for fit in fits])
    assert_allclose(result.components, [fit.components_ for fit in fits], atol=1e-10)
    assert result.components.min() >= 1e-3


def test_float32_on_tensor_cores_is_the_single_fit_to_rounding(rng, monkeypatch):
    monkeypatch.setattr(dense, "is_tiled", lambda *arguments: True)
    X, options = planted(rng, 70, 40).astype(np.float32), {"init": "random", "tol": 2e-2}
    result = nmf_restarts(X, 5, seeds=SEEDS[:4], **options)
    fits = [GpuNMF(5, random_state=seed, **options).fit(X) for seed in SEEDS[:4]]
    assert result.components.dtype == np.float32
    assert_array_equal(result.n_iter, [fit.n_iter_ for fit in fits])
    assert relative_error(result.components, np.array([fit.components_ for fit in fits])) < 1e-3
    assert_same_restarts(nmf_restarts(X, 5, seeds=SEEDS[2:3], **options), result, [2])


@pytest.mark.parametrize("method", ["cd", "shuffled", "mu", "kl", "beta"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_bits_do_not_depend_on_the_other_seeds(X, method, dtype):
    X, options = X.astype(dtype), METHODS[method]
    together = nmf_restarts(X, 5, seeds=SEEDS, **options)
    for picked in [3], [5, 1, 1]:
        apart = nmf_restarts(X, 5, seeds=np.take(SEEDS, picked), **options)
        assert_same_restarts(apart, together, picked)


def test_restarts_leave_the_batch_as_they_converge(X, monkeypatch):
    widths, steps = [], Fit.steps

    def counted(fit, *arguments):
        for converged in steps(fit, *arguments):
            widths.append(len(converged))
            yield converged

    monkeypatch.setattr(Fit, "steps", counted)
    result = nmf_restarts(X, 5, seeds=range(12), tol=3e-3)
    assert len(widths) == result.n_iter.max()
    assert widths[0] == 12
    assert widths[-1] < 6
    assert result.n_iter.sum() <= sum(widths) < 1.3 * result.n_iter.sum()


@pytest.mark.usefixtures("no_allowance")
@pytest.mark.parametrize("method", ["cd", "shuffled", "mu", "kl", "beta", "nndsvdar"])
@pytest.mark.parametrize(("rank", "dtype"), [(1, "float32"), (11, "float32"), (6, "float64")])
@pytest.mark.parametrize("store", STORES)
def test_batches_keep_to_max_memory_and_change_no_bits(rng, store, rank, dtype, method):
    X = STORES[store](planted(rng, 280, 14, density=0.97).astype(dtype))
    options = {**METHODS[method], "max_iter": 2, "normalize": True, "floor": 1e-9}
    options["seeds"] = range(3 if method == "nndsvdar" else 9)
    least = least_memory(lambda limit: nmf_restarts(X, rank, max_memory=limit, **options))
    unlimited = nmf_restarts(X, rank, **options)
    for limit in least, 2 * least:
        with watching_memory() as memory:
            assert_same_restarts(nmf_restarts(X, rank, max_memory=limit, **options), unlimited)
        assert limit / 8 < memory.peak <= limit


@pytest.mark.parametrize("method", ["cd", "mu", "kl"])
def test_later_iterations_allocate_nothing_so_that_they_can_be_replayed(X, method):
    model = GpuNMF(init="random", **METHODS[method])
    with running_on():
        data = load_whole(model, check_matrix(X, "X"))
        fit = fit_seeds(model, data, Stack(5, 3, batched=True), [1, 2, 3])
        rounds = iterate(Shard(data.matrix, fit.W, fit.method), fit.Ht, fit.method)
        next(rounds)
        with watching_memory() as memory:
            results = [next(rounds).iterates[0] for _ in range(3)]
    assert memory.peak == 0
    assert results[0].Ht.values is results[2].Ht.values


def test_one_warning_counts_the_restarts_that_reached_max_iter(X):
    counts = nmf_restarts(X, 5, seeds=SEEDS, tol=1e-2).n_iter
    limit = int(np.median(counts))
    with pytest.warns(ConvergenceWarning) as caught:
        nmf_restarts(X, 5, seeds=SEEDS, tol=1e-2, max_iter=limit)
    (warning,) = caught
    assert f"{(counts >= limit).sum()} of 6 restarts reached max_iter={limit}" in str(
        warning.message
    )
    assert warning.filename == __file__
    with warnings.catch_warnings(action="error"):
        assert (nmf_restarts(X, 5, seeds=SEEDS, tol=0, max_iter=3).n_iter == 3).all()


def test_penalties_that_empty_a_factor_warn_once(X):
    with pytest.warns(UserWarning, match="penalties have left") as caught:
        nmf_restarts(X, 2, seeds=SEEDS, alpha_W=100, l1_ratio=1, tol=0, max_iter=5)
    assert len(caught) == 1


def test_verbose_shows_a_bar_that_ends_full(X, capsys):
    nmf_restarts(X, 2, seeds=SEEDS, max_iter=3, verbose=1)
    printed = capsys.readouterr()
    assert not printed.out
    assert re.search(r"6/6 .*rank 2, iteration 3", printed.err)


@pytest.mark.parametrize("is_terminal", [True, False])
@pytest.mark.parametrize("patience", [0, 1000])
def test_otherwise_only_a_long_run_on_a_terminal_does(
    X, capsys, monkeypatch, is_terminal, patience
):
    monkeypatch.setattr("cukern._runtime.progress._PATIENCE", patience)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    nmf_restarts(X, 2, seeds=SEEDS, max_iter=3)
    assert ("restart" in capsys.readouterr().err) == (is_terminal and not patience)


@pytest.fixture
def interruptible():
    """A process that was started in the background ignores Ctrl-C."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("solver", ["cd", "mu"])
def test_ctrl_c_stops_within_an_iteration_and_frees_the_memory(X, monkeypatch, solver):
    reported = []

    def report(self, rank, n_iter, ended):
        reported.append(n_iter)
        if n_iter == 12:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(progress.Progress, "report", report)
    with watching_memory() as memory, pytest.raises(KeyboardInterrupt):
        nmf_restarts(X, 5, seeds=SEEDS, solver=solver, tol=0, max_iter=100)
    assert reported[-1] == 12
    assert memory.held() == 0


def test_zeros_give_zeros():
    result = nmf_restarts(np.zeros((4, 3)), 2, seeds=[1, 2])
    assert not result.components.any()
    assert not result.reconstruction_err.any()


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"seeds": 100}, TypeError, "seeds must be integers, such as a list or a range"),
        ({"seeds": []}, ValueError, "seeds is empty"),
        ({"seeds": [1, 2.5]}, TypeError, r"seeds\[1\] must be an instance of int"),
        ({"seeds": [None]}, TypeError, r"seeds\[0\] must be an instance of int"),
        ({"seeds": [-1]}, ValueError, r"seeds\[0\] == -1"),
        ({"seeds": [2**32]}, ValueError, "must be <= 4294967295"),
        ({"n_components": 0}, ValueError, "n_components == 0"),
        ({"n_components": "auto"}, TypeError, "n_components must be"),
        ({"random_state": 0}, TypeError, "takes no random_state"),
        ({"init": "custom"}, ValueError, "the same start"),
        ({"init": "nndsvd", "n_components": 4}, ValueError, "can only be used when"),
        ({"beta_loss": 1}, ValueError, "Use solver='mu'"),
        ({"tol": -1}, ValueError, "'tol' parameter"),
        ({"toll": 1}, TypeError, "toll"),
        ({"max_memory": 0}, ValueError, "positive number of bytes"),
        ({"max_memory": np.nan}, ValueError, "positive number of bytes"),
        ({"max_memory": "8GB"}, TypeError, "max_memory must be"),
        ({"max_memory": 100}, ValueError, "max_memory is 100 bytes, but this call needs at least"),
        ({"X": [[1, -1]]}, ValueError, "Negative values"),
        ({"X": [[1, np.nan]]}, ValueError, "NaN"),
        ({"X": np.ones((0, 3))}, ValueError, "at least 1 sample"),
    ],
)
def test_bad_input_is_refused(changes, kind, message):
    with pytest.raises(kind, match=message):
        nmf_restarts(**{"X": np.ones((5, 3)), "n_components": 2, "seeds": [1], **changes})
