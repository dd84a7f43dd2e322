"""Registers sparse convolution and pooling with torch, with their gradients.

An operator takes only tensors and plain values, so a map goes by a number, which is good for as
long as something holds the map. An operator's backward pass holds it.
"""

from __future__ import annotations  # The docs import this with a mock in place of torch.

import itertools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from ..sparse import NeighborMap, conv3d, inverse_conv3d
from ..sparse._conv.backward import conv_gradients
from ..sparse._pool import Pooling, pool, pool_gradient

_maps = weakref.WeakValueDictionary[int, NeighborMap]()


def register(neighbors: NeighborMap) -> int:
    _maps[number := id(neighbors)] = neighbors
    return number


def _operator(name: str, schema: str) -> Callable[[Callable[..., Any]], Any]:
    """The schema is spelled out, because an inferred one would let a map's number be symbolic."""
    return custom_op(f"cukern::{name}", mutates_args=(), schema=schema)


@_operator(
    "sparse_conv",
    "(Tensor features, Tensor weight, Tensor? bias, int neighbors, int groups, bool inverse)"
    " -> Tensor",
)
def sparse_conv(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    neighbors: int,
    groups: int,
    inverse: bool,
) -> Tensor:
    convolve = inverse_conv3d if inverse else conv3d
    result: Tensor = convolve(features, _maps[neighbors], weight, bias, groups=groups)
    return result


@_operator(
    "sparse_conv_backward",
    "(Tensor gradient, Tensor features, Tensor weight, int neighbors, bool inverse, bool[] wanted)"
    " -> Tensor[]",
)
def sparse_conv_backward(
    gradient: Tensor,
    features: Tensor,
    weight: Tensor,
    neighbors: int,
    inverse: bool,
    wanted: list[bool],
) -> list[Tensor]:
    """Return those of the gradients of the features, the weight and the bias that are wanted."""
    return conv_gradients(gradient, features, _maps[neighbors], weight, wanted, inverse=inverse)


@_operator("sparse_pool", "(Tensor features, int neighbors, int pooling) -> Tensor")
def sparse_pool(features: Tensor, neighbors: int, pooling: int) -> Tensor:
    result: Tensor = pool(features, _maps[neighbors], Pooling(pooling))
    return result


@_operator(
    "sparse_pool_backward",
    "(Tensor gradient, Tensor features, int neighbors, int pooling) -> Tensor",
)
def sparse_pool_backward(
    gradient: Tensor, features: Tensor, neighbors: int, pooling: int
) -> Tensor:
    result: Tensor = pool_gradient(gradient, features, _maps[neighbors], Pooling(pooling))
    return result


@sparse_conv.register_fake
def _(
    features: Tensor, weight: Tensor, bias: Any, neighbors: int, groups: int, inverse: bool
) -> Tensor:
    found = _maps[neighbors]
    return features.new_empty(found.n_inputs if inverse else found.n_outputs, weight.shape[0])


@sparse_conv_backward.register_fake
def _(
    gradient: Tensor,
    features: Tensor,
    weight: Tensor,
    neighbors: int,
    inverse: bool,
    wanted: list[bool],
) -> list[Tensor]:
    shapes = features.shape, weight.shape, weight.shape[:1]
    return [features.new_empty(shape) for shape in itertools.compress(shapes, wanted)]


@sparse_pool.register_fake
def _(features: Tensor, neighbors: int, pooling: int) -> Tensor:
    return features.new_empty(_maps[neighbors].n_outputs, features.shape[1])


@sparse_pool_backward.register_fake
def _(gradient: Tensor, features: Tensor, neighbors: int, pooling: int) -> Tensor:
    return features.new_empty(features.shape)


def _save_conv(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    features, weight, bias, neighbors, _, inverse = inputs
    ctx.save_for_backward(features, weight)
    ctx.held, ctx.options = _maps[neighbors], (neighbors, inverse)
    ctx.wanted = [each is not None and each.requires_grad for each in (features, weight, bias)]


def _differentiate_conv(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    found = iter(sparse_conv_backward(gradient, *ctx.saved_tensors, *ctx.options, ctx.wanted))
    return *(next(found) if wanted else None for wanted in ctx.wanted), None, None, None


def _save_pool(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.held, ctx.options = _maps[inputs[1]], inputs[1:]


def _differentiate_pool(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return sparse_pool_backward(gradient, *ctx.saved_tensors, *ctx.options), None, None


sparse_conv.register_autograd(_differentiate_conv, setup_context=_save_conv)
sparse_pool.register_autograd(_differentiate_pool, setup_context=_save_pool)


def autocast(*tensors: Any) -> tuple[Any, ...]:
    """Cast a convolution's operands as torch would those of its own."""
    kind = tensors[0].device.type
    if not torch.is_autocast_enabled(kind):
        return tensors
    dtype = torch.get_autocast_dtype(kind)
    return tuple(
        each.to(dtype)
        if each is not None and each.is_floating_point() and each.itemsize < 8
        else each
        for each in tensors
    )
