"""The kernels of NMF with each size of team, against two of scikit-learn's iterations."""

import numpy as np
import pytest
import scipy.sparse
from dense_reference import relative_error
from reference import planted
from sklearn.decomposition import NMF

from cukern.decomposition import GpuNMF, nmf_restarts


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
