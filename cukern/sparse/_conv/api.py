"""The public face of sparse convolutions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..._layers.checks import check_choice, check_integer
from ..._layers.weights import Filters, PackedWeight, pack_to_keep, take_bias, take_packed
from ..._runtime import Array, Call, begin_call
from .._maps.api import NeighborMap, tiled_map_of
from .._maps.cache import CACHE
from .._maps.geometry import ONES, Geometry, KernelSize, check_axes_of
from .._maps.hash_table import take_coords
from .._maps.tiled_map import TiledMap
from .launch import convolve
from .weights import LAYOUTS, NO_NORM, Norm, Operands, Use, plan_packing, plan_preparing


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
    weight_layout : {"ODHWI", "OIDHW", "DHWIO", "WHDIO", "OHWI", "OIHW"}, default="ODHWI"
        The axes of a weight that is not packed. The last two are for 2-D maps.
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
    split_k = None if split_k is None else check_integer(split_k, "split_k")
    find = partial(_check_map if isinstance(neighbors, NeighborMap) else _look_up_map, dilation)
    return _convolve(features, neighbors, weight, bias, groups, weight_layout, find, split_k)


def conv3d(
    features: Any,
    neighbors: NeighborMap,
    weight: Any,
    bias: Any = None,
    *,
    groups: int = 1,
    weight_layout: str = "ODHWI",
) -> Any:
    """Correlate a sparse grid with filters, at the outputs of a map.

    With a map from `strided_neighbor_map` or `transposed_neighbor_map`, the result is that of a
    dense convolution, or a transposed one, in which empty cells hold zeros, read at `out_coords`.

    Parameters
    ----------
    features : array of shape (n_inputs, C)
    neighbors : NeighborMap
    weight, bias, groups, weight_layout
        As for `submanifold_conv3d`.

    Returns
    -------
    array of shape (n_outputs, O)

    Examples
    --------
    >>> import numpy as np
    >>> from cukern.sparse import conv3d, strided_neighbor_map
    >>> halving = strided_neighbor_map([[0, 0, 0], [0, 1, 1], [7, 7, 7]], 2, 2)
    >>> conv3d([[1.0], [2.0], [4.0]], halving, np.ones((1, 2, 2, 2, 1)))
    array([[3.],
           [4.]])
    """
    find = partial(_check_map, None)
    return _convolve(features, neighbors, weight, bias, groups, weight_layout, find)


def inverse_conv3d(
    features: Any,
    neighbors: NeighborMap,
    weight: Any,
    bias: Any = None,
    *,
    groups: int = 1,
    weight_layout: str = "ODHWI",
) -> Any:
    """Run a map backwards: take features at its outputs to its inputs, as a U-Net's decoder does.

    Each input gets the sum, over the outputs that read it, of their features times the weight of
    the tap that does. That is a transposed convolution, read at the map's inputs.

    Parameters
    ----------
    features : array of shape (n_outputs, C)
    neighbors : NeighborMap
        A map that is not strided waits for the GPU the first time, and must not have two outputs
        that read one input through the same tap.
    weight, bias, groups, weight_layout
        As for `submanifold_conv3d`. The weight's first axis is that of the result's channels.

    Returns
    -------
    array of shape (n_inputs, O)

    Examples
    --------
    >>> import numpy as np
    >>> from cukern.sparse import inverse_conv3d, strided_neighbor_map
    >>> halving = strided_neighbor_map([[0, 0, 0], [0, 1, 1], [7, 7, 7]], 2, 2)
    >>> inverse_conv3d([[3.0], [4.0]], halving, np.ones((1, 2, 2, 2, 1)))
    array([[3.],
           [3.],
           [4.]])
    """
    find = partial(_check_map, None, backwards=True)
    return _convolve(features, neighbors, weight, bias, groups, weight_layout, find)


def pack_conv3d_weight(
    weight: Any, *, groups: int = 1, weight_layout: str = "ODHWI"
) -> PackedWeight:
    """Prepare a weight once, for many convolutions, each of which otherwise does so.

    Parameters
    ----------
    weight : array of shape (O, kD, kH, kW, C / groups)
        A host array goes to the current GPU.
    groups : int, default=1
    weight_layout : {"ODHWI", "OIDHW", "DHWIO", "WHDIO", "OHWI", "OIHW"}, default="ODHWI"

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


