"""NMF: one fit, many restarts, their consensus, and gene programs."""

from ._consensus import GpuConsensusNMF, RankSurvey, feature_scores, survey_ranks
from ._estimator import GpuNMF
from ._functions import non_negative_factorization, refit_components
from ._minibatch import GpuMiniBatchNMF
from ._nmf.checkpoint import Checkpoint
from ._nmf.restarts import Restarts
from ._programs import GpuGenePrograms, overdispersed_features
from ._restarts import nmf_restarts

__all__ = [
    "GpuConsensusNMF",
    "GpuGenePrograms",
    "GpuMiniBatchNMF",
    "GpuNMF",
    "feature_scores",
    "nmf_restarts",
    "non_negative_factorization",
    "overdispersed_features",
    "refit_components",
    "survey_ranks",
]

# Pickles name a class by its module, and only the public one is there to stay.
for _stored in (
    Checkpoint,
    GpuConsensusNMF,
    GpuGenePrograms,
    GpuMiniBatchNMF,
    GpuNMF,
    RankSurvey,
    Restarts,
):
    _stored.__module__ = __name__
