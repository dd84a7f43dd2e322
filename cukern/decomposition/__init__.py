"""Non-negative matrix factorization."""

from ._estimator import GpuNMF
from ._functions import non_negative_factorization

__all__ = ["GpuNMF", "non_negative_factorization"]
