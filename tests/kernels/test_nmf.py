"""The kernels of NMF with each size of team, against two of scikit-learn's iterations."""

import pytest
import scipy.sparse
from dense_reference import relative_error
from reference import planted
from sklearn.decomposition import NMF

from cukern import GpuNMF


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
