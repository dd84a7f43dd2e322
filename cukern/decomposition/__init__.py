"""Non-negative matrix factorization: one fit, many restarts, and their consensus."""

from ._consensus import GpuConsensusNMF, RankSurvey, feature_scores, survey_ranks
from ._estimator import GpuNMF
from ._functions import non_negative_factorization
from ._nmf.restarts import Restarts
from ._restarts import nmf_restarts

__all__ = [
    "GpuConsensusNMF",
    "GpuNMF",
    "feature_scores",
    "nmf_restarts",
    "non_negative_factorization",
    "survey_ranks",
]

# Pickles name a class by its module, and only the public one is there to stay.
for _stored in GpuConsensusNMF, GpuNMF, RankSurvey, Restarts:
    _stored.__module__ = __name__
