"""Puts cukern's kernels into PyTorch models. ``import cukern`` does not import this, or torch."""

from ._conv_layers import (
    SparseConv1d,
    SparseConv2d,
    SparseConv3d,
    SparseConv4d,
    SparseConvTranspose1d,
    SparseConvTranspose2d,
    SparseConvTranspose3d,
    SparseConvTranspose4d,
    SparseInverseConv1d,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SparseInverseConv4d,
    SubMConv1d,
    SubMConv2d,
    SubMConv3d,
    SubMConv4d,
)
from ._convolutions import SparseConvolution
from ._indice_data import IndiceData
from ._modules import (
    Identity,
    RemoveGrid,
    SparseBatchNorm,
    SparseIdentity,
    SparseModule,
    SparseReLU,
    SparseSyncBatchNorm,
    ToDense,
    assign_name_for_sparse_modules,
    is_spconv_module,
)
from ._points import PointToVoxel, gather_features_by_pc_voxel_id
from ._poolings import (
    SparseAvgPool1d,
    SparseAvgPool2d,
    SparseAvgPool3d,
    SparseGlobalAvgPool,
    SparseGlobalMaxPool,
    SparseMaxPool1d,
    SparseMaxPool2d,
    SparseMaxPool3d,
    SparseMaxPool4d,
)
from ._sequential import SparseSequential
from ._spconv import install_as_spconv
from ._tables import (
    AddTable,
    AddTableMisaligned,
    ConcatTable,
    JoinTable,
    sparse_add,
    sparse_add_hash_based,
)
from ._tensor import SparseConvTensor
from ._vae.api import accelerate_vae, restore_vae
from ._windowed import ConvAlgo

__all__ = [
    "AddTable",
    "AddTableMisaligned",
    "ConcatTable",
    "ConvAlgo",
    "Identity",
    "IndiceData",
    "JoinTable",
    "PointToVoxel",
    "RemoveGrid",
    "SparseAvgPool1d",
    "SparseAvgPool2d",
    "SparseAvgPool3d",
    "SparseBatchNorm",
    "SparseConv1d",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTensor",
    "SparseConvTranspose1d",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseConvTranspose4d",
    "SparseConvolution",
    "SparseGlobalAvgPool",
    "SparseGlobalMaxPool",
    "SparseIdentity",
    "SparseInverseConv1d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseInverseConv4d",
    "SparseMaxPool1d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseMaxPool4d",
    "SparseModule",
    "SparseReLU",
    "SparseSequential",
    "SparseSyncBatchNorm",
    "SubMConv1d",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
    "ToDense",
    "accelerate_vae",
    "assign_name_for_sparse_modules",
    "gather_features_by_pc_voxel_id",
    "install_as_spconv",
    "is_spconv_module",
    "restore_vae",
    "sparse_add",
    "sparse_add_hash_based",
]

# Pickles name a class by its module, and only the public one is there to stay.
for _name in __all__:
    globals()[_name].__module__ = __name__
