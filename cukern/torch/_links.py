"""Finds the map for a layer: under its `indice_key`, or by building it."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ..sparse import NeighborMap, neighbor_map, strided_neighbor_map
from ..sparse._geometry import Triple
from ._containers import SparseModule
from ._ops import register
from ._tensor import SparseConvTensor

_MOST_VOXELS = "max_num_voxels_during_training"


@dataclass
class Link:
    """A map, with the grid that it reads."""

    neighbors: NeighborMap
    indices: Tensor
    spatial_shape: list[int]
    number: int = field(init=False)

    def __post_init__(self) -> None:
        self.number = register(self.neighbors)

    @property
    def is_strided(self) -> bool:
        return self.neighbors.out_coords is not None


def submanifold_link(
    x: SparseConvTensor, key: Any, kernel_size: Triple, dilation: Triple
) -> tuple[Link, SparseConvTensor]:
    """Also return a copy of `x` that has the link."""
    link = x.indice_dict.get(key)
    if link is None:
        link = Link(
            neighbor_map(x.indices, kernel_size, dilation=dilation), x.indices, x.spatial_shape
        )
    elif link.is_strided:
        raise ValueError(f"indice_key {key!r} belongs to a strided layer. Give this one another.")
    else:
        _check_same(key, "kernel_size", kernel_size, link.neighbors.kernel_size)
        _check_same(key, "dilation", dilation, link.neighbors.dilation)
        _check_grid(key, x, link.indices, link.spatial_shape)
    return link, _with_link(x, key, link)


def pointwise_link(x: SparseConvTensor) -> tuple[Link, SparseConvTensor]:
    """Link each row to itself. That depends only on their number, which serves as the key."""
    key = ("rows", count := len(x.indices))
    if (link := x.indice_dict.get(key)) is None:
        rows = torch.arange(count, dtype=torch.int32, device=x.features.device)[:, None]
        neighbors = replace(NeighborMap.from_rows(rows, count, 1), _is_symmetric=True)
        link = Link(neighbors, x.indices, x.spatial_shape)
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
    _check_grid(key, x, link.neighbors.out_coords, list(link.neighbors.out_spatial_shape))
    result = x.shadow_copy()
    result.indices, result.spatial_shape = link.indices, link.spatial_shape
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
        link = Link(neighbors, x.indices, x.spatial_shape)
        result = _with_link(x, self.indice_key, link)
        result.indices = neighbors.out_coords
        result.spatial_shape = list(neighbors.out_spatial_shape or ())
        if (most := self._buffers.get(_MOST_VOXELS)) is not None:
            most.clamp_(min=neighbors.n_outputs)
        return link, result

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any, **named: Any) -> None:
        if _MOST_VOXELS in self._buffers:
            state_dict.setdefault(prefix + _MOST_VOXELS, torch.zeros(1, dtype=torch.int32))
        super()._load_from_state_dict(state_dict, prefix, *rest, **named)


def _with_link(x: SparseConvTensor, key: Any, link: Link) -> SparseConvTensor:
    result = x.shadow_copy()
    if key is not None and key not in x.indice_dict:
        result.indice_dict = {**x.indice_dict, key: link}
    return result


def _check_grid(key: Any, x: SparseConvTensor, indices: Tensor, spatial_shape: list[int]) -> None:
    _check_same(key, "spatial_shape", list(x.spatial_shape), list(spatial_shape))
    if x.indices is not indices and not torch.equal(x.indices, indices):
        raise ValueError(
            f"indice_key {key!r} has a map for other indices ({len(indices)} voxels) than this"
            f" layer's ({len(x.indices)})."
        )


def _check_same(key: Any, name: str, own: object, linked: object) -> None:
    if own != linked:
        raise ValueError(
            f"indice_key {key!r} has a map for {name} {linked}, but this layer has {own}."
        )
