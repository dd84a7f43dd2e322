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
        layout: str,
        inverse: bool,
    ) -> Any:
        ctx.save_for_backward(features, weight)
        ctx.options = neighbors, layout, inverse
        return layer_conv(features, neighbors, weight, bias, groups, layout, inverse)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (features, weight), (neighbors, layout, inverse) = ctx.saved_tensors, ctx.options
        needed = ctx.needs_input_grad
        wanted = needed[0], needed[2], needed[3]
        dx, dw, db = conv_gradients(gradient, features, neighbors, weight, wanted, layout, inverse)
        if dw is not None and layout == "DHWIO":
            dw = dw.movedim(0, -1)
        return dx, None, dw, db, None, None, None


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


def autocast(features: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Any, ...]:
    """Cast a convolution's operands as torch would."""
    kind = "cuda" if features.is_cuda else features.device.type
    if not torch.is_autocast_enabled(kind):
        return features, weight, bias
    dtype = torch.get_autocast_dtype(kind)
    return tuple(
        each
        if each is None or each.dtype in (dtype, torch.float64) or not each.is_floating_point()
        else each.to(dtype)
        for each in (features, weight, bias)
    )
