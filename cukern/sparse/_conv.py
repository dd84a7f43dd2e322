"""submanifold_conv3d."""

from collections.abc import Sequence
from typing import Any

from .._layers.checks import check_choice, check_integer
from .._layers.weights import Filters, PackedWeight, pack_to_keep, take_bias, take_weight
from .._runtime import Call, begin_call
from ._bands import Bands
from ._cache import CACHE
from ._cells import take_coords
from ._convolve import plan_conv
from ._geometry import Geometry, Triple, Window, check_three
from ._map import NeighborMap
from ._weights import LAYOUTS, plan_packing


def submanifold_conv3d(
    features: Any,
    neighbors: Any,
    weight: Any,
    bias: Any = None,
    *,
    dilation: int | Sequence[int] | None = None,
    groups: int = 1,
    weight_layout: str = "ODHWI",
    split_k: int | None = None,
) -> Any:
    """Correlate a sparse grid with filters, at its occupied voxels only.

    The result is that of a dense convolution in which empty cells hold zeros, read at the voxels.

    Parameters
    ----------
    features : array of shape (n, C)
        float64, float32, float16 or bfloat16. `weight` and `bias` must have the same dtype.
    neighbors : NeighborMap, or array of shape (n, 4) or (n, 3)
        A map, or coordinates as for `neighbor_map`. Their map is cached, but finding it there
        waits for the GPU.
    weight : array of shape (O, kD, kH, kW, C / groups), or the result of `pack_conv3d_weight`
        The filters. They are not flipped.
    bias : array of shape (O,), optional
    dilation : int or (int, int, int), optional
        By default the map's, or 1 for coordinates.
    groups : int, default=1
        A packed weight knows its own, so it may be left out then.
    weight_layout : {"ODHWI", "OIDHW", "DHWIO", "WHDIO"}, default="ODHWI"
        The axes of a weight that is not packed.
    split_k : int, optional
        Into how many parts to cut each sum, so that a small grid fills the GPU. Each part takes a
        float32 copy of the result. By default it is chosen from the shapes.

    Returns
    -------
    array of shape (n, O)
        Of the same kind as `features`, and on its device. It has a row for each of a map's outputs.

    Examples
    --------
    >>> import numpy as np
    >>> from cukern.sparse import submanifold_conv3d
    >>> coords = [[0, 0, 0], [0, 1, 1], [7, 7, 7]]
    >>> submanifold_conv3d([[1.0], [2.0], [4.0]], coords, np.ones((1, 3, 3, 3, 1)))
    array([[3.],
           [3.],
           [4.]])
    """
    groups = check_integer(groups, "groups")
    check_choice(weight_layout, "weight_layout", LAYOUTS)
    split_k = None if split_k is None else check_integer(split_k, "split_k")
    spacing = None if dilation is None else check_three(dilation, "dilation", check_integer)
    with begin_call(features) as call:
        x = call.take(features, "features")
        filters, packed = take_weight(call, weight, x.dtype, groups, weight_layout, plan_packing)
        if x.shape[1:] != (filters.groups * filters.channels,):
            raise ValueError(
                f"features must have shape (n, {filters.groups * filters.channels}), as weight has"
                f" {filters.channels} channels for each of groups={filters.groups}, got {x.shape}."
            )
        bias = take_bias(call, bias, filters)
        find = _check_map if isinstance(neighbors, NeighborMap) else _look_up_map
        bands = find(call, neighbors, len(x), filters, spacing)
        bands.note_use(call.stream)
        y = call.empty((bands.outputs, filters.groups * filters.filters), x.dtype)
        plan_conv(call.device, len(bands.turns), filters, split_k)(call, bands, x, packed, bias, y)
        return call.deliver(y)


def pack_conv3d_weight(
    weight: Any, *, groups: int = 1, weight_layout: str = "ODHWI"
) -> PackedWeight:
    """Prepare a weight once, for many calls of `submanifold_conv3d`, which otherwise does so.

    Parameters
    ----------
    weight : array of shape (O, kD, kH, kW, C / groups)
        A host array goes to the current GPU.
    groups : int, default=1
    weight_layout : {"ODHWI", "OIDHW", "DHWIO", "WHDIO"}, default="ODHWI"

    Returns
    -------
    PackedWeight
        Pass it as `weight`, on any grid. It has the attributes ``shape`` (as ODHWI), ``dtype`` and
        ``groups``.

    Examples
    --------
    >>> import numpy as np
    >>> from cukern.sparse import pack_conv3d_weight
    >>> pack_conv3d_weight(np.ones((8, 4, 3, 1, 1)), weight_layout="OIDHW").shape
    (8, 3, 1, 1, 4)
    """
    groups = check_integer(groups, "groups")
    check_choice(weight_layout, "weight_layout", LAYOUTS)
    return pack_to_keep(weight, groups, weight_layout, plan_packing)


def _check_map(
    call: Call, neighbors: Any, inputs: int, weight: Filters, dilation: Triple | None
) -> Bands:
    bands: Bands = neighbors._bands
    if bands.device.name != call.device.name:
        raise ValueError(
            f"neighbors is on {bands.device.name}, but the call runs on {call.device.name}."
        )
    if neighbors.n_inputs != inputs:
        raise ValueError(
            f"features has {inputs} rows, but neighbors is a map of {neighbors.n_inputs} voxels."
        )
    if neighbors.kernel_size != weight.taps:
        raise ValueError(
            f"weight has a kernel of size {weight.taps}, but neighbors is a map for kernel_size"
            f" {neighbors.kernel_size}. Check weight_layout."
        )
    if dilation not in (None, neighbors.dilation):
        raise ValueError(
            f"dilation is {dilation}, but neighbors is a map for dilation {neighbors.dilation}."
        )
    return bands


def _look_up_map(
    call: Call, neighbors: Any, inputs: int, weight: Filters, dilation: Triple | None
) -> Bands:
    coords = take_coords(call, neighbors, "neighbors")
    if len(coords) != inputs:
        raise ValueError(
            f"features has {inputs} rows, but neighbors has {len(coords)} coordinates."
        )
    geometry = Geometry(Window(*weight.taps), dilation or (1, 1, 1))
    return CACHE.bands_for(call, coords, geometry, "neighbors")
