"""Every public op. To put a new one under the contract, add a subclass of `Op` here."""

import pytest
from contract.op import Op
from contract.ops import clustering, decoding, factorizing, layers, voxels
from public_api import HAS_TORCH

modules = [clustering, factorizing, layers, decoding, voxels]
if HAS_TORCH:
    from contract.ops import networks

    modules.append(networks)

OPS = [
    kind
    for module in modules
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Op) and kind.__module__ == module.__name__
    if vars(kind).get("name")
]


def every_op(applies=lambda kind: True):
    """Run a test for each op, or for each to which it applies."""
    return pytest.mark.parametrize("kind", list(filter(applies, OPS)))
