"""The public function voxelize, which merges the points that share a cell."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._layers.checks import check_axes, check_choice, check_per_axis, check_real
from .._runtime import FLOAT64, INT32, Array, Call, begin_call
from .._runtime.interop import as_dense, is_tensor, to_device
from ._maps.inputs import refuse_capture
from ._maps.sort_points import (
    REDUCTIONS,
    GridAxis,
    number_voxels,
    quantize,
    reduce_features,
    sort_cells,
)


class Voxelized(NamedTuple):
    coords: Any
    features: Any
    inverse: Any


def voxelize(
    points: Any,
    voxel_size: float | Sequence[float],
    features: Any = None,
    *,
    batch: Any = None,
    origin: float | Sequence[float] = 0.0,
    reduce: str = "mean",
) -> Voxelized:
    """Put points into the voxels of a grid, and merge the features of those that share one.

    A point's voxel is ``floor((point - origin) / voxel_size)``, computed in float64. So a point
    on a decimal lattice may fall on either side of a face: 0.3 is in voxel 2 of a grid of 0.1. For
    such points, pass ``origin=-voxel_size / 2``.

    Parameters
    ----------
    points : array of shape (n, 3)
        Floats or integers.
    voxel_size : float or (float, float, float)
    features : array of shape (n, ...), optional
        float64, float32, float16 or bfloat16.
    batch : integer array of shape (n,), optional
        Each point's scene. Scenes share no voxels.
    origin : float or (float, float, float), default=0.0
        The corner of voxel (0, 0, 0).
    reduce : {"mean", "sum", "max", "first"}, default="mean"
        "first" takes the features of the lowest row. Sums are made in float64.

    Returns
    -------
    Voxelized
        A named tuple of arrays, of the same kind as `points` and on its device:

        - ``coords``: int32, in sorted order. They are (x, y, z), or with `batch` (batch, x, y, z).
        - ``features``: a row for each voxel, or None if none were given.
        - ``inverse``: int64, each point's voxel. ``result[inverse]`` gives each point its result.

    Examples
    --------
    >>> from cukern.sparse import voxelize
    >>> points = [[0.1, 0.1, 0.1], [-0.2, 0.0, 0.7], [0.3, 0.4, 0.2]]
    >>> voxels = voxelize(points, 0.5, [1.0, 5.0, 2.0])
    >>> voxels.coords
    array([[-1,  0,  1],
           [ 0,  0,  0]], dtype=int32)
    >>> voxels.features, voxels.inverse
    (array([5. , 1.5]), array([1, 0, 1]))
    """
    corner = check_per_axis(origin, "origin", 3, check_real)
    sizes = check_per_axis(voxel_size, "voxel_size", 3, check_real)
    if min(sizes) <= 0:
        raise ValueError(f"voxel_size must be positive, got {voxel_size!r}.")
    check_choice(reduce, "reduce", REDUCTIONS)
    call = begin_call(points)
    with call.scope():
        refuse_capture(call, "points")
        points = _take_points(call, points)
        scenes = None if batch is None else _take_batch(batch, len(points))
        if features is not None:
            features = call.take(features, "features")
            if features.shape[:1] != (len(points),):
                raise ValueError(
                    f"features must have a row for each of {len(points)} points, got shape"
                    f" {features.shape}."
                )
            check_axes((math.prod(features.shape[1:]),), "features")

        cells, bounds = quantize(call, points, scenes, list(map(GridAxis, corner, sizes)))
        order = sort_cells(call, cells, bounds, call.scratch((len(cells),), INT32))
        voxels = number_voxels(call, cells, order, 3 if batch is None else 4)
        if features is not None:
            features = call.deliver(reduce_features(call, features, voxels, reduce))
        return Voxelized(call.deliver(voxels.coords), features, call.deliver(voxels.inverse))


def _take_points(call: Call, points: Any) -> Array:
    if not (is_tensor(points) and points.is_floating_point()):
        points = as_dense(points, "points")
        points = points.astype(np.float64) if points.dtype.kind in "iu" else points
    taken = call.take(points, "points")
    if taken.shape[1:] != (3,):
        raise ValueError(f"points must have shape (n, 3), got {taken.shape}.")
    check_axes(taken.shape, "points")
    return taken


def _take_batch(batch: Any, count: int) -> Array:
    batch = as_dense(batch, "batch")
    if batch.dtype.kind not in "iu" and batch.size:
        raise TypeError(f"batch must be integers, got {batch.dtype}.")
    if batch.shape != (count,):
        raise ValueError(f"batch must have shape ({count},), as points has, got {batch.shape}.")
    return to_device(batch, FLOAT64)
