"""Non-negative matrix factorization: one fit, many restarts, and their consensus."""

from ._consensus import GpuConsensusNMF, feature_scores, survey_ranks
from ._estimator import GpuNMF
from ._functions import non_negative_factorization
from ._restarts import nmf_restarts

__all__ = [
    "GpuConsensusNMF",
    "GpuNMF",
    "feature_scores",
    "nmf_restarts",
    "non_negative_factorization",
    "survey_ranks",
]
