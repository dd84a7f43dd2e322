"""Features on the occupied voxels of a grid, with the maps that layers have built for it."""

import copy
import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from .._layers.checks import check_integer, check_per_axis


class SparseConvTensor:
    """A batch of sparse grids, as in spconv 2.

    Parameters
    ----------
    features : Tensor of shape (n, C)
    indices : integer Tensor of shape (n, 4)
        Each voxel's (batch, x, y, z). No two may be equal.
    spatial_shape : (int, int, int)
        The size of a grid from 0 that holds the voxels.
    batch_size : int
    indice_dict : dict, optional
        Another tensor's maps, by `indice_key`.
    grid, voxel_num, benchmark, permanent_thrust_allocator, enable_timer, force_algo
        Ignored.

    Examples
    --------
    >>> import torch
    >>> from cukern.torch import SparseConvTensor
    >>> x = SparseConvTensor(torch.ones(1, 1), torch.tensor([[0, 0, 0, 2]]), [1, 1, 3], 1)
    >>> (x + x).dense()
    tensor([[[[[0., 0., 2.]]]]])
    """

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        grid: object = None,
        voxel_num: object = None,
        indice_dict: dict[Any, Any] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: object = None,
    ) -> None:
        if not isinstance(indices, Tensor) or indices.is_floating_point() or indices.is_complex():
            found = indices.dtype if isinstance(indices, Tensor) else type(indices).__name__
            raise TypeError(f"indices must be a Tensor of integers, got {found}.")
        if indices.shape[1:] != (4,):
            raise ValueError(
                f"indices must have shape (n, 4) for (batch, x, y, z), got {tuple(indices.shape)}."
            )
        self.features, self.indices = _check_features(features, indices), indices
        self.spatial_shape = list(check_per_axis(spatial_shape, "spatial_shape", 3, _check_size))
        self.batch_size = _check_size(batch_size, "batch_size")
        self.indice_dict = {} if indice_dict is None else indice_dict

    @classmethod
    def from_dense(cls, x: Tensor) -> Self:
        """Take the voxels that are not all zero from a tensor of shape (batch, X, Y, Z, C)."""
        if x.ndim != 5:
            raise ValueError(f"x must have shape (batch, X, Y, Z, C), got {tuple(x.shape)}.")
        indices = x.ne(0).any(dim=4).nonzero()
        return cls(x[indices.unbind(1)], indices.int(), x.shape[1:4], len(x))

    @property
    def spatial_size(self) -> int:
        """The number of cells in one grid."""
        return math.prod(self.spatial_shape)

    def replace_feature(self, feature: Tensor) -> Self:
        """Return a tensor with the same voxels and maps, and these features."""
        result = self.shadow_copy()
        result.features = feature
        return result

    def shadow_copy(self) -> Self:
        """Return a tensor that shares all its attributes with this one."""
        return copy.copy(self)

    def dense(self, channels_first: bool = True) -> Tensor:
        """Return (batch, C, X, Y, Z), or that with the channels last. Empty cells have zeros."""
        places = self.indices.to(self.features.device, torch.int64)
        sizes = (self.batch_size, *self.spatial_shape)
        if len(outside := ((places < 0) | (places >= places.new_tensor(sizes))).nonzero()):
            row = int(outside[0, 0])
            raise ValueError(
                f"indices must lie in (batch_size, *spatial_shape) = {sizes}, but row {row} is"
                f" {places[row].tolist()}."
            )
        grids = self.features.new_zeros(*sizes, self.features.shape[1])
        grids[places.unbind(1)] = self.features
        return grids.movedim(4, 1).contiguous() if channels_first else grids

    def __add__(self, other: "SparseConvTensor | Tensor") -> Self:
        """Add a tensor with the same voxels in the same order, or plain features."""
        if isinstance(other, Tensor):
            return self.replace_feature(self.features + other)
        if not isinstance(other, SparseConvTensor):
            return NotImplemented
        if other.indices is not self.indices and not torch.equal(other.indices, self.indices):
            raise ValueError(
                "Only sparse tensors with the same indices, in one order, can be added."
            )
        return self.replace_feature(self.features + other.features)

    __radd__ = __add__

    def __repr__(self) -> str:
        return (
            f"SparseConvTensor(features={tuple(self.features.shape)},"
            f" spatial_shape={self.spatial_shape}, batch_size={self.batch_size})"
        )


def check_sparse(x: Any) -> None:
    if not isinstance(x, SparseConvTensor):
        raise TypeError(f"The input must be a SparseConvTensor, got {type(x).__name__}.")
    if not _check_features(x.features, x.indices).is_floating_point():
        raise TypeError(f"features must be floats, got {x.features.dtype}.")


def _check_features(features: Any, indices: Tensor) -> Tensor:
    if not isinstance(features, Tensor):
        raise TypeError(f"features must be a Tensor, got {type(features).__name__}.")
    if features.ndim != 2 or features.shape[0] != indices.shape[0]:
        raise ValueError(
            f"features must have shape ({len(indices)}, C), with a row for each of indices, got"
            f" {tuple(features.shape)}."
        )
    return features


def _check_size(value: Any, name: str) -> int:
    """Sizes are often worked out from the indices, and so are tensors."""
    return check_integer(value.item() if isinstance(value, Tensor) else value, name)
