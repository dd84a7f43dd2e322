"""A count past its limit is refused at once, and one that sizes nothing has no limit."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from callbacks import monitor
from sklearn.base import clone

from cukern import GpuConsensusNMF, GpuKMeans, GpuMiniBatchKMeans, GpuNMF
from cukern.cluster import k_means_batched
from cukern.decomposition import nmf_restarts

#: What the refusal must name, by call.
ABSURD = {
    "GpuNMF(10**6).fit(X)": "n_components",
    "GpuNMF().fit(scipy.sparse.eye_array(5, 10**6))": "n_components",
    "GpuNMF(None).fit(scipy.sparse.eye_array(5, 10**6))": "n_components",
    "non_negative_factorization(X, n_components=10**6)": "n_components",
    "non_negative_factorization(X, H=np.ones((10**5, 6)), update_H=False)": "H has",
    "nmf_restarts(X, 10**6, seeds=[0])": "n_components",
    "nmf_restarts(X, 2, seeds=range(10**9))": "seeds",
    "nmf_restarts(X, 2, seeds=itertools.count())": "seeds",
    "GpuConsensusNMF(10**6).fit(X)": "n_components",
    "GpuConsensusNMF(2, n_restarts=10**9).fit(X)": "n_restarts",
    "survey_ranks(X, [2, 10**6])": "ranks",
    "survey_ranks(X, range(1, 10**12))": "ranks",
    "GpuKMeans(10**20).fit(X)": "n_clusters",
    "GpuKMeans(2, n_init=10**9).fit(X)": "n_init",
    "GpuMiniBatchKMeans(2, n_init=10**9).fit(X)": "n_init",
    "k_means(X, 2, n_init=10**20)": "n_init",
    "kmeans_plusplus(X, 2, n_local_trials=10**9)": "n_local_trials",
    "upsample_nearest(np.ones((1, 8, 1, 1)), 2**29)": "bytes",
    "upsample_nearest(np.ones((64, 8, 1, 1)), 2**29, layout='NHWC')": "limit|bytes",
    "conv2d(np.ones((8, 1, 1)), np.ones((8, 8, 1, 1)), padding=2**29 - 1)": "bytes",
    "im2col(np.ones((1, 1, 1)), 2**16, padding=2**15)": "kernel_size",
    "im2col(np.ones((8, 1, 1)), 1, padding=2**29 - 1)": "bytes",
    "neighbor_map([[0, 0, 0]], 1001)": "kernel_size",
    "strided_neighbor_map([[0, 0, 0]], 1001, 1)": "kernel_size",
    "strided_neighbor_map(np.c_[:2000, :2000, :2000], 99, 1)": "limit",
    "load(layers_per_block=10**9)": "layers_per_block",
    "load(block_out_channels=[8] * 10**6)": "block_out_channels",
    "load(block_out_channels=[10**9])": "block_out_channels",
    "load(patch_size=10**8)": "patch_size",
    "load({'decoder.up_blocks.0.resnets.999999999.conv1.bias': X})": "layers_per_block",
    "load({'decoder.up_blocks.999999999.resnets.0.conv1.bias': X})": "up_blocks",
}

#: Makes the calls with a gigabyte to spare and ten seconds of processor time for each.
CAPPED = """
import itertools, json, resource, signal, sys
import numpy as np, scipy.sparse
from vae_reference import checkpoint
from cukern.cluster import *
from cukern.decomposition import *
from cukern.functional import *
from cukern.sparse import *
from cukern.vae import *

X = np.random.default_rng(0).random((30, 6))
tensors = checkpoint(np.random.default_rng(0), 4, (8,), depth=1)
def load(extra={}, **config):
    return VaeDecoder.from_state_dict(tensors | extra, norm_num_groups=4, **config)

with open("/proc/self/statm") as file:
    limit = int(file.read().split()[0]) * resource.getpagesize() + 2**30
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
said = {}
for call in json.load(sys.stdin):
    signal.setitimer(signal.ITIMER_VIRTUAL, 10)
    try:
        eval(call)
    except (ValueError, MemoryError) as error:
        said[call] = str(error)
print(json.dumps(said))
"""


def test_an_absurd_count_is_refused_by_name_under_a_cap_on_memory_and_time():
    # CUDA reserves more addresses than any cap would allow.
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "CUKERN_DEVICE": "cpu"}
    command, calls = [sys.executable, "-c", CAPPED], json.dumps(list(ABSURD))
    said = json.loads(subprocess.check_output(command, input=calls, env=environment, text=True))
    for call, name in ABSURD.items():
        assert re.search(name, said.get(call, "")), (call, said.get(call))


@pytest.mark.parametrize(
    "model",
    [
        GpuKMeans(3),
        GpuMiniBatchKMeans(3, batch_size=10**20, init_size=10**20),
        GpuNMF(2, tol=0.01),
        GpuNMF(2, tol=0.01, solver="mu"),
        GpuConsensusNMF(2, n_restarts=4, tol=0.01),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("max_iter", [10**20, np.int64(2**63 - 1)])
def test_any_max_iter_works(rng, model, max_iter):
    X = rng.random((30, 6))
    usual, endless = (clone(model).set_params(max_iter=n, random_state=0) for n in (1000, max_iter))
    endless.set_params(max_memory=10**30).set_callbacks(monitor(lambda *_: {"score": 0}))
    assert (endless.fit_transform(X) == usual.fit_transform(X)).all()


def test_any_max_iter_works_in_the_functions(rng):
    X = rng.random((30, 6))
    assert k_means_batched([X], 2, max_iter=10**20).n_iter < 30
    assert nmf_restarts(X, 2, seeds=[0], tol=0.01, max_iter=10**20).n_iter < 100
