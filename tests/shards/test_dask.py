"""Fits of Dask arrays, on worker processes, on workers in this process and with no client."""

import importlib.util
import itertools
import os
import pickle
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from callbacks import Calling
from dense_reference import assert_same_bits, relative_error
from kmeans_paths import as_many_rows
from memory import least_memory
from numpy.testing import assert_allclose
from reference import blobs, planted, thinned
from sklearn.base import clone
from sklearn.decomposition import NMF

from cukern import GpuKMeans, GpuMiniBatchKMeans, GpuMiniBatchNMF, GpuNMF
from cukern._shards import worker
from cukern.cluster import assign_clusters, kmeans_plusplus
from cukern.decomposition import non_negative_factorization, refit_components

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

CHUNKS = (0, 150, 1, 0, 290, 59)
NMF_OPTIONS = {"n_components": 4, "random_state": 3, "tol": 5e-2}


def start_cluster(**options):
    return distributed.Client(
        n_workers=2,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        set_as_default=False,
        env={"PYTHONFAULTHANDLER": "1"},  # A worker that crashes says where.
        **options,
    )


@pytest.fixture(scope="module")
def cluster():
    with start_cluster() as client:
        yield client


@pytest.fixture
def client(cluster):
    with cluster.as_current():
        yield cluster
    assert not any(cluster.run(lambda: len(worker._holdings)).values())


@pytest.fixture(scope="module")
def threads():
    """These pass messages as Python objects, with no socket and no serializing."""
    options = {"dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with distributed.Client(n_workers=2, processes=False, **options) as client:
        assert client.scheduler.address.startswith("inproc://")
        yield client


@pytest.fixture(params=["workers", "threads", "local"])
def scheduler(request):
    if request.param == "threads":
        with (client := request.getfixturevalue("threads")).as_current():
            yield client
    else:
        yield request.getfixturevalue("client") if request.param == "workers" else None
    assert not worker._holdings


def chunked(X, client=None, convert=lambda chunk: chunk):
    """With a client, the chunks lie on its workers in turn."""
    ends, addresses = np.cumsum((0, *CHUNKS)), client and sorted(client.nthreads())
    parts = [convert(X[start:stop]) for start, stop in itertools.pairwise(ends)]
    name, meta = f"rows-{os.urandom(8).hex()}", parts[0]
    if client:
        parts = [
            client.scatter([part], workers=[addresses[number % 2]], hash=False)[0]
            for number, part in enumerate(parts)
        ]
    graph = {(name, number, 0): part for number, part in enumerate(parts)}
    return da.Array(graph, name, (CHUNKS, X.shape[1:]), meta=meta)


def computed(result):
    assert isinstance(result, da.Array)
    values = result.compute()
    assert (values.shape, values.dtype, result.chunks[0]) == (result.shape, result.dtype, CHUNKS)
    return values


def kmeans(**options):
    return GpuKMeans(**{"n_clusters": 4, "random_state": 1, "max_iter": 6, **options})


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("float64", {}),
        ("float32", {"init": "k-means||", "metric": "cosine"}),
        ("float32", {"storage_dtype": "float16"}),
        ("sparse", {"init": "random", "n_init": 2}),
    ],
)
def test_k_means_gives_the_bits_of_the_whole_fit(rng, scheduler, kind, options):
    X, weights = blobs(rng, 500, 7, 4), rng.random(500)
    X = thinned(rng, X, 0.6) if kind == "sparse" else X.astype(kind)
    rows, whole = chunked(X, scheduler), kmeans(**options).fit(X, sample_weight=weights)
    fitted = kmeans(**options).fit(rows, sample_weight=da.from_array(weights, 77))
    assert_same_bits(fitted.cluster_centers_, whole.cluster_centers_)
    assert fitted.n_iter_ == whole.n_iter_
    assert fitted.inertia_ == pytest.approx(whole.inertia_, rel=1e-12)
    assert fitted.score(rows, None, weights) == pytest.approx(-whole.inertia_, rel=1e-12)
    assert_same_bits(computed(fitted.labels_), whole.labels_)
    assert_same_bits(computed(fitted.predict(rows)), whole.labels_)
    assert_allclose(computed(fitted.transform(rows)), whole.transform(X), rtol=1e-6)
    assert_same_bits(pickle.loads(pickle.dumps(fitted)).labels_, whole.labels_)


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
def test_mini_batches_are_drawn_from_the_chunks(rng, scheduler, store):
    X, options = store(blobs(rng, 500, 7, 4)), {"batch_size": 90, "max_iter": 1, "random_state": 0}
    fitted, whole = (
        GpuMiniBatchKMeans(4, **options).fit(rows).partial_fit(rows)
        for rows in (chunked(X, scheduler), X)
    )
    assert_same_bits(fitted.cluster_centers_, whole.cluster_centers_)
    assert_same_bits(computed(fitted.labels_), whole.labels_)


