"""The gradients of a sparse convolution."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ..._layers.weights import plan_for_call
from ..._runtime import begin_call
from .._maps.api import NeighborMap, tiled_map_of
from .epilogue import Epilogue
from .launch import convolve
from .parameter_gradients import bias_gradient, weight_gradient
from .weights import Use, plan_packing


def conv_gradients(
    gradient: Any,
    features: Any,
    neighbors: NeighborMap,
    weight: Any,
    wanted: Sequence[bool],
    *,
    inverse: bool,
) -> list[Any]:
    """Return those that are `wanted` of the features', the ODHWI weight's and the bias's.

    The arguments are those of a `conv3d` or an `inverse_conv3d` that succeeded.
    """
    with begin_call(features) as call:
        x = call.take(features, "features")
        dy, weight = (
            call.take(*each, x.dtype) for each in ((gradient, "gradient"), (weight, "weight"))
        )
        groups, results = x.shape[1] // weight.shape[-1], list[Any]([None] * 3)
        tiled = tiled_map_of(call, neighbors, len(x), backwards=inverse)
        if dy.shape != (tiled.outputs, len(weight)):
            raise ValueError(
                f"gradient must have shape {tiled.outputs, len(weight)}, got {dy.shape}."
            )
        # First, so that its partial sums are freed before the features' gradient is made.
        if wanted[1]:
            results[1] = weight_gradient(call, tiled, x, dy, weight.shape, groups)
        if wanted[2]:
            results[2] = bias_gradient(call, dy)
        if wanted[0]:
            mirrors = neighbors._is_symmetric and not inverse
            back = (
                tiled if mirrors else tiled_map_of(call, neighbors, len(dy), backwards=not inverse)
            )
            plan = partial(plan_packing, use=Use.MIRRORED if mirrors else Use.TRANSPOSED)
            filters, pack = plan_for_call(call, weight, groups, "ODHWI", plan)
            results[0] = convolve(call, back, dy, filters, pack(), Epilogue())
        return [call.deliver(each) for each in results if each is not None]
