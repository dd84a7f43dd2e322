"""A sequence of sparse and dense modules."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.nn import Module

from ._convolutions import SparseConvolution
from ._folding import run_folded
from ._modules import SparseModule, is_spconv_module
from ._tensor import SparseConvTensor


class SparseSequential(SparseModule):
    """Runs modules in turn. Those that are no `SparseModule` get the features alone.

    With gradients disabled, a ``BatchNorm1d`` in eval mode and a ``ReLU`` that follow a convolution
    run inside its kernel, unless one of the three has a hook, is a subclass or is patched.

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
        modules, at, may_fold = list(self), 0, not torch.is_grad_enabled()
        while at < len(modules):
            module, count = modules[at], 1
            if may_fold and isinstance(module, SparseConvolution):
                x, count = run_folded(module, modules[at + 1 : at + 3], x)
            elif is_spconv_module(module) or not isinstance(x, SparseConvTensor):
                x = module(x)
            else:
                x = x.replace_feature(module(x.features))
            at += count
        return x

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __getitem__(self, index: int) -> Any:
        return list(self)[index]
