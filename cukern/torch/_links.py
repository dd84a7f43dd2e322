"""Finds the map for a layer: under its `indice_key`, or by building it.

Each function also returns a copy of the input that lies on the outputs' grid, and has the map.
"""

from typing import Any, TypeAlias

from .._runtime import Shape
from ..sparse import NeighborMap
from ..sparse._maps.api import map_own_rows
from ._indice_data import Grid, IndiceData, Window, check_same
from ._tensor import SparseConvTensor

Link: TypeAlias = tuple[NeighborMap, SparseConvTensor]


def submanifold_link(x: SparseConvTensor, key: Any, window: Window) -> Link:
    """A map whose indices have changed is replaced."""
    result, data = x.shadow_copy(), x.indice_dict.get(key)
    if key is None:
        return window.build(x.indices, x.spatial_shape), result
    if data is not None:
        if not data.is_subm:
            raise ValueError(
                f"indice_key {key!r} belongs to a strided layer. Give this one another."
            )
        check_same(key, "kernel_size", window.ksize, data._window.ksize)
        check_same(key, "dilation", window.dilation, data._window.dilation)
    if data is None or data._inputs.has_changed():
        grid = Grid(x.indices, x.spatial_shape)
        data = IndiceData(window, grid, grid)
        result.indice_dict = {**x.indice_dict, key: data}
    else:
        data._inputs.check(key, x)
    if x.indices.is_inference():
        result.indices = data.indices
    return data._neighbors, result


def strided_link(x: SparseConvTensor, key: Any, window: Window) -> Link:
    if key in x.indice_dict:
        raise ValueError(f"indice_key {key!r} is taken. Each strided layer needs its own.")
    result, neighbors = x.shadow_copy(), window.build(x.indices, x.spatial_shape)
    result.indices = neighbors.out_coords
    result.spatial_shape = list(neighbors.out_spatial_shape or ())
    if key is not None:
        inputs, outputs = (Grid(each.indices, each.spatial_shape) for each in (x, result))
        result.indices = outputs.indices
        result.indice_dict = {**x.indice_dict, key: IndiceData(window, inputs, outputs, neighbors)}
    return neighbors, result


def inverse_link(x: SparseConvTensor, key: Any, kernel_size: Shape) -> Link:
    """The map is the earlier layer's, and must be run backwards."""
    data = x.indice_dict.get(key)
    if data is None or data.is_subm:
        known = [name for name, each in x.indice_dict.items() if not each.is_subm]
        raise ValueError(
            f"indice_key {key!r} must be that of an earlier strided layer, one of {known}."
        )
    check_same(key, "kernel_size", kernel_size, data._window.ksize)
    if data._inputs.has_changed() or data._outputs.has_changed():
        raise ValueError(
            f"indice_key {key!r} has a map whose indices have been changed in place since. Change a"
            " clone of them instead."
        )
    data._outputs.check(key, x)
    result = x.shadow_copy()
    result.indices, result.spatial_shape = data.indices, list(data.spatial_shape)
    return data._neighbors, result


def pointwise_link(x: SparseConvTensor) -> Link:
    """Link each row to itself. That depends only on their number."""
    result, count, device = x.shadow_copy(), len(x.indices), x.features.device
    neighbors, place = x._own_rows or (None, None)
    if neighbors is None or (neighbors.n_inputs, place) != (count, device):
        neighbors = map_own_rows(x.features)
        result._own_rows = neighbors, device
    return neighbors, result
