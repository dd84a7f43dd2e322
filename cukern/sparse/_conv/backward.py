"""The gradients of a sparse convolution."""

from collections.abc import Sequence
from typing import Any

from ..._layers.elements import promoted
from ..._runtime import begin_call
from .._maps.api import NeighborMap, tiled_map_of
from .launch import convolve
from .parameter_gradients import bias_gradient, weight_gradient
from .weights import Use, plan_preparing


def conv_gradients(
    gradient: Any,
    features: Any,
    neighbors: NeighborMap,
    weight: Any,
    wanted: Sequence[bool],
    layout: str = "ODHWI",
    inverse: bool = False,
    wide: bool = False,
) -> list[Any]:
    """Return the features', the weight's and the bias's, or None for those that are not `wanted`.

    The other arguments are those of a `layer_conv` that succeeded. The weight's gradient is ODHWI
    whatever the `layout`. With `wide`, it and the bias's are not rounded to 16 bits.
    """
    with begin_call(features) as call:
        x = call.take(features, "features")
        dy, weight = call.take(gradient, "gradient", x.dtype), call.take(weight, "weight", x.dtype)
        shape = weight.shape
        if layout != "ODHWI":
            shape = tuple(shape[layout.index(axis)] for axis in "ODHWI")
        groups, results = x.shape[1] // shape[-1], list[Any]([None] * 3)
        tiled = tiled_map_of(call, neighbors, len(x), backwards=inverse)
        if dy.shape != (tiled.outputs, shape[0]):
            raise ValueError(f"gradient must have shape {tiled.outputs, shape[0]}, got {dy.shape}.")
        dtype = promoted(x.dtype) if wide else x.dtype
        # First, so that its partial sums are freed before the features' gradient is made.
        if wanted[1]:
            results[1] = weight_gradient(call, tiled, x, dy, shape, groups, dtype)
        if wanted[2]:
            results[2] = bias_gradient(call, dy, dtype)
        if wanted[0]:
            mirrors = neighbors._is_symmetric and not inverse
            back = (
                tiled if mirrors else tiled_map_of(call, neighbors, len(dy), backwards=not inverse)
            )
            use = Use.MIRRORED if mirrors else Use.TRANSPOSED
            preparer = plan_preparing(call.device, weight.shape, x.dtype, groups, layout, use)
            results[0] = convolve(call, back, dy, preparer.filters, preparer.run(call, weight))
        return [None if each is None else call.deliver(each) for each in results]
