"""No public op escapes the contract."""

from fnmatch import fnmatch

import public_api
from contract.ops import OPS

#: What launches no kernel, and so is no op.
NOT_OPS = (
    "*.as_sklearn",
    "*.from_sklearn",
    "*.reset_parameters",
    "*.extra_repr",
    "cukern.show_versions",
    "cukern.sparse.cache_info",
    "cukern.sparse.clear_cache",
    "cukern.torch.SparseConvTensor.*",
    "cukern.torch.SparseSequential.add",
    "cukern.torch.restore_vae",
)


def test_every_public_function_and_method_is_under_the_contract():
    public = {
        name
        for name in public_api.functions()
        if not any(fnmatch(name, pattern) for pattern in NOT_OPS)
    }
    assert public == {f"cukern.{kind.name}" for kind in OPS}
