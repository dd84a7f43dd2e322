"""Features on the occupied voxels of a grid, with the maps that layers have built for it."""

import math
import numbers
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
    indices : integer Tensor of shape (n, 1 + ndim)
        Each voxel's batch and coordinates, such as (batch, x, y, z). Rows may share a cell.
    spatial_shape : sequence of int
        The size of a grid from 0 that holds the voxels.
    batch_size : int
    indice_dict : dict, optional
        Another tensor's maps, by `indice_key`.
    grid, voxel_num, benchmark, permanent_thrust_allocator, enable_timer, force_algo
        They tune or time spconv's kernels, and have no effect here.

    Examples
    --------
    >>> import torch
    >>> from cukern.torch import SparseConvTensor
    >>> x = SparseConvTensor(torch.ones(1, 1), torch.tensor([[0, 0, 0, 2]]), [1, 1, 3], 1)
    >>> (x + x).dense()
    tensor([[[[[0., 0., 2.]]]]])
    """

    #: The map of 1x1x1 layers, once one has run, with the device that it is for.
    _own_rows: tuple[Any, Any] | None = None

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
        if indices.ndim != 2 or indices.shape[1] < 2:
            raise ValueError(
                "indices must have shape (n, 1 + ndim), such as (n, 4) for (batch, x, y, z), got"
                f" {tuple(indices.shape)}."
            )
        self.features, self.indices = _check_features(features, indices), indices
        self.spatial_shape = _check_shape(spatial_shape, indices)
        self.batch_size = _check_size(batch_size, "batch_size")
        self.indice_dict = {} if indice_dict is None else indice_dict
        self._keep_options(grid, voxel_num, benchmark, force_algo)

    def _keep_options(
        self,
        grid: object = None,
        voxel_num: object = None,
        benchmark: bool = False,
        force_algo: object = None,
    ) -> None:
        """Networks copy these attributes of spconv's from one tensor to the next."""
        self.grid = torch.empty(0) if grid is None else grid
        self.voxel_num, self.benchmark, self.force_algo = voxel_num, benchmark, force_algo
        self.benchmark_record: dict[Any, Any] = {}
        self.thrust_allocator = self.int8_scale = self._timer = None

    @property
    def _features(self) -> Tensor:
        """spconv's name for where it stores the features. TRELLIS assigns to it."""
        return self.features

    @_features.setter
    def _features(self, features: Tensor) -> None:
        self.features = features

    @classmethod
    def from_dense(cls, x: Tensor) -> Self:
        """Take the voxels that are not all zero from a tensor of shape ``(batch, *grid, C)``."""
        if x.ndim < 3:
            raise ValueError(f"x must have shape (batch, *spatial_shape, C), got {tuple(x.shape)}.")
        indices = x.ne(0).any(dim=-1).nonzero()
        return cls(x[indices.unbind(1)], indices.int(), x.shape[1:-1], len(x))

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
        result = object.__new__(type(self))
        result.__dict__.update(self.__dict__)
        return result

    def minus(self) -> Self:
        """Return a tensor with the features negated."""
        return self.replace_feature(-self.features)

    def select_by_index(self, valid_indices: Tensor) -> Self:
        """Return a tensor of these rows, which has no maps."""
        result = self.replace_feature(self.features[valid_indices])
        result.indices, result.indice_dict = self.indices[valid_indices], {}
        return result

    def find_indice_pair(self, key: Any) -> Any:
        """Return the `IndiceData` that is kept under an `indice_key`, or None."""
        return self.indice_dict.get(key)

    def dense(self, channels_first: bool = True) -> Tensor:
        """Return ``(batch, C, *spatial_shape)``, or that with the channels last.

        A cell has the sum of its rows, and so zeros if it is empty.
        """
        features = _check_features(self.features, self.indices)
        places = self.indices.to(features.device, torch.int64)
        sizes = (self.batch_size, *self.spatial_shape)
        if len(outside := ((places < 0) | (places >= places.new_tensor(sizes))).nonzero()):
            row = int(outside[0, 0])
            raise ValueError(
                f"indices must lie in (batch_size, *spatial_shape) = {sizes}, but row {row} is"
                f" {places[row].tolist()}."
            )
        cells = sum_rows(features, number_cells(places, sizes), math.prod(sizes))
        grids = cells.view(*sizes, features.shape[1])
        return grids.movedim(-1, 1).contiguous() if channels_first else grids

    def __add__(self, other: "SparseConvTensor | Tensor") -> Self:
        """Add a tensor with the same voxels in the same order, or plain features."""
        if isinstance(other, Tensor):
            return self.replace_feature(self.features + other)
        if not isinstance(other, SparseConvTensor):
            return NotImplemented
        check_aligned([self, other])
        return self.replace_feature(self.features + other.features)

    __radd__ = __add__
    __copy__ = shadow_copy

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_own_rows"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._keep_options()
        self.__dict__.update(state)

    def __repr__(self) -> str:
        return (
            f"SparseConvTensor(features={tuple(self.features.shape)},"
            f" spatial_shape={self.spatial_shape}, batch_size={self.batch_size})"
        )


def check_sparse(x: Any, ndim: int | None = None) -> None:
    if not isinstance(x, SparseConvTensor):
        raise TypeError(f"The input must be a SparseConvTensor, got {type(x).__name__}.")
    if not _check_features(x.features, x.indices).is_floating_point():
        raise TypeError(f"features must be floats, got {x.features.dtype}.")
    if ndim is not None and x.indices.shape[1] != 1 + ndim:
        raise ValueError(
            f"indices must have shape (n, {1 + ndim}) for a {ndim}-D layer, got"
            f" {tuple(x.indices.shape)}."
        )


def check_aligned(tensors: Sequence[SparseConvTensor]) -> None:
    first = tensors[0].indices
    if any(x.indices is not first and not torch.equal(x.indices, first) for x in tensors):
        raise ValueError(
            "Only sparse tensors with the same indices, in one order, can be added or joined row by"
            " row. sparse_add takes any."
        )


def number_cells(places: Tensor, sizes: Sequence[int]) -> Tensor:
    """Return the positions of int64 coordinates in a row-major grid."""
    cells = places[:, 0]
    for axis in range(1, len(sizes)):
        cells = cells * sizes[axis] + places[:, axis]
    return cells


def sum_rows(features: Tensor, targets: Tensor, count: int) -> Tensor:
    """Add each row into its target. Each device has one operator that does so in a fixed order."""
    sums = features.new_zeros(count, features.shape[1])
    if features.is_cuda:
        return sums.index_put_((targets,), features, accumulate=True)
    return sums.index_add_(0, targets, features)


def _check_features(features: Any, indices: Tensor) -> Tensor:
    if not isinstance(features, Tensor):
        raise TypeError(f"features must be a Tensor, got {type(features).__name__}.")
    if features.ndim != 2 or features.shape[0] != indices.shape[0]:
        raise ValueError(
            f"features must have shape ({len(indices)}, C), with a row for each of indices, got"
            f" {tuple(features.shape)}."
        )
    return features


def _check_shape(spatial_shape: Any, indices: Tensor) -> list[int]:
    name = f"spatial_shape, for indices of shape {tuple(indices.shape)},"
    return list(check_per_axis(spatial_shape, name, indices.shape[1] - 1, _check_size))


def _check_size(value: Any, name: str) -> int:
    """Sizes are often worked out from indices or ranges, and so are tensors or floats."""
    value = value.item() if isinstance(value, Tensor) else value
    is_float = isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral)
    return check_integer(int(value) if is_float else value, name)
