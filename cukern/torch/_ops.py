"""Sparse convolution and pooling as functions of autograd.

They are not registered operators. Dispatching to one takes longer than the kernel of a small layer,
and no graph could hold them, because their maps depend on the data.
"""

from __future__ import annotations  # The docs import this with a mock in place of torch.

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

from ..sparse import NeighborMap
from ..sparse._conv.api import layer_conv
from ..sparse._conv.backward import conv_gradients
from ..sparse._pool import Pooling, pool, pool_gradient


class SparseConv(Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        neighbors: NeighborMap,
        weight: Tensor,
        bias: Tensor | None,
        groups: int,
        inverse: bool,
    ) -> Any:
        ctx.save_for_backward(features, weight)
        ctx.neighbors, ctx.inverse = neighbors, inverse
        return layer_conv(features, neighbors, weight, bias, groups, inverse)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (features, weight), needed = ctx.saved_tensors, ctx.needs_input_grad
        wanted = needed[0], needed[2], needed[3]
        found = iter(
            conv_gradients(gradient, features, ctx.neighbors, weight, wanted, inverse=ctx.inverse)
        )
        return tuple(next(found) if is_needed else None for is_needed in needed)


class SparsePool(Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, neighbors: NeighborMap, pooling: Pooling) -> Any:
        ctx.save_for_backward(features)
        ctx.options = neighbors, pooling
        return pool(features, neighbors, pooling)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (features,), (neighbors, pooling) = ctx.saved_tensors, ctx.options
        return pool_gradient(gradient, features, neighbors, pooling), None, None


def autocast_dtype(features: Tensor) -> torch.dtype:
    """Return the dtype in which torch would run a convolution of its own."""
    dtype = _autocast_to(features)
    return features.dtype if dtype is None or features.itemsize == 8 else dtype


def autocast(*tensors: Any) -> tuple[Any, ...]:
    """Cast a convolution's operands as torch would."""
    if (dtype := _autocast_to(tensors[0])) is None:
        return tensors
    return tuple(
        each.to(dtype)
        if each is not None and each.is_floating_point() and each.itemsize < 8
        else each
        for each in tensors
    )


def _autocast_to(features: Tensor) -> torch.dtype | None:
    kind = "cuda" if features.is_cuda else features.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
