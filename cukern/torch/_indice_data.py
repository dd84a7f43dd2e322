"""A map as a tensor keeps it under an `indice_key`: with the grids that it was built for."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._runtime import Shape, cached_plan
from ..sparse import NeighborMap
from ..sparse._maps.api import map_submanifold, map_windows
from ..sparse._maps.geometry import ONES, XYZ, Geometry, Striding, check_geometry, check_striding
from ._tensor import SparseConvTensor


class Window(NamedTuple):
    """All of a layer that its map depends on."""

    ksize: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    is_subm: bool = False
    transposed: bool = False
    output_padding: Shape = ()

    def build(self, indices: Tensor, spatial_shape: list[int]) -> NeighborMap:
        if self.is_subm:
            return map_submanifold(indices, _geometry(self), "keep")
        return map_windows(indices, _striding(self, *spatial_shape), "keep")


@cached_plan
def _geometry(window: Window) -> Geometry:
    return check_geometry(window.ksize, window.dilation, XYZ, ONES)


@cached_plan
def _striding(window: Window, *spatial_shape: int) -> Striding:
    striding = check_striding(*window[:4], transposed=window.transposed)
    # spconv sizes a transposed layer's grid as if the kernel were not dilated.
    sizes = zip(window.output_padding, window.ksize, window.dilation, strict=False)
    added = [more - (taps - 1) * (step - 1) for more, taps, step in sizes] or 0
    return striding.within(spatial_shape, added)


class Grid:
    """The voxels that a map was built for."""

    def __init__(
        self, indices: Tensor, spatial_shape: list[int], has_changed: bool = False
    ) -> None:
        self.indices, self.spatial_shape = _counting_changes(indices), list(spatial_shape)
        self._version = None if has_changed else self.indices._version
        self._copy = None if self.indices.is_cuda else self.indices.clone()

    def has_changed(self) -> bool:
        """Say whether `indices` has been written to since.

        Comparing would wait for a GPU, so there this goes by torch's count of the changes.
        """
        is_counted = self.indices._version != self._version
        return is_counted or (self._copy is not None and not torch.equal(self.indices, self._copy))

    def check(self, key: Any, x: SparseConvTensor) -> None:
        check_same(key, "spatial_shape", list(x.spatial_shape), self.spatial_shape)
        if x.indices is not self.indices and not torch.equal(x.indices, self.indices):
            raise ValueError(
                f"indice_key {key!r} has a map for other indices ({len(self.indices)} voxels) than"
                f" this layer's ({len(x.indices)})."
            )


class IndiceData:
    """What `SparseConvTensor.find_indice_pair` returns. A copy builds its map anew when first used.

    Attributes
    ----------
    indices, out_indices : Tensor
        The voxels that the layer read, and those that it wrote.
    spatial_shape, out_spatial_shape : list of int
    is_subm : bool
    ksize, stride, padding, dilation : list of int
    """

    def __init__(
        self, _window: Window, _inputs: Grid, _outputs: Grid, _neighbors: NeighborMap | None = None
    ) -> None:
        self._window, self._inputs, self._outputs = _window, _inputs, _outputs
        self._built = _neighbors

    indices = property(lambda self: self._inputs.indices)
    out_indices = property(lambda self: self._outputs.indices)
    spatial_shape = property(lambda self: self._inputs.spatial_shape)
    out_spatial_shape = property(lambda self: self._outputs.spatial_shape)
    is_subm = property(lambda self: self._window.is_subm)
    ksize = property(lambda self: list(self._window.ksize))
    stride = property(lambda self: list(self._window.stride))
    padding = property(lambda self: list(self._window.padding))
    dilation = property(lambda self: list(self._window.dilation))

    @property
    def _neighbors(self) -> NeighborMap:
        if self._built is None:
            self._built = self._window.build(self.indices, self.spatial_shape)
        return self._built

    def __getstate__(self) -> dict[str, Any]:
        grids = self._inputs, self._outputs
        return {
            "window": self._window._asdict(),
            "grids": [(grid.indices, grid.spatial_shape, grid.has_changed()) for grid in grids],
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._window, self._built = Window(**state["window"]), None
        self._inputs, self._outputs = (Grid(*each) for each in state["grids"])


def check_same(key: Any, name: str, own: object, linked: object) -> None:
    if own != linked:
        raise ValueError(
            f"indice_key {key!r} has a map for {name} {linked}, but this layer has {own}."
        )


def _counting_changes(indices: Tensor) -> Tensor:
    """A tensor that was made in inference mode does not count its changes, but its copy can."""
    if not indices.is_inference():
        return indices
    with torch.inference_mode(False):
        return indices.clone()
