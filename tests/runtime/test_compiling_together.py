"""A job names its kernels ahead, so that they compile side by side. The names must stay true."""

import threading

import numpy as np
import pytest
import scipy.sparse
from vae_reference import checkpoint

from cukern import GpuGenePrograms, GpuKMeans, GpuNMF
from cukern._linalg import dense, tiling
from cukern._runtime import binding_together, kernel, running_on
from cukern._runtime.plans import clear_plans
from cukern.decomposition import nmf_restarts
from cukern.decomposition._nmf import one_read
from cukern.functional._pixels import _SILU
from cukern.vae import VaeDecoder, VaeEncoder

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


@pytest.fixture
def compilations(monkeypatch):
    """Forget what has been compiled, and list each new kernel and whether it compiled in turn."""
    found, caller, compile_program = [], threading.current_thread(), kernel._compile

    def note(device, program):
        found.append((program.expression, threading.current_thread() is caller))
        return compile_program(device, program)

    for each in kernel.matching(["*"]):
        monkeypatch.setattr(each, "_launches", {})
    monkeypatch.setattr(kernel, "_compile", note)
    clear_plans()
    yield found
    clear_plans()


def test_a_launch_works_before_the_kernels_bound_with_it_have_compiled(compilations):
    with running_on() as device:
        x, y = device.upload(np.array([0.0, 40.0])), device.empty(2, np.float64)
        with binding_together(device):
            launch, *_ = (
                _SILU[real].bind(device, 1, 32, 2) for real in ("double", "float", "float")
            )
            assert not compilations
            launch(device.current_stream(), x, y)
        assert device.download(y).tolist() == [0, 40]
    assert compilations == [("silu<double>", True), ("silu<float>", False)]


@pytest.mark.parametrize("half", ["decoder", "encoder"])
@pytest.mark.parametrize("is_video", [False, True], ids=["image", "video"])
def test_a_vae_compiles_nothing_in_turn_once_it_is_loaded(rng, compilations, half, is_video):
    options, config = ({"temporal": (True,)}, {}) if is_video else ({}, {"norm_num_groups": 2})
    tensors = checkpoint(rng, 4, (8, 16), depth=2, half=half, **options)
    kind, channels = (VaeDecoder, 4) if half == "decoder" else (VaeEncoder, 3)
    model = kind.from_state_dict(tensors, dtype="float32", **config)
    compilations.clear()
    run = model.decode if half == "decoder" else model.encode
    run(np.ones((1, channels, *[3] * is_video, 4, 4), np.float32))
    assert compilations
    assert [name for name, in_turn in compilations if in_turn] == []
