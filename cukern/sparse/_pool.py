"""Pooling over the voxels that a map's outputs read, and its gradient."""

from enum import IntEnum
from typing import Any

from .._layers.checks import check_axes
from .._layers.elements import THREADS, VECTORS, vector_within
from .._runtime import (
    Array,
    Bound,
    Call,
    Device,
    DType,
    Kernel,
    begin_call,
    cached_plan,
    power_of_two_above,
)
from .._runtime.signature import c_name
from ._maps.api import NeighborMap, tiled_map_of
from ._maps.tiled_map import MapLayout, TiledMap

_POOL = Kernel("sparse/pool.cu", "pool", VECTORS)
_GRADIENT = Kernel("sparse/pool_gradient.cu", "pool_gradient", VECTORS)


class Pooling(IntEnum):
    """The enum of raw_kernels/sparse/pool.cuh."""

    MEAN, MAX, MAX_WITH_ZERO = range(3)


def max_pool3d(features: Any, neighbors: NeighborMap) -> Any:
    """Take each channel's maximum over the voxels that each output reads.

    Empty cells do not count, and a NaN does. An output that reads no voxel gets zeros.

    Parameters
    ----------
    features : array of shape (n_inputs, C)
        float64, float32, float16 or bfloat16.
    neighbors : NeighborMap

    Returns
    -------
    array of shape (n_outputs, C)

    Examples
    --------
    >>> from cukern.sparse import max_pool3d, strided_neighbor_map
    >>> halving = strided_neighbor_map([[0, 0, 0], [0, 1, 1], [7, 7, 7]], 2, 2)
    >>> max_pool3d([[1.0], [2.0], [-4.0]], halving)
    array([[ 2.],
           [-4.]])
    """
    return pool(features, neighbors, Pooling.MAX)


def avg_pool3d(features: Any, neighbors: NeighborMap) -> Any:
    """Take each channel's mean over the voxels that each output reads.

    Empty cells do not count. An output that reads no voxel gets zeros.

    Parameters
    ----------
    features : array of shape (n_inputs, C)
        float64, float32, float16 or bfloat16.
    neighbors : NeighborMap

    Returns
    -------
    array of shape (n_outputs, C)

    Examples
    --------
    >>> from cukern.sparse import avg_pool3d, strided_neighbor_map
    >>> halving = strided_neighbor_map([[0, 0, 0], [0, 1, 1], [7, 7, 7]], 2, 2)
    >>> avg_pool3d([[1.0], [2.0], [-4.0]], halving)
    array([[ 1.5],
           [-4. ]])
    """
    return pool(features, neighbors, Pooling.MEAN)


def pool(features: Any, neighbors: NeighborMap, pooling: Pooling) -> Any:
    with begin_call(features) as call:
        x = call.take(features, "features")
        if len(x.shape) != 2:
            raise ValueError(f"features must have shape (n, C), got {x.shape}.")
        check_axes(x.shape, "features")
        return call.deliver(_pool(call, tiled_map_of(call, neighbors, len(x)), x, pooling))


def pool_gradient(gradient: Any, features: Any, neighbors: NeighborMap, pooling: Pooling) -> Any:
    """Return the gradient of the features, given that of `pool`'s result."""
    with begin_call(features) as call:
        x = call.take(features, "features")
        dy = call.take(gradient, "gradient", x.dtype)
        forward = tiled_map_of(call, neighbors, len(x))
        backward = tiled_map_of(call, neighbors, len(dy), backwards=True)
        # Pooling again costs little, and leaves the caller free to change the result in place.
        counts = call.integers((len(dy),))[0] if pooling is Pooling.MEAN else None
        y, dx = _pool(call, forward, x, pooling, counts), call.empty(x.shape, x.dtype)
        launch = _plan(
            call.device, _GRADIENT, power_of_two_above(len(x)), x.shape[1], x.dtype, backward.taps
        )
        launch(call.stream, x, y, counts, dy, *backward.tables, dx, len(x))
        return call.deliver(dx)


def _pool(
    call: Call, tiled: TiledMap, x: Array, pooling: Pooling, counts: Array | None = None
) -> Array:
    y = call.empty((tiled.outputs, x.shape[1]), x.dtype)
    launch = _plan(
        call.device, _POOL, power_of_two_above(len(y)), x.shape[1], x.dtype, tiled.taps, pooling
    )
    merged = tiled.inputs(call, x, takes_max=pooling is not Pooling.MEAN)
    sizes = tiled.shared.sizes if tiled.shared else None
    launch(call.stream, merged, *tiled.tables, sizes, y, counts, len(x), len(y))
    return y


@cached_plan
def _plan(
    device: Device,
    kernel: Kernel,
    capacity: int,
    channels: int,
    dtype: DType,
    taps: int,
    *last: int,
) -> Bound:
    length = vector_within(channels, dtype)
    blocks = device.limits.blocks(capacity * channels // length, THREADS, per_multiprocessor=64)
    return kernel[c_name(dtype), length].bind(
        device, blocks, THREADS, channels, MapLayout(taps), *last
    )