def layer_conv(
    features: Any,
    neighbors: NeighborMap,
    weight: Any,
    bias: Any,
    groups: int,
    layout: str,
    inverse: bool,
    norm: Norm | None = None,
    relu: bool = False,
) -> Any:
    """`conv3d` or `inverse_conv3d` with options that are checked, and what is folded into it."""
    with begin_call(features) as call:
        x = call.take(features, "features")
        weight = call.take(weight, "weight", x.dtype)
        statistics: Any = NO_NORM
        options: Any = ()
        if norm:
            statistics = [
                None if each is None else call.take(each, "BatchNorm") for each in norm[:4]
            ]
            options = Use.PLAIN, statistics[0].dtype, norm.epsilon
        preparer = plan_preparing(call.device, weight.shape, x.dtype, groups, layout, *options)
        bias = _check_layer(call, x, filters := preparer.filters, bias)
        tiled = _check_map(None, call, neighbors, x.shape[0], filters, backwards=inverse)
        operands = preparer.run(call, weight, bias, statistics, relu)
        return call.deliver(convolve(call, tiled, x, filters, operands))


def _convolve(
    features: Any,
    neighbors: Any,
    weight: Any,
    bias: Any,
    groups: int,
    layout: str,
    find: Callable[[Call, Any, int, Filters], TiledMap],
    split_k: int | None = None,
) -> Any:
    groups = check_integer(groups, "groups")
    check_choice(layout, "weight_layout", LAYOUTS)
    with begin_call(features) as call:
        x, preparer = call.take(features, "features"), None
        if isinstance(weight, PackedWeight):
            filters, weight = take_packed(call, weight, x.dtype, groups, ndim=3)
        else:
            weight = call.take(weight, "weight", x.dtype)
            preparer = plan_preparing(call.device, weight.shape, x.dtype, groups, layout)
            filters = preparer.filters
        bias = _check_layer(call, x, filters, bias)
        tiled = find(call, neighbors, len(x), filters)
        operands = preparer.run(call, weight, bias) if preparer else Operands(weight, bias)
        return call.deliver(convolve(call, tiled, x, filters, operands, split_k))


def _check_layer(call: Call, x: Array, filters: Filters, bias: Any) -> Array | None:
    """Return the bias."""
    if x.shape[1:] != (filters.groups * filters.channels,):
        raise ValueError(
            f"features must have shape (n, {filters.groups * filters.channels}), as weight has"
            f" {filters.channels} channels for each of groups={filters.groups}, got {x.shape}."
        )
    return None if bias is None else take_bias(call, bias, filters)


def _check_map(
    dilation: Any,
    call: Call,
    neighbors: Any,
    rows: int,
    weight: Filters,
    *,
    backwards: bool = False,
) -> TiledMap:
    tiled = tiled_map_of(call, neighbors, rows, backwards=backwards)
    geometry = neighbors._geometry
    if geometry.window != weight.taps:
        raise ValueError(
            f"weight has a kernel of size {weight.taps}, but neighbors is a map for kernel_size"
            f" {neighbors.kernel_size}. Check weight_layout."
        )
    given = None if dilation is None else check_axes_of(dilation, "dilation", geometry.ndim)
    if given not in (None, geometry.dilation):
        raise ValueError(
            f"dilation is {dilation}, but neighbors is a map for dilation {neighbors.dilation}."
        )
    return tiled


def _look_up_map(
    dilation: Any, call: Call, neighbors: Any, inputs: int, weight: Filters
) -> TiledMap:
    coords = take_coords(call, neighbors, "neighbors")
    if len(coords) != inputs:
        raise ValueError(
            f"features has {inputs} rows, but neighbors has {len(coords)} coordinates."
        )
    spacing = ONES if dilation is None else check_axes_of(dilation, "dilation", 3)
    geometry = Geometry(KernelSize(*weight.taps), spacing)
    tiled = CACHE.tiled_map_for(call, coords, geometry, "neighbors")
    tiled.memory.use_on(call.stream)
    return tiled
