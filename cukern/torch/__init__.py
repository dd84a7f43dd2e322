"""Puts cukern's kernels into PyTorch models. ``import cukern`` does not import this, or torch."""

from ._containers import SparseModule, SparseSequential
from ._convolutions import SparseConv3d, SparseInverseConv3d, SubMConv3d
from ._poolings import SparseAvgPool3d, SparseMaxPool3d
from ._tensor import SparseConvTensor
from ._vae import accelerate_vae, restore_vae

__all__ = [
    "SparseAvgPool3d",
    "SparseConv3d",
    "SparseConvTensor",
    "SparseInverseConv3d",
    "SparseMaxPool3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv3d",
    "accelerate_vae",
    "restore_vae",
]

# Pickles name a class by its module, and only the public one is there to stay.
for _name in __all__:
    globals()[_name].__module__ = __name__