@pytest.mark.parametrize("kind", [GpuKMeans, GpuMiniBatchKMeans])
def test_weightless_rows_stay_with_their_workers_and_change_no_bit(rng, scheduler, kind):
    X, weights = blobs(rng, 500, 7, 4), rng.random(500) * (rng.random(500) < 0.8)
    weights[150] = 0  # A whole chunk.
    X[weights == 0] *= 1000
    model, rows = kind(4, max_iter=3, random_state=1), chunked(X, scheduler)
    whole = clone(model).fit(X[weights > 0], sample_weight=weights[weights > 0])
    assert_same_bits(
        model.fit(rows, sample_weight=weights).cluster_centers_, whole.cluster_centers_
    )
    assert_same_bits(computed(model.labels_), whole.predict(X))
    assert model.score(rows, None, weights) == pytest.approx(-whole.inertia_, rel=1e-12)


@pytest.mark.parametrize("kind", [GpuKMeans, GpuMiniBatchKMeans])
def test_labels_outlive_the_files_that_were_fitted(rng, scheduler, tmp_path, kind):
    X, folder = blobs(rng, 500, 7, 4), tmp_path / "rows"
    da.to_npy_stack(folder, da.from_array(X, (200, 7)))
    model = kind(4, max_iter=3, random_state=1).fit(da.from_npy_stack(folder, mmap_mode=None))
    da.to_npy_stack(folder, da.from_array(X[::-1], (200, 7)))
    assert_same_bits(model.labels_.compute(), model.predict(X))
    shutil.rmtree(folder)
    assert_same_bits(pickle.loads(pickle.dumps(model)).labels_, model.predict(X))


def test_a_masked_chunk_is_refused(rng, scheduler):
    rows = da.ma.masked_greater(da.from_array(rng.random((40, 3)), 10), 0.9)
    with pytest.raises(ValueError, match="X has masked entries"):
        kmeans().fit(rows)


PLANNED = """
import dask, numpy as np
dask.config.set({"array.query-planning": True})
import dask.array as da
from distributed import Client
from cukern import GpuKMeans, GpuNMF

def check():
    X = np.random.default_rng(0).random((60, 4))
    rows = da.from_array(X, ((20, 0, 40), 2)) * 1
    fitted, whole = (GpuKMeans(3, random_state=0).fit(each) for each in (rows, X))
    for labels in fitted.labels_, fitted.predict(rows):
        assert (labels.compute() == whole.labels_).all()
    assert np.allclose(fitted.transform(rows).compute(), whole.transform(X))
    model = GpuNMF(2, tol=0.1, random_state=0)
    W = model.fit_transform(rows)
    assert np.allclose(W.compute(), model.fit_transform(X))
    assert np.allclose(model.inverse_transform(W).compute(), W.compute() @ model.components_)

check()
with Client(processes=False, host="127.0.0.1", protocol="tcp", dashboard_address=None):
    check()
"""


def test_arrays_that_dask_plans_as_queries_are_taken():
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", PLANNED], env=environment).returncode == 0


def test_the_functions_take_dask_arrays(rng, scheduler):
    X = blobs(rng, 500, 7, 4)
    rows, (centers, indices) = chunked(X, scheduler), kmeans_plusplus(X, 4, random_state=0)
    assert_same_bits(kmeans_plusplus(rows, 4, random_state=0)[1], indices)
    found, expected = (assign_clusters(each, centers, return_distance=True) for each in (rows, X))
    assert_allclose(list(map(computed, found)), expected, rtol=1e-14)
    options = {"H": np.abs(centers), "update_H": False, "tol": 1e-2}
    W = non_negative_factorization(abs(rows), **options)[0]
    assert relative_error(computed(W), non_negative_factorization(abs(X), **options)[0]) < 1e-12


def test_empty_clusters_are_filled_as_in_the_whole_fit(rng, client):
    X = blobs(rng, 500, 7, 4)
    init = np.vstack([X[:2], X[:2] + 1000])
    fits = (kmeans(init=init).fit(rows) for rows in (chunked(X, client), X))
    assert_same_bits(*(fit.cluster_centers_ for fit in fits))


@pytest.mark.parametrize(
    ("store", "options"),
    [
        (np.asarray, {"shuffle": True}),
        (scipy.sparse.csr_array, {"init": "random", "solver": "mu", "beta_loss": 1}),
    ],
)
def test_nmf_follows_scikit_learn(rng, scheduler, store, options):
    X = store(planted(rng, 500, 17, density=0.8))
    rows, (ours, theirs) = (
        chunked(X, scheduler),
        (kind(**NMF_OPTIONS, **options) for kind in (GpuNMF, NMF)),
    )
    W = ours.fit_transform(rows)
    assert relative_error(computed(W), theirs.fit_transform(X)) < 1e-9
    assert ours.n_iter_ == theirs.n_iter_
    assert ours.reconstruction_err_ == pytest.approx(theirs.reconstruction_err_, rel=1e-9)
    assert relative_error(computed(ours.transform(rows)), theirs.transform(X)) < 1e-9
    product = computed(ours.inverse_transform(W))
    assert relative_error(product, computed(W) @ ours.components_) < 1e-14


