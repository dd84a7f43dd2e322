"""Consensus NMF: the programs on which many restarts agree."""

from .estimator import GpuConsensusNMF
from .scores import feature_scores
from .survey import RankSurvey, survey_ranks

__all__ = ["GpuConsensusNMF", "RankSurvey", "feature_scores", "survey_ranks"]
