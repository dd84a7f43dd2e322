"""A job names its kernels ahead, so that they compile side by side. The names must stay true."""

import numpy as np
import pytest
import scipy.sparse

from cukern import GpuGenePrograms, GpuKMeans, GpuNMF
from cukern._linalg import dense, tiling
from cukern._runtime import kernel
from cukern.decomposition import nmf_restarts
from cukern.decomposition._nmf import one_read

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def named(monkeypatch, launches):
    """Return the kernels that are named ahead, after checking that each name is a kernel's."""
    found = set()

    def note(device, patterns):
        for pattern in patterns:
            matches = kernel.matching([pattern])
            assert matches, pattern
            found.update(each.program.expression for each in matches)

    monkeypatch.setattr(kernel, "_compile_together", note)
    monkeypatch.setattr(tiling, "_MIN_TILED_VALUES", 2**12)
    monkeypatch.setattr(one_read, "LEAST_VALUES", 0)
    return found


def counts(rng):
    return rng.poisson(rng.gamma(0.3, 1, (70, 200))).astype(np.float32)


JOBS = {
    "small k-means": lambda X: GpuKMeans(3).fit(X),
    "k-means": lambda X: GpuKMeans(60, max_iter=2).fit(np.tile(X, (9, 1))),
    "dense": lambda X: GpuNMF(10, max_iter=2).fit(X),
    "float64": lambda X: GpuNMF(20, max_iter=2).fit(X.astype(float)),
    "small": lambda X: GpuNMF(3, max_iter=2).fit(X[:20]),
    "sparse": lambda X: GpuNMF(10, max_iter=2).fit(scipy.sparse.csr_array(X[:20])),
    "gene programs": lambda X: GpuGenePrograms(
        2, n_genes=50, n_restarts=3, max_iter=2, density_threshold=2
    ).fit(scipy.sparse.csr_array(X)),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_default_job_names_most_of_what_it_launches_and_little_else(rng, named, launches, job):
    JOBS[job](counts(rng))
    launched = set(launches)
    assert len(launched & named) >= 0.75 * max(len(launched), len(named)), launched ^ named


def test_restarts_name_the_narrower_panels_that_a_shrinking_batch_takes(rng, named):
    nmf_restarts(counts(rng), 8, seeds=range(5), max_iter=2)
    panels = {name for name in named if name.startswith("tiled_product")}
    assert panels == {dense.tiled_name(width, np.dtype(np.float32)) for width in (16, 32, 48)}