@pytest.mark.parametrize("solver", ["cd", "mu"])
def test_missing_values_may_be_in_any_chunks(rng, scheduler, solver):
    X = planted(rng, 500, 17)
    X[200:][rng.random((300, 17)) < 0.2] = np.nan
    model = GpuNMF(solver=solver, missing="nan", **NMF_OPTIONS)
    expected = model.fit_transform(X)
    for given in X, np.ma.masked_array(np.nan_to_num(X, nan=7), np.isnan(X)):
        W = model.fit_transform(chunked(given, scheduler))
        assert relative_error(computed(W), expected) < 1e-9


def test_mini_batches_and_refits_of_nmf_are_those_in_memory(rng, scheduler):
    X = planted(rng, 500, 17)
    model = GpuMiniBatchNMF(batch_size=200, max_iter=2, **NMF_OPTIONS)
    W, rows = model.fit_transform(X), chunked(X, scheduler)
    assert relative_error(computed(model.fit_transform(rows)), W) < 1e-9
    stepped = [clone(model).partial_fit(each).components_ for each in (rows, X)]
    assert relative_error(*stepped) < 1e-9
    assert relative_error(*(refit_components(each, W, tol=5e-2) for each in (rows, X))) < 1e-9


def test_bits_do_not_depend_on_where_the_chunks_are(rng, cluster):
    X = planted(rng, 500, 17).astype(np.float32)
    local = GpuNMF(init="random", **NMF_OPTIONS).fit(chunked(X))
    with cluster.as_current():
        remote = GpuNMF(init="random", **NMF_OPTIONS).fit(chunked(X, cluster))
    assert_same_bits(remote.components_, local.components_)


def test_workers_stream_chunks_that_exceed_max_memory(rng, client):
    X = planted(rng, 500, 17)
    rows = chunked(X, client)
    for model, name in (kmeans(), "cluster_centers_"), (GpuNMF(**NMF_OPTIONS), "components_"):
        expected = getattr(model.fit(X), name)
        least = least_memory(
            lambda limit, model=model: model.set_params(max_memory=limit).fit(rows)
        )
        assert (
            relative_error(getattr(model.set_params(max_memory=least).fit(rows), name), expected)
            < 1e-9
        )


@pytest.fixture
def traffic(client, monkeypatch):
    """Gives the exchanges with the workers that one iteration takes, and their bytes."""
    sizes, ask = [], worker.ask

    def measured(client, token, shares, call):
        results = ask(client, token, shares, call)
        sizes.append(len(call) + len(pickle.dumps(results)))
        return results

    def of_fit(model, X, max_iter):
        sizes.clear()
        model.set_params(max_iter=max_iter).fit(X)
        return np.array([len(sizes), sum(sizes)])

    monkeypatch.setattr(worker, "ask", measured)
    return lambda model, X: (of_fit(model, X, 4) - of_fit(model, X, 2)) / 2


@pytest.mark.parametrize(
    "model",
    [
        kmeans(tol=0, label_tol=None, init=np.eye(4, 3)),
        GpuNMF(2, init="random", tol=0, random_state=0),
    ],
    ids=["kmeans", "nmf"],
)
def test_an_iterations_traffic_does_not_grow_with_the_rows(rng, traffic, model):
    # One chunk, because the traffic also depends on how many workers Dask gives chunks to.
    few, many = (traffic(model, da.from_array(rng.random((n, 3)), n)) for n in (200, 4000))
    assert few[0] == many[0] == 1
    assert many[1] < 1.3 * few[1]


def test_the_traffic_of_k_means_does_not_grow_with_the_chunks(rng, traffic):
    X = rng.random((400, 200))
    model = GpuKMeans(8, init=X[:8], tol=0, label_tol=None)
    one, ten = (traffic(model, da.from_array(X, (size, -1))) for size in (400, 40))
    assert ten[1] < 2.1 * one[1]  # There are two workers.


def test_chunks_of_columns_and_of_unknown_length_are_taken(rng, scheduler):
    X = blobs(rng, 500, 7, 4)
    rows = da.from_array(X, (170, 3))
    rows, X = rows[rows[:, 0] > 0], X[X[:, 0] > 0]
    fitted, whole = kmeans().fit(rows), kmeans().fit(X)
    assert_same_bits(fitted.labels_.compute(), whole.labels_)
    assert GpuNMF(**NMF_OPTIONS).fit_transform(abs(rows)).shape == (len(X), 4)


