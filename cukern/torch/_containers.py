"""Modules that take sparse tensors, and sequences of them."""

from collections.abc import Iterator, Mapping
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


class SparseSequential(SparseModule):
    """Runs modules in turn. Those that are no `SparseModule` get the features alone.

    Parameters
    ----------
    *args : modules, or one mapping from names to modules
    **kwargs : modules
        They come after the others.

    Examples
    --------
    >>> import torch
    >>> from cukern.torch import SparseConvTensor, SparseSequential, SubMConv3d
    >>> block = SparseSequential(SubMConv3d(3, 8, 3), torch.nn.LayerNorm(8), torch.nn.ReLU())
    >>> block(SparseConvTensor(torch.ones(1, 3), torch.tensor([[0, 1, 2, 3]]), [4, 4, 4], 1))
    SparseConvTensor(features=(1, 8), spatial_shape=[4, 4, 4], batch_size=1)
    """

    def __init__(self, *args: Any, **kwargs: Module) -> None:
        super().__init__()
        is_named = len(args) == 1 and isinstance(args[0], Mapping)
        unnamed = ((None, module) for module in args)
        for name, module in *(args[0].items() if is_named else unnamed), *kwargs.items():
            self.add(module, name)

    def add(self, module: Module, name: str | None = None) -> None:
        """Append a module. Its name is by default its position."""
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise ValueError(f"There is a module named {name!r} already.")
        self.add_module(name, module)

    def forward(self, x: Any) -> Any:
        for module in self:
            if is_spconv_module(module) or not isinstance(x, SparseConvTensor):
                x = module(x)
            else:
                x = x.replace_feature(module(x.features))
        return x

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __getitem__(self, index: int) -> Any:
        return list(self)[index]
