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
        dtype: torch.dtype | None,
    ) -> Any:
        """The parameters are cast here, so that their gradients need not pass through `dtype`."""
        ctx.options = neighbors, layout, inverse, weight.dtype is torch.float32
        weight, bias = autocast(weight, dtype), autocast(bias, dtype)
        ctx.save_for_backward(features, weight)
        return layer_conv(features, neighbors, weight, bias, groups, layout, inverse)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (features, weight), (neighbors, layout, *options) = ctx.saved_tensors, ctx.options
        needed = ctx.needs_input_grad
        wanted = needed[0], needed[2], needed[3]
        dx, dw, db = conv_gradients(gradient, features, neighbors, weight, wanted, layout, *options)
        if dw is not None and layout == "DHWIO":
            dw = dw.movedim(0, -1)
        return dx, None, dw, db, None, None, None, None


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


def autocast_dtype(features: Tensor) -> torch.dtype | None:
    """Return None if autocast is off on their device."""
    kind = "cuda" if features.is_cuda else features.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def autocast(operand: Any, dtype: torch.dtype | None) -> Any:
    """Cast a convolution's operand, or None, as torch would."""
    return operand.to(dtype) if is_cast(operand, dtype) else operand


def is_cast(operand: Tensor | None, dtype: torch.dtype | None) -> bool:
    if dtype is None or operand is None:
        return False
    return operand.dtype not in (dtype, torch.float64) and operand.is_floating_point()
