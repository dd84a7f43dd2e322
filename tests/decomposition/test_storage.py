"""Whichever form a sparse matrix is multiplied in, and however iterations are launched."""

import numpy as np
import pytest
import scipy.sparse
from dense_reference import relative_error
from memory import least_memory, watching_memory
from numpy.testing import assert_array_equal
from reference import planted
from sklearn.decomposition import NMF

from cukern._runtime import FLOAT32, FLOAT64, Limits
from cukern._runtime.device import SHARED_BYTES
from cukern.decomposition import GpuNMF, nmf_restarts
from cukern.decomposition._nmf import data, fit
from cukern.decomposition._nmf.storage import Form, Size, choose_form, form_bytes

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

HOPPER = Limits(132, SHARED_BYTES[90], has_setmaxnreg=True)
ADA = Limits(128, SHARED_BYTES[86], has_setmaxnreg=False, float64_ratio=64)
TURING = Limits(40, SHARED_BYTES[75], has_setmaxnreg=False, float64_ratio=32)


def size(n_rows, n_columns, density, dtype=FLOAT32):
    return Size(n_rows, n_columns, int(n_rows * n_columns * density), dtype)


@pytest.mark.parametrize(
    ("given", "rank", "beta", "limits", "form"),
    [
        (size(100_000, 14_000, 0.06), 20, 2, HOPPER, Form.BANDED),
        (size(100_000, 14_000, 0.06), None, 2, HOPPER, Form.BANDED),
        (size(100_000, 14_000, 0.06), 20, 1, HOPPER, Form.CSR),
        (size(10**6, 10**5, 0.001), 20, 2, HOPPER, Form.CSR),
        (size(50_000, 2000, 0.3), None, 2, HOPPER, Form.DENSE),
        (size(50_000, 2000, 0.3), 20, 1, ADA, Form.DENSE),
        (size(50_000, 2000, 0.3), 8, 2, HOPPER, Form.BANDED),
        (size(50_000, 2000, 0.3, FLOAT64), None, 2, HOPPER, Form.DENSE),
        (size(50_000, 2000, 0.3, FLOAT64), None, 2, ADA, Form.BANDED),
        (size(50_000, 2000, 0.3), None, 2, TURING, Form.DENSE),
        (size(300, 200, 0.9), 20, 2, HOPPER, Form.CSR),
    ],
)
def test_the_form_follows_from_the_sizes(given, rank, beta, limits, form):
    assert choose_form(given, rank, beta, limits) is form


def test_no_form_takes_more_than_the_documented_memory(rng):
    for _ in range(2000):
        n_rows, n_columns = (10 ** rng.uniform(1, 6.5, 2)).astype(int).tolist()
        given = size(n_rows, n_columns, 10 ** rng.uniform(-3.5, 0))
        form = choose_form(given, rng.choice([None, 3, 20, 300]), rng.choice([1, 2]), HOPPER)
        taken, stored = form_bytes(form, given, HOPPER), 8 * given.entries
        if form is Form.DENSE:
            assert taken <= max(2 * stored, min(8 * stored, 2**31))
        elif form is Form.BANDED:
            assert taken <= 7 * stored + 300 * (n_rows + n_columns) + 2**25


@pytest.fixture(params=[Form.BANDED, Form.DENSE])
def form(request, monkeypatch):
    monkeypatch.setattr(data, "choose_form", lambda *arguments: request.param)


@pytest.mark.usefixtures("form")
def test_a_fit_and_a_transform_are_scikit_learns_in_any_form(rng):
    X = scipy.sparse.csc_array(planted(rng, 150, 60, density=0.3))
    ours, theirs = (kind(4, random_state=0, max_iter=15) for kind in (GpuNMF, NMF))
    assert relative_error(ours.fit_transform(X), theirs.fit_transform(X)) < 1e-9
    assert ours.reconstruction_err_ == pytest.approx(theirs.reconstruction_err_, rel=1e-9)
    assert relative_error(ours.transform(X[:70]), theirs.transform(X[:70])) < 1e-9


@pytest.mark.usefixtures("form")
def test_any_form_keeps_to_max_memory_with_the_same_bits(rng):
    X = scipy.sparse.csr_array(planted(rng, 900, 300, density=0.3).astype(np.float32))

    def restarts(limit):
        return nmf_restarts(X, 5, seeds=range(4), max_iter=2, max_memory=limit).components

    limit = least_memory(restarts)
    with watching_memory() as memory:
        limited = restarts(limit)
    assert memory.peak <= limit
    assert_array_equal(limited, restarts(None))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("max_iter", "tol"), [(35, 0), (200, 0.03), (200, 0.003), (200, 0.9)])
def test_rounds_of_iterations_end_where_single_ones_do(rng, monkeypatch, dtype, max_iter, tol):
    X = planted(rng, 60, 20).astype(dtype)
    models = [GpuNMF(3, init="random", random_state=0, max_iter=max_iter, tol=tol) for _ in "12"]
    found = models[0].fit_transform(X), models[0].transform(X)
    monkeypatch.setattr(fit, "suits_rounds", lambda *sizes: False)
    assert_array_equal(found, (models[1].fit_transform(X), models[1].transform(X)))
    assert_array_equal(models[0].components_, models[1].components_)
    assert models[0].n_iter_ == models[1].n_iter_
