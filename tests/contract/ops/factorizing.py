"""The ops of `cukern.decomposition`."""

import functools
from types import SimpleNamespace

import masked_reference
import numpy as np
import scipy.sparse
import scipy.stats
from consensus_reference import consensus, programs_and_counts
from contract.op import Op
from contract.ops.clustering import Method
from programs_reference import gene_programs, overdispersed, planted_counts
from reference import planted
from sklearn.decomposition import NMF, non_negative_factorization

from cukern import GpuConsensusNMF, GpuGenePrograms, GpuMiniBatchNMF, GpuNMF

RANK, FEATURES, RESTARTS = 3, 37, 4
#: Few iterations, because each magnifies the rounding of those before it.
STEPS = {"max_iter": 3, "tol": 0}


def nmf(**options):
    return GpuNMF(RANK, **{"init": "random", "random_state": 0, **STEPS, **options})


def consensus_nmf():
    return GpuConsensusNMF(RANK, n_restarts=RESTARTS, density_threshold=2, random_state=0, **STEPS)


def minibatch_nmf(init="random"):
    return GpuMiniBatchNMF(
        RANK, init=init, batch_size=4096, fresh_restarts_max_iter=3, random_state=0, **STEPS
    )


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


class MaskedFit(FitTransform):
    name, finite, maskable, large = FitTransform.name, ("W", "H"), ("X",), 30

    def make(self, size):
        arguments = super().make(size)
        arguments["X"][self.rng.random(arguments["X"].shape) < 0.2] = np.nan
        return arguments

    def model(self):
        return nmf(init="custom", missing="nan")

    def reference(self, /, X, W, H, **others):
        return masked_reference.factorize(X, W, H, STEPS["max_iter"])[0]


class Refit(OnCounts):
    name, on_host = "decomposition.refit_components", Op.returns
    arrays = finite = ("X", "W")

    def make(self, size):
        return super().make(size) | {"W": self.uniform(41 * size, RANK), **STEPS}

    def reference(self, X, W, **options):
        return non_negative_factorization(X.T, H=W.T, update_H=False, **options)[0].T


class MiniBatchFit(Fit):
    name, estimator = "decomposition.GpuMiniBatchNMF.fit", minibatch_nmf


class MiniBatchFitTransform(FitTransform):
    name, scalable = "decomposition.GpuMiniBatchNMF.fit_transform", ()

    def model(self):
        return minibatch_nmf("custom")


class MiniBatchPartialFit(MiniBatchFitTransform):
    name = "decomposition.GpuMiniBatchNMF.partial_fit"
    returns = on_host = ("components_", "n_steps_")


class MiniBatchTransform(Transform):
    name, estimator = "decomposition.GpuMiniBatchNMF.transform", minibatch_nmf


class MiniBatchInverseTransform(InverseTransform):
    name, estimator = "decomposition.GpuMiniBatchNMF.inverse_transform", minibatch_nmf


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


class Overdispersed(Op):
    name, on_host, takes_empty = "decomposition.overdispersed_features", Op.returns, False
    arrays = finite = ("counts",)
    large = 400

    def make(self, size):
        return {"counts": planted_counts(self.rng, 41 * size, FEATURES).astype(self.dtype), "n": 20}

    def reference(self, counts, n):
        return overdispersed(counts, n)


def programs(**options):
    options |= {"n_restarts": RESTARTS, "density_threshold": 2, "random_state": 0, **STEPS}
    return GpuGenePrograms(RANK, n_genes=20, dtype="float64", **options)


def expected_programs(counts):
    return gene_programs(counts, RANK, 20, RESTARTS, 0, **STEPS)


class ProgramsFit(Overdispersed):
    name, keeps_names = "decomposition.GpuGenePrograms.fit", True
    returns = on_host = ("genes_", "usages_", "gene_scores_", "spectra_tpm_")

    def make(self, size):
        return {"self": programs(), "counts": super().make(size)["counts"]}

    def reference(self, /, counts, **others):
        return expected_programs(counts)


class ProgramsFitTransform(ProgramsFit):
    name, returns, on_host = "decomposition.GpuGenePrograms.fit_transform", Op.returns, ()

    def reference(self, /, counts, **others):
        return expected_programs(counts).usages_


FITTED_COUNTS = planted_counts(np.random.default_rng(2), 40, FEATURES)
fitted_programs = functools.cache(lambda: programs().fit(FITTED_COUNTS))


class ProgramsTransform(ProgramsFitTransform):
    name, takes_empty, repeatable = "decomposition.GpuGenePrograms.transform", True, ("counts",)

    def make(self, size):
        return super().make(size) | {"self": fitted_programs()}

    def reference(self, /, counts, **others):
        transform = expected_programs(FITTED_COUNTS).transform
        return transform(counts) if len(counts) else np.empty((0, RANK))


class ProgramsSurvey(ProgramsFit):
    name = "decomposition.GpuGenePrograms.survey"
    returns = on_host = ("stability", "error")

    def make(self, size):
        return super().make(size) | {"ranks": [RANK]}

    def reference(self, /, counts, **others):
        found = expected_programs(counts).consensus
        return [found.stability], [found.error]
