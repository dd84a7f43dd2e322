"""Finds the map for a layer: under its `indice_key`, or by building it."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ..sparse import NeighborMap, neighbor_map, strided_neighbor_map
from ..sparse._maps.geometry import Triple
from ._containers import SparseModule
from ._ops import register
from ._tensor import SparseConvTensor

_MOST_VOXELS = "max_num_voxels_during_training"


class Grid:
    """The voxels that a map was built for."""

    def __init__(self, x: SparseConvTensor) -> None:
        self.indices, self.spatial_shape = _counting_changes(x.indices), list(x.spatial_shape)
        self._version = self.indices._version
        self._copy = None if self.indices.is_cuda else self.indices.clone()

    def has_changed(self) -> bool:
        """Say whether `indices` has been written to since.

        Comparing would wait for a GPU, so there this goes by torch's count of the changes.
        """
        is_counted = self.indices._version != self._version
        return is_counted or (self._copy is not None and not torch.equal(self.indices, self._copy))

    def check(self, key: Any, x: SparseConvTensor) -> None:
        _check_same(key, "spatial_shape", list(x.spatial_shape), self.spatial_shape)
        if x.indices is not self.indices and not torch.equal(x.indices, self.indices):
            raise ValueError(
                f"indice_key {key!r} has a map for other indices ({len(self.indices)} voxels) than"
                f" this layer's ({len(x.indices)})."
            )


@dataclass
class Link:
    """A map. One that is kept under a key has the grids that it reads and, if strided, writes."""

    neighbors: NeighborMap
    inputs: Grid | None = None
    outputs: Grid | None = None
    number: int = field(init=False)

    def __post_init__(self) -> None:
        self.number = register(self.neighbors)

    @property
    def is_strided(self) -> bool:
        return self.neighbors.out_coords is not None


def submanifold_link(
    x: SparseConvTensor, key: Any, kernel_size: Triple, dilation: Triple
) -> tuple[Link, SparseConvTensor]:
    """Also return a copy of `x` that has the link. One whose indices have changed is replaced."""
    link = x.indice_dict.get(key)
    if link is not None:
        if link.is_strided:
            raise ValueError(
                f"indice_key {key!r} belongs to a strided layer. Give this one another."
            )
        _check_same(key, "kernel_size", kernel_size, link.neighbors.kernel_size)
        _check_same(key, "dilation", dilation, link.neighbors.dilation)
    if link is None or link.inputs.has_changed():
        neighbors = neighbor_map(x.indices, kernel_size, dilation=dilation)
        link = Link(neighbors, None if key is None else Grid(x))
    else:
        link.inputs.check(key, x)
    result = _with_link(x, key, link)
    if link.inputs is not None and x.indices.is_inference():
        result.indices = link.inputs.indices
    return link, result


def pointwise_link(x: SparseConvTensor) -> tuple[Link, SparseConvTensor]:
    """Link each row to itself. That depends only on their number, which serves as the key."""
    key = ("rows", count := len(x.indices))
    if (link := x.indice_dict.get(key)) is None:
        rows = torch.arange(count, dtype=torch.int32, device=x.features.device)[:, None]
        neighbors = replace(NeighborMap.from_rows(rows, count, 1), _is_symmetric=True)
        link = Link(neighbors)
    return link, _with_link(x, key, link)


def inverse_link(
    x: SparseConvTensor, key: Any, kernel_size: Triple
) -> tuple[Link, SparseConvTensor]:
    """Also return a copy of `x` on the grid that the link reads."""
    link = x.indice_dict.get(key)
    if link is None or not link.is_strided:
        known = [name for name, each in x.indice_dict.items() if each.is_strided]
        raise ValueError(
            f"indice_key {key!r} must be that of an earlier strided layer, one of {known}."
        )
    _check_same(key, "kernel_size", kernel_size, link.neighbors.kernel_size)
    if link.inputs.has_changed() or link.outputs.has_changed():
        raise ValueError(
            f"indice_key {key!r} has a map whose indices have been changed in place since. Change a"
            " clone of them instead."
        )
    link.outputs.check(key, x)
    result = x.shadow_copy()
    result.indices, result.spatial_shape = link.inputs.indices, list(link.inputs.spatial_shape)
    return link, result


class Strided(SparseModule):
    """A layer with a strided map of its own."""

    kernel_size: Triple
    stride: Triple
    padding: Triple
    dilation: Triple
    indice_key: str | None

    def _count_voxels(self) -> None:
        """Keep the most outputs that there have been, in the buffer that spconv has for that."""
        self.register_buffer(_MOST_VOXELS, torch.zeros(1, dtype=torch.int32))

    def _strided_link(self, x: SparseConvTensor) -> tuple[Link, SparseConvTensor]:
        """Also return a copy of `x` on the outputs' grid, which has the link."""
        if self.indice_key in x.indice_dict:
            raise ValueError(
                f"indice_key {self.indice_key!r} is taken. Each strided layer needs its own."
            )
        window = self.kernel_size, self.stride, self.padding
        neighbors = strided_neighbor_map(
            x.indices, *window, dilation=self.dilation, spatial_shape=x.spatial_shape
        )
        link = Link(neighbors)
        result = _with_link(x, self.indice_key, link)
        result.indices = neighbors.out_coords
        result.spatial_shape = list(neighbors.out_spatial_shape or ())
        if self.indice_key is not None:
            link.inputs, link.outputs = Grid(x), Grid(result)
            result.indices = link.outputs.indices
        if (most := self._buffers.get(_MOST_VOXELS)) is not None:
            most.clamp_(min=neighbors.n_outputs)
        return link, result

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any, **named: Any) -> None:
        if _MOST_VOXELS in self._buffers:
            state_dict.setdefault(prefix + _MOST_VOXELS, torch.zeros(1, dtype=torch.int32))
        super()._load_from_state_dict(state_dict, prefix, *rest, **named)


def _with_link(x: SparseConvTensor, key: Any, link: Link) -> SparseConvTensor:
    result = x.shadow_copy()
    if key is not None and x.indice_dict.get(key) is not link:
        result.indice_dict = {**x.indice_dict, key: link}
    return result


def _counting_changes(indices: Tensor) -> Tensor:
    """A tensor that was made in inference mode does not count its changes, but its copy can."""
    if not indices.is_inference():
        return indices
    with torch.inference_mode(False):
        return indices.clone()


def _check_same(key: Any, name: str, own: object, linked: object) -> None:
    if own != linked:
        raise ValueError(
            f"indice_key {key!r} has a map for {name} {linked}, but this layer has {own}."
        )
