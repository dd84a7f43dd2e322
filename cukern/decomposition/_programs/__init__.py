"""Gene programs: the whole of cNMF's workflow, from single-cell counts."""

from .estimator import GpuGenePrograms
from .genes import overdispersed_features

__all__ = ["GpuGenePrograms", "overdispersed_features"]
