"""Pickles that earlier formats wrote. Each holds X, and models with their state and transform."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from sklearn.base import clone

from cukern import GpuConsensusNMF, GpuKMeans, GpuMiniBatchKMeans, GpuNMF
from cukern.cluster import k_means_batched
from cukern.decomposition import nmf_restarts, survey_ranks


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ["kmeans", "nmf"])
def test_format_1_opens_whole_and_gains_max_memory(name):
    stored = pickle.loads((Path(__file__).parent / "pickles/format1.pkl").read_bytes())
    model, state, transformed = stored[name]
    assert_equal(vars(model), {**state, "max_memory": None})
    assert_allclose(model.transform(stored["X"]), transformed, atol=1e-12)
    assert_allclose(clone(model).fit(stored["X"]).transform(stored["X"]), transformed, atol=1e-9)


def test_a_pickle_names_no_private_module():
    X = np.eye(3)
    results = nmf_restarts(X, 1, seeds=[0], tol=0), survey_ranks(X, [1], n_restarts=1, tol=0)
    for stored in (
        GpuKMeans(),
        GpuMiniBatchKMeans(),
        k_means_batched([X], 1),
        GpuNMF(),
        GpuConsensusNMF(),
        *results,
    ):
        assert "._" not in type(stored).__module__
        assert type(pickle.loads(pickle.dumps(stored))) is type(stored)
