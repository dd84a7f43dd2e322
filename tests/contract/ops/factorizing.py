"""The ops of `cukern.decomposition`."""

import functools
from types import SimpleNamespace

import numpy as np
import scipy.sparse
import scipy.stats
from consensus_reference import consensus, programs_and_counts
from contract.op import Op
from contract.ops.clustering import Method
from reference import planted
from sklearn.decomposition import NMF, non_negative_factorization

from cukern import GpuConsensusNMF, GpuNMF

RANK, FEATURES, RESTARTS = 3, 37, 4
#: Few iterations, because each magnifies the rounding of those before it.
STEPS = {"max_iter": 3, "tol": 0}


def nmf(**options):
    return GpuNMF(RANK, **{"init": "random", "random_state": 0, **STEPS, **options})


def consensus_nmf():
    return GpuConsensusNMF(RANK, n_restarts=RESTARTS, density_threshold=2, random_state=0, **STEPS)


@functools.cache
def fitted(estimator):
    return estimator().fit(programs_and_counts(np.random.default_rng(2), 40, FEATURES)[1])


class OnCounts(Op):
    arrays = finite = ("X",)
    takes_empty, large = False, 800

    def make(self, size):
        return {"X": planted(self.rng, 41 * size, FEATURES).astype(self.dtype)}


class Fit(OnCounts):
    name, estimator, reference = "decomposition.GpuNMF.fit", nmf, Method.reference
    returns = on_host = ("components_", "reconstruction_err_", "n_iter_")

    def make(self, size):
        return {"self": self.model(), **super().make(size)}

    def model(self):
        return type(self).estimator()


class FitTransform(Fit):
    name, returns, on_host = "decomposition.GpuNMF.fit_transform", Op.returns, ()
    arrays = finite = ("X", "W", "H")
    scalable = ("X", "W")

    def make(self, size):
        start = {"W": self.uniform(41 * size, RANK), "H": self.uniform(RANK, FEATURES)}
        return super().make(size) | start

    def model(self):
        return nmf(init="custom")


class SparseFit(Fit):
    name, dtypes, arrays, finite = Fit.name, ("float64", "float32"), (), ()

    def make(self, size):
        X = scipy.sparse.csr_array(planted(self.rng, 41 * size, FEATURES, density=0.4))
        return {"self": nmf(solver="mu", beta_loss=1), "X": X.astype(self.dtype)}


class StreamedFit(Fit):
    name, large = Fit.name, 4

    def make(self, size):
        return super().make(15 * size) | {"self": nmf(max_memory=330_000)}


class Transform(Fit):
    name, returns, on_host, takes_empty = "decomposition.GpuNMF.transform", Op.returns, (), True
    repeatable = ("X",)

    def model(self):
        return fitted(type(self).estimator)


class InverseTransform(Transform):
    name, finite, scalable = "decomposition.GpuNMF.inverse_transform", (), ("X",)

    def make(self, size):
        return {"self": self.model(), "X": self.uniform(41 * size, RANK)}


class Function(FitTransform):
    name = "decomposition.non_negative_factorization"
    returns, on_host = ("W", "H", "n_iter"), ("H", "n_iter")

    def make(self, size):
        arguments = super().make(size)
        return {name: arguments[name] for name in self.arrays} | {"init": "custom", **STEPS}

    def reference(self, /, **arguments):
        return non_negative_factorization(**arguments)


class Restarts(OnCounts):
    name = "decomposition.nmf_restarts"
    returns = on_host = ("components", "reconstruction_err", "n_iter")

    def make(self, size):
        return super().make(size) | {"n_components": RANK, "seeds": [5, 1, 9], **STEPS}

    def reference(self, X, seeds, **options):
        fits = [NMF(init="random", random_state=seed, **options).fit(X) for seed in seeds]
        parts = {name: [getattr(fit, f"{name}_") for fit in fits] for name in self.returns}
        return SimpleNamespace(**parts)


class ConsensusFit(Fit):
    name, estimator = "decomposition.GpuConsensusNMF.fit", consensus_nmf
    returns = on_host = ("components_", "spectra_", "stability_")

    def make(self, size):
        counts = programs_and_counts(self.rng, 41 * size, FEATURES)[1]
        return {"self": self.model(), "X": counts.astype(self.dtype)}

    def reference(self, /, X, **others):
        found = consensus(X, RANK, RESTARTS, 0, 2, **STEPS)
        return found.H, found.spectra, found.stability


class ConsensusFitTransform(ConsensusFit):
    name, returns, on_host = "decomposition.GpuConsensusNMF.fit_transform", Op.returns, ()

    def reference(self, /, X, **others):
        return consensus(X, RANK, RESTARTS, 0, 2, **STEPS).W


class ConsensusTransform(Transform):
    name, estimator = "decomposition.GpuConsensusNMF.transform", consensus_nmf


class ConsensusInverseTransform(InverseTransform):
    name, estimator = "decomposition.GpuConsensusNMF.inverse_transform", consensus_nmf


class Survey(ConsensusFit):
    name = "decomposition.survey_ranks"
    returns = on_host = ("stability", "error")

    def make(self, size):
        options = {"ranks": [RANK], "n_restarts": RESTARTS, "random_state": 0, **STEPS}
        return {"X": super().make(size)["X"], **options}

    def reference(self, X, **options):
        found = consensus(X, RANK, RESTARTS, 0, 2, **STEPS)
        return [found.stability], [found.error]


class Scores(OnCounts):
    name, scalable = "decomposition.feature_scores", ("X",)
    arrays = finite = ("X", "usages")

    def make(self, size):
        return super().make(size) | {"usages": self.uniform(41 * size, RANK)}

    def reference(self, X, usages):
        return np.linalg.lstsq(usages, scipy.stats.zscore(X))[0]
