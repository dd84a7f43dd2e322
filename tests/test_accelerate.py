"""scikit-learn's own objects, and programs that use them, on our kernels."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.cluster import (
    BisectingKMeans,
    KMeans,
    MiniBatchKMeans,
    SpectralClustering,
    k_means,
    kmeans_plusplus,
)
from sklearn.datasets import make_blobs
from sklearn.decomposition import NMF, MiniBatchNMF, non_negative_factorization
from sklearn.metrics import silhouette_samples, silhouette_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import cukern
from cukern._accelerate import dispatch, stand_ins

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

BLOBS, LABELS = make_blobs(60, 5, centers=3, center_box=(5, 15), random_state=0)
X = BLOBS / 10
MODELS = [
    KMeans(3, random_state=0),
    MiniBatchKMeans(3, batch_size=30, max_iter=2, random_state=0),
    NMF(2, max_iter=5, random_state=0),
    MiniBatchNMF(2, batch_size=30, max_iter=2, fresh_restarts_max_iter=3, random_state=0),
]
every_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(stand_ins, "LEAST_WORK", dict.fromkeys(stand_ins.LEAST_WORK, 0))
    monkeypatch.setattr(dispatch, "_require_device", lambda: None)


@pytest.fixture
def both(any_size, capsys):
    """Return a call's results without and with acceleration, under which all must run on cukern."""

    def run(call):
        plain = call()
        with cukern.accelerate(verbose=True):
            ours = call()
        places = capsys.readouterr().err.splitlines()
        assert places
        assert all(line.endswith("ran on cukern") for line in places), places
        return ours, plain

    return run


@every_model
@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array, np.ndarray.tolist])
def test_estimators_get_their_own_attributes_and_results(both, model, store):
    ours, plain = both(lambda: clone(model).fit(store(X)))
    assert type(ours) is type(plain)
    for name in (name for name in vars(plain) if name.endswith("_")):
        np.testing.assert_allclose(
            getattr(ours, name), getattr(plain, name), 1e-8, 1e-12, err_msg=name
        )
    assert b"cukern" not in pickle.dumps(ours)
    np.testing.assert_allclose(ours.transform(X), plain.transform(X), 1e-8, 1e-12)
    for method in {"transform", "fit_transform", "predict", "score", "fit_predict"} & set(
        dir(model)
    ):
        np.testing.assert_allclose(
            *both(lambda name=method: getattr(ours, name)(store(X))), 1e-8, 1e-12
        )


@pytest.mark.parametrize("model", MODELS[1::2], ids=["k-means", "NMF"])
def test_steps_may_run_in_either_place_by_turns(any_size, model):
    mixed, plain = clone(model), clone(model)
    for number, batch in enumerate(np.split(X, 4)):
        plain.partial_fit(batch)
        acceleration = cukern.accelerate()
        if number % 2:
            acceleration.restore()
        mixed.partial_fit(batch)
        acceleration.restore()
    np.testing.assert_allclose(mixed.transform(X), plain.transform(X), 1e-8, 1e-12)


@every_model
def test_names_and_set_output_are_scikit_learns(both, model):
    table = pd.DataFrame(X, index=range(5, 65), columns=list("abcde"))
    with config_context(transform_output="pandas"):
        pd.testing.assert_frame_equal(*both(lambda: clone(model).fit_transform(table)))
    with cukern.accelerate(), pytest.raises(ValueError, match="feature names should match"):
        clone(model).fit(table).transform(table[list("edcba")])


@pytest.mark.parametrize(
    "call",
    [
        lambda: k_means(X, 3, random_state=0)[0],
        lambda: kmeans_plusplus(X, 3, random_state=0)[0],
        lambda: non_negative_factorization(X, n_components=2, max_iter=3, random_state=0)[0],
        lambda: silhouette_samples(X, LABELS, metric="cosine"),
        lambda: silhouette_score(X, LABELS, sample_size=40, random_state=0),
        lambda: GaussianMixture(3, random_state=0).fit(X).means_,
        lambda: SpectralClustering(3, gamma=5, n_init=2, random_state=0).fit_predict(X),
    ],
)
def test_names_that_were_imported_earlier_follow(both, call):
    np.testing.assert_allclose(*both(call), 1e-8, 1e-12)


def test_a_search_and_a_subclass_follow(both):
    class Named(KMeans):
        def __init__(self, size=2):
            super().__init__(size, random_state=0)
            self.size = size

        def fit(self, X, y=None, sample_weight=None):
            return super().fit(X + 1)

    pipeline, grid = make_pipeline(KMeans(random_state=0)), {"kmeans__n_clusters": [2, 3]}
    scores = both(lambda: GridSearchCV(pipeline, grid, cv=2).fit(X).cv_results_["mean_test_score"])
    np.testing.assert_allclose(*scores)
    np.testing.assert_allclose(*both(lambda: Named(3).fit_transform(X)))


