"""Writes the pickles of the current format, which are never written again.

Usage: python tests/compatibility/write_pickles.py
"""

import copy
import pickle
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator

from cukern import (
    GpuConsensusNMF,
    GpuGenePrograms,
    GpuKMeans,
    GpuMiniBatchKMeans,
    GpuMiniBatchNMF,
    GpuNMF,
)
from cukern.cluster import k_means_batched, survey_clusters
from cukern.decomposition import nmf_restarts, survey_ranks
from cukern.sparse import voxelize

FOLDER = Path(__file__).parent


def fitted(X):
    """Return an object of each kind that users can store."""
    steps = {"max_iter": 20, "tol": 0}
    consensus = {"n_restarts": 3, "random_state": 0, **steps}
    return {
        "kmeans": GpuKMeans(3, metric="cosine", max_memory=1e9, random_state=0).fit(X),
        "minibatch": GpuMiniBatchKMeans(3, batch_size=8, max_iter=2, random_state=0).fit(X),
        "nmf": GpuNMF(2, alpha_W=0.01, normalize=True, random_state=0, **steps).fit(X),
        "consensus": GpuConsensusNMF(2, **consensus).fit(X),
        "minibatch_nmf": GpuMiniBatchNMF(2, batch_size=8, random_state=0, **steps).fit(X),
        "programs": GpuGenePrograms(2, dtype="float64", **consensus).fit(X),
        "batched": k_means_batched([X, -X], 2, random_state=0),
        "cluster_survey": survey_clusters(X, [2, 3], random_state=0),
        "restarts": nmf_restarts(X, 2, seeds=[0, 1], **steps),
        "survey": survey_ranks(X, [2], **consensus),
        "voxels": voxelize(X[:, :3], 0.5, X),
    }


def state_of(model):
    state = model._asdict() if isinstance(model, tuple) else dict(vars(model))
    return {name: state_of(x) if isinstance(x, BaseEstimator) else x for name, x in state.items()}


def use(model, X):
    """Transform X. A model that can go on learning takes a step first."""
    if hasattr(model, "partial_fit"):
        model = copy.deepcopy(model).partial_fit(X[::2])
    return model.transform(X) if isinstance(model, BaseEstimator) else None


def main():
    X = np.random.default_rng(0).integers(1, 9, (12, 4)).astype(float)
    stored = {name: (each, state_of(each), use(each, X)) for name, each in fitted(X).items()}
    with (FOLDER / f"format{GpuKMeans._format}.pkl").open("xb") as file:
        pickle.dump({"X": X, **stored}, file, protocol=5)


if __name__ == "__main__":
    main()
