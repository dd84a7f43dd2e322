"""Adds and joins sparse tensors, and the modules that do so for lists of them."""

import functools
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import Module

from ._modules import SparseModule
from ._tensor import SparseConvTensor, check_aligned, check_sparse, sum_rows


def sparse_add(*tensors: SparseConvTensor) -> SparseConvTensor:
    """Add sparse tensors of one shape over the union of their voxels, in sorted order.

    Parameters
    ----------
    *tensors : SparseConvTensor

    Returns
    -------
    SparseConvTensor
        With a row for each cell. It has the maps of an operand that has just those rows, if any.

    Examples
    --------
    >>> import torch
    >>> from cukern.torch import SparseConvTensor, sparse_add
    >>> x = SparseConvTensor(torch.ones(2, 1), torch.tensor([[0, 2], [0, 1]]), [4], 1)
    >>> y = SparseConvTensor(torch.ones(1, 1), torch.tensor([[0, 2]]), [4], 1)
    >>> sparse_add(x, y).features
    tensor([[1.],
            [2.]])
    """
    total, _ = _add_sorted(tensors)
    for x in tensors:
        if torch.equal(x.indices, total.indices):
            return x.replace_feature(total.features)
    return total


def sparse_add_hash_based(*tensors: SparseConvTensor) -> SparseConvTensor:
    """`sparse_add`, but an operand with one row for each cell gives its order and its maps."""
    total, targets = _add_sorted(tensors)
    for x, rows in zip(tensors, targets, strict=True):
        if len(rows) == len(total.indices) == len(torch.unique(rows)):
            return x.replace_feature(total.features[rows])
    return total


def _add_sorted(tensors: Sequence[SparseConvTensor]) -> tuple[SparseConvTensor, Sequence[Tensor]]:
    """Also return the rows of the sum that each operand's rows went into."""
    _check_alike(tensors, same_channels=True)
    every = torch.cat([x.indices for x in tensors])
    indices, targets = torch.unique(every, dim=0, return_inverse=True)
    features = torch.cat([x.features for x in tensors])
    targets = targets.to(features.device)
    total = tensors[0].replace_feature(sum_rows(features, targets, len(indices)))
    total.indices, total.indice_dict = indices, {}
    return total, targets.split([len(x.indices) for x in tensors])


def _check_alike(tensors: Sequence[SparseConvTensor], *, same_channels: bool) -> None:
    if not len(tensors):
        raise ValueError("There must be at least one sparse tensor.")
    for x in tensors:
        check_sparse(x)
    shapes = [
        (x.batch_size, *x.spatial_shape, *x.features.shape[1 : 1 + same_channels]) for x in tensors
    ]
    if len(set(shapes)) > 1:
        raise ValueError(f"The sparse tensors must all have one shape, got {shapes}.")


class AddTable(SparseModule):
    """Adds a list of tensors that have the same voxels. The result has the first one's maps."""

    def forward(self, tensors: Sequence[SparseConvTensor]) -> SparseConvTensor:
        _check_alike(tensors, same_channels=True)
        check_aligned(tensors)
        return tensors[0].replace_feature(
            functools.reduce(torch.add, (x.features for x in tensors))
        )


class JoinTable(SparseModule):
    """Concatenates the channels of such a list."""

    def forward(self, tensors: Sequence[SparseConvTensor]) -> SparseConvTensor:
        _check_alike(tensors, same_channels=False)
        check_aligned(tensors)
        return tensors[0].replace_feature(torch.cat([x.features for x in tensors], dim=1))


class AddTableMisaligned(SparseModule):
    """Gives a list of tensors to `sparse_add_hash_based`."""

    def forward(self, tensors: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add_hash_based(*tensors)


class ConcatTable(SparseModule):
    """Gives one input to each of its modules, and returns the list of their results."""

    def add(self, module: Module) -> Self:
        """Append a module, and return the table."""
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, x: Any) -> list[Any]:
        return [module(x) for module in self._modules.values() if module is not None]
