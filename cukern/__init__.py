"""Fast, exact and repeatable GPU kernels for NumPy and scikit-learn users."""

from . import functional, metrics, sparse, vae
from ._about import show_versions
from ._accelerate import accelerate
from ._convert import as_sklearn
from ._version import __version__
from .cluster import GpuKMeans, GpuMiniBatchKMeans
from .decomposition import GpuConsensusNMF, GpuGenePrograms, GpuMiniBatchNMF, GpuNMF

__all__ = [
    "GpuConsensusNMF",
    "GpuGenePrograms",
    "GpuKMeans",
    "GpuMiniBatchKMeans",
    "GpuMiniBatchNMF",
    "GpuNMF",
    "__version__",
    "accelerate",
    "as_sklearn",
    "functional",
    "metrics",
    "show_versions",
    "sparse",
    "vae",
]