def test_bad_input_is_refused_as_it_is_elsewhere(rng, scheduler):
    X = blobs(rng, 500, 7, 4)
    fitted = kmeans().fit(X)
    X[-1, -1] = np.inf
    mixed = chunked(
        X, scheduler, lambda part: scipy.sparse.csr_array(part) if len(part) == 1 else part
    )
    for call, message in [
        (lambda: fitted.fit(chunked(X, scheduler)), "X contains infinity"),
        (lambda: fitted.predict(chunked(X, scheduler)).compute(), "X contains infinity"),
        (lambda: fitted.predict(da.ones((9, 6))), "X has 6 features"),
        (lambda: fitted.fit(da.ones((0, 7))), "n_samples=0 should be >= n_clusters"),
        (lambda: fitted.fit(da.ones(9)), "must be a 2D array"),
        (lambda: fitted.fit(mixed), "all dense or all sparse"),
        (lambda: GpuNMF().fit(-da.ones((9, 6), chunks=4)), "Negative values"),
        (lambda: assign_clusters(da.ones((9, 6)), np.eye(2)), "needs the 6 features"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("kind", [GpuKMeans, GpuNMF])
def test_killing_a_worker_gives_a_clear_error_and_the_next_fit_works(rng, kind):
    def kill(name, fitted):
        while victims:
            os.kill(victims.pop(), signal.SIGKILL)

    X = planted(rng, 500, 17)
    model, connecting = (
        kind(4, random_state=0, max_iter=3),
        {"distributed.comm.timeouts.connect": 5},
    )
    with dask.config.set(connecting), start_cluster() as client, client.as_current():
        victims = [min(client.run(os.getpid).values())]
        with pytest.raises(RuntimeError, match="A Dask worker was lost"):
            model.set_callbacks(Calling(kill)).fit(chunked(X, client))
        assert not hasattr(model, "n_iter_")
        result = model.fit_transform(da.from_array(X, 200)).compute()
    assert relative_error(result, model.fit_transform(X)) < 1e-9


def test_a_client_that_forbids_pickle_gets_that_error_and_is_not_told_of_a_lost_worker(rng):
    X = da.from_array(planted(rng, 50, 7), 20)
    with start_cluster(deserializers=["dask", "msgpack"]) as client, client.as_current():
        with pytest.raises(TypeError, match="only able to deserialize"):
            GpuKMeans(3).fit(X)
        assert not any(client.run(lambda: len(worker._holdings)).values())


def test_a_client_that_may_not_reach_its_workers_goes_through_the_scheduler(
    rng, client, monkeypatch
):
    monkeypatch.setattr(client, "direct_to_workers", False)
    monkeypatch.delattr(worker, "_ask_directly")
    X = blobs(rng, 500, 7, 4)
    assert_same_bits(kmeans().fit(chunked(X, client)).labels_.compute(), kmeans().fit(X).labels_)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_pools_and_long_sums_give_the_bits_of_the_whole_fit(rng, client, monkeypatch, dtype):
    """Centers and sums of this size travel in their shortened forms."""
    as_many_rows(monkeypatch)
    X, model = blobs(rng, 500, 300, 4).astype(dtype), GpuKMeans(16, max_iter=3, random_state=0)
    assert_same_bits(
        clone(model).fit(chunked(X, client)).cluster_centers_, model.fit(X).cluster_centers_
    )


def test_a_result_can_be_fetched_through_another_worker(rng, client, monkeypatch):
    X, submit, addresses = planted(rng, 500, 17), client.submit, set(client.nthreads())

    def misplaced(*arguments, workers, **options):
        return submit(*arguments, workers=list(addresses - set(workers)), pure=False)

    monkeypatch.setattr(client, "submit", misplaced)
    W = GpuNMF(init="random", **NMF_OPTIONS).fit_transform(chunked(X, client))
    assert relative_error(computed(W), NMF(init="random", **NMF_OPTIONS).fit_transform(X)) < 1e-9


@pytest.mark.gpu
def test_cupy_chunks_give_cupy_chunks(cupy, rng, scheduler):
    if scheduler and not any(map(importlib.util.find_spec, ("rmm", "numba"))):
        pytest.skip("Dask needs RMM or Numba to send CuPy arrays")
    X = planted(rng, 500, 17)
    rows = chunked(X, scheduler, cupy.asarray)
    assert_same_bits(computed(kmeans().fit(rows).labels_).get(), kmeans().fit(X).labels_)
    W = computed(GpuNMF(**NMF_OPTIONS).fit_transform(rows))
    assert relative_error(W.get(), NMF(**NMF_OPTIONS).fit_transform(X)) < 1e-9