class OwnStart(KMeans):
    def _init_centroids(self, X, **others):
        return X[: self.n_clusters].copy()


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: OwnStart(2).fit(X), "overrides _init_centroids"),
        (lambda: KMeans(2, init=lambda X, k, random_state: X[:k]).fit(X), "init is a function"),
        (lambda: BisectingKMeans(2).fit(X).transform(X), "no such estimator"),
        (lambda: silhouette_score(X, LABELS, metric="manhattan"), "only plain Euclidean"),
        (lambda: NMF(1, max_iter=1).fit(X * 1e95), "of a ValueError: The greatest value"),
    ],
)
def test_what_we_cannot_do_runs_on_scikit_learn(any_size, capsys, call, reason):
    with cukern.accelerate(verbose=True), np.errstate(all="ignore"):
        call()
    (line,) = capsys.readouterr().err.splitlines()
    assert "ran on scikit-learn, because" in line
    assert reason in line


def test_so_do_tiny_problems_and_all_without_a_gpu(capsys, launches, monkeypatch):
    with cukern.accelerate(verbose=True):
        monkeypatch.setattr(dispatch, "choice", lambda: pytest.fail("This would start CUDA."))
        KMeans(2).fit(X)
        monkeypatch.setattr(dispatch, "choice", lambda: ("cpu", "No driver."))
        monkeypatch.delenv("CUKERN_DEVICE", raising=False)
        NMF(64, init="random", max_iter=1).fit(np.ones((64, 64)))
    small, lacking = capsys.readouterr().err.splitlines()
    assert "too small" in small
    assert "no GPU is usable. No driver." in lacking
    assert not launches


def test_a_failed_attempt_leaves_the_generator_alone(any_size, monkeypatch):
    def fail(self, X):
        self.random_state.rand()
        raise MemoryError

    def fit():
        return KMeans(5, random_state=np.random.RandomState(0)).fit(X).cluster_centers_

    monkeypatch.setattr(cukern.GpuKMeans, "fit", fail)
    expected = fit()
    with cukern.accelerate():
        np.testing.assert_array_equal(fit(), expected)


def test_the_last_restore_ends_it(any_size, launches):
    before = dict(vars(KMeans.__base__))
    first, second = cukern.accelerate(), cukern.accelerate()
    for acceleration, is_ours in (first, True), (first, True), (second, False):
        acceleration.restore()
        launches.clear()
        KMeans(2).fit(X)
        assert bool(launches) == is_ours
    assert dict(vars(KMeans.__base__)) == before


def test_the_unchanged_cnmf_package_gives_its_own_results(both, tmp_path):
    cnmf = pytest.importorskip("cnmf")
    from programs_reference import named, planted_counts

    named(planted_counts(np.random.default_rng(0), 40, 36)).to_csv(
        path := tmp_path / "counts.txt", sep="\t"
    )

    def usages():
        run = cnmf.cNMF(str(tmp_path), name := f"run{len(list(tmp_path.iterdir()))}")
        run.prepare(str(path), [3], 4, seed=3, num_highvar_genes=20)
        run.factorize(), run.combine(), run.consensus(3, show_clustering=False, build_ref=False)
        assert (tmp_path / name).is_dir()
        return run.load_results(3, 0.5)[0]

    np.testing.assert_allclose(*both(usages), atol=1e-6)


SCRIPT = """
import sys

import numpy as np
from joblib import Parallel, delayed
from sklearn.decomposition import NMF

from beside import STATUS


def fit():
    return NMF(16, init="random", max_iter=1, tol=0).fit(np.ones((128, 128))).n_iter_


if __name__ == "__main__":
    print(sys.argv[1:], fit(), Parallel(2)([delayed(fit)()]))
    sys.exit(STATUS)
"""


def test_a_script_runs_accelerated_with_its_arguments_status_and_workers(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "beside.py").write_text("STATUS = 7")
    command = "run", "--verbose", str(tmp_path / "script.py"), "--verbose", "--", "-h"
    environment = os.environ | {"CUKERN_DEVICE": dispatch.choice()[0]}
    done = subprocess.run(
        [sys.executable, "-m", "cukern", *command],
        capture_output=True,
        text=True,
        env=environment,
        check=False,
    )
    assert (done.returncode, done.stdout) == (7, "['--verbose', '--', '-h'] 1 [1]\n"), done.stderr
    assert done.stderr.count("NMF.fit_transform ran on cukern") == 2


def test_a_script_can_get_our_spconv(tmp_path):
    pytest.importorskip("torch")
    (script := tmp_path / "script.py").write_text("import spconv.pytorch as s; print(s.SubMConv3d)")
    command = [sys.executable, "-m", "cukern", "run", "--spconv", str(script)]
    assert "cukern.torch" in subprocess.check_output(command, text=True)
