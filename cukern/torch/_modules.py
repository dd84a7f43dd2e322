"""Modules that take sparse tensors."""

from typing import Any

from torch import nn
from torch.nn import Module

from ._tensor import SparseConvTensor


class SparseModule(Module):
    """The base of modules to which `SparseSequential` hands a whole `SparseConvTensor`.

    Parameters
    ----------
    name : str, optional
        It is kept, and has no effect.
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name


class _OnFeatures:
    """Lets a dense module take a sparse tensor too."""

    def forward(self, x: Any) -> Any:
        dense = super().forward  # type: ignore[misc]
        return x.replace_feature(dense(x.features)) if isinstance(x, SparseConvTensor) else dense(x)


class SparseBatchNorm(_OnFeatures, nn.BatchNorm1d):
    """``torch.nn.BatchNorm1d`` for sparse or plain tensors."""


class SparseSyncBatchNorm(_OnFeatures, nn.SyncBatchNorm):
    """``torch.nn.SyncBatchNorm`` for sparse or plain tensors."""


class SparseReLU(_OnFeatures, nn.ReLU):
    """``torch.nn.ReLU`` for sparse or plain tensors."""


class SparseIdentity(_OnFeatures, nn.Identity):
    """``torch.nn.Identity`` for sparse or plain tensors."""


class Identity(nn.Identity):
    """Returns its input."""


class ToDense(SparseModule):
    """Returns `SparseConvTensor.dense` of its input."""

    def forward(self, x: SparseConvTensor) -> Any:
        return x.dense()


class RemoveGrid(SparseModule):
    """Sets its input's ``grid`` to None."""

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        x.grid = None
        return x


def is_spconv_module(module: object) -> bool:
    """Say whether `SparseSequential` hands a module the whole tensor, and not only its features."""
    return isinstance(module, (SparseModule, SparseBatchNorm, SparseReLU))


def assign_name_for_sparse_modules(module: Module) -> None:
    """Set the ``name`` of each `SparseModule` in a model that has none, to its path there."""
    for path, each in module.named_modules():
        if isinstance(each, SparseModule) and each.name is None:
            each.name = path
