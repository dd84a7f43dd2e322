"""No public op escapes the contract."""

import re
from fnmatch import fnmatch

import public_api
from contract.ops import OPS

#: What launches none of our kernels, and so is no op.
NOT_OPS = (
    "*.as_sklearn",
    "*.from_sklearn",
    "*.reset_parameters",
    "*.extra_repr",
    "cukern.accelerate",
    "cukern.show_versions",
    # These only lay out what a fit or `transform` has found.
    "cukern.decomposition.GpuGenePrograms.annotate",
    "cukern.decomposition.GpuGenePrograms.plot",
    "cukern.decomposition.GpuGenePrograms.top_genes",
    "cukern.sparse.cache_info",
    "cukern.sparse.clear_cache",
    "cukern.torch.*Table*",
    "cukern.torch.PointToVoxel.*",
    "cukern.torch.RemoveGrid.*",
    "cukern.torch.Sparse*BatchNorm.*",
    "cukern.torch.SparseConvTensor.*",
    "cukern.torch.SparseGlobal*",
    "cukern.torch.SparseIdentity.*",
    "cukern.torch.SparseReLU.*",
    "cukern.torch.SparseSequential.add",
    "cukern.torch.ToDense.*",
    "cukern.torch.assign_name_for_sparse_modules",
    "cukern.torch.gather_features_by_pc_voxel_id",
    "cukern.torch.install_as_spconv",
    "cukern.torch.is_spconv_module",
    "cukern.torch.restore_vae",
    "cukern.torch.sparse_add*",
)


def test_every_public_function_and_method_is_under_the_contract():
    """A 3-D layer stands for those of other ranks, and for their base."""
    public = {
        re.sub(r"[124]d\.|olution\.", "3d.", name)
        for name in public_api.functions()
        if not any(fnmatch(name, pattern) for pattern in NOT_OPS)
    }
    assert public == {f"cukern.{kind.name}" for kind in OPS}
