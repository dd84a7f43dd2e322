"""spconv's voxel generators, which keep a capped number of points in each voxel."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._layers.checks import check_integer, check_per_axis, check_real
from ._tensor import number_cells

#: float32 tells the cells of an axis apart up to here.
_MOST_SIDE = 2**24


class PointToVoxel:
    """Puts points into the voxels of a bounded grid, as spconv's CPU build does on any device.

    Voxels are numbered by their first point. Those past `max_num_voxels` are dropped, and so are a
    voxel's points past `max_num_points_per_voxel`, and points that are outside the range or NaN.
    A point's cell is ``floor((point - least) / size)`` in float32, or in float64 for such points.

    Parameters
    ----------
    vsize_xyz : sequence of float
        A voxel's size on each axis.
    coors_range_xyz : sequence of float
        The least coordinate on each axis, and then the greatest, which is outside.
    num_point_features : int
        A point's columns. Its coordinates come first.
    max_num_voxels, max_num_points_per_voxel : int
    device : torch.device, default="cpu"
        Where the points will be. On the host it uses no GPU, so it suits a data loader's workers.

    Attributes
    ----------
    vsize, coors_range, grid_size : list
        With the axes reversed, as (z, y, x).

    Examples
    --------
    >>> import torch
    >>> from cukern.torch import PointToVoxel
    >>> generate = PointToVoxel([1, 1], [0, 0, 4, 4], 2, 100, 5)
    >>> voxels, indices, counts = generate(torch.tensor([[3.5, 0.5], [1.0, 2.0], [3.0, 0.0]]))
    >>> indices.tolist(), counts.tolist()
    ([[0, 3], [2, 1]], [2, 1])
    """

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: Any = "cpu",
    ) -> None:
        self.ndim, self.device = (
            check_integer(len(vsize_xyz), "len(vsize_xyz)"),
            torch.device(device),
        )
        sizes = np.array(check_per_axis(vsize_xyz, "vsize_xyz", self.ndim, check_real), np.float32)
        edges = check_per_axis(coors_range_xyz, "coors_range_xyz", 2 * self.ndim, check_real)
        least, greatest = np.array(edges, np.float32).reshape(2, -1)
        if sizes.min() <= 0:
            raise ValueError(f"vsize_xyz must be positive, got {vsize_xyz!r}.")
        self.vsize = sizes[::-1].tolist()
        self.coors_range = [*least[::-1].tolist(), *greatest[::-1].tolist()]
        self.grid_size = [math.floor(float(each) + 0.5) for each in (greatest - least) / sizes][
            ::-1
        ]
        if (
            not all(1 <= side <= _MOST_SIDE for side in self.grid_size)
            or math.prod(self.grid_size) >> 63
        ):
            raise ValueError(
                f"The range must span from 1 to {_MOST_SIDE:,} voxels on each axis, and under 2**63"
                f" in all, got {self.grid_size[::-1]}."
            )
        self.num_point_features = check_integer(num_point_features, "num_point_features", self.ndim)
        self.max_num_voxels = check_integer(max_num_voxels, "max_num_voxels")
        self.max_num_points_per_voxel = check_integer(
            max_num_points_per_voxel, "max_num_points_per_voxel"
        )

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the first three results of `generate_voxel_with_id`."""
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Find the voxels of a point cloud.

        Parameters
        ----------
        pc : Tensor of shape (n_points, num_point_features)
        clear_voxels : bool, default=True
            It has no effect: the results are always new.
        empty_mean : bool, default=False
            Pad each voxel with the mean of its points, and not with zeros.

        Returns
        -------
        voxels : float32 Tensor of shape (n, max_num_points_per_voxel, num_point_features)
        indices : int32 Tensor of shape (n, ndim)
            With the axes reversed, as (z, y, x).
        counts : int32 Tensor of shape (n,)
        ids : int64 Tensor of shape (n_points,)
            Each point's voxel, even if that was full, or -1 if it has none.
        """
        pc = self._checked(pc)
        rows, cells, keys = self._locate(pc)
        keys, order = keys.sort(stable=True)
        _, groups, sizes = torch.unique_consecutive(keys, return_inverse=True, return_counts=True)
        rows, starts = rows.take(order), sizes.cumsum(0) - sizes
        kept = rows[starts].argsort()[: self.max_num_voxels]
        starts, counts = starts[kept], sizes[kept].clamp(max=self.max_num_points_per_voxel)

        numbers, ids = torch.full_like(sizes, -1), rows.new_full((len(pc),), -1)
        numbers[kept] = torch.arange(len(kept), device=pc.device)
        ids.index_copy_(0, rows, numbers.take(groups))

        slots = torch.arange(self.max_num_points_per_voxel, device=pc.device)
        is_filled = slots < counts[:, None]
        sources = rows.take((starts[:, None] + slots).clamp(max=len(rows) - 1)).where(
            is_filled, len(pc)
        )
        padded = torch.nn.functional.pad(pc.float(), (0, 0, 0, 1))
        voxels = padded.index_select(0, sources.flatten()).view(*sources.shape, pc.shape[1])
        if empty_mean:
            voxels = voxels.where(is_filled[..., None], (voxels.sum(1) / counts[:, None])[:, None])
        return voxels, cells[:, rows[starts]].T.int().contiguous(), counts.int(), ids

    def _checked(self, pc: Any) -> Tensor:
        if not isinstance(pc, Tensor) or not pc.is_floating_point():
            found = pc.dtype if isinstance(pc, Tensor) else type(pc).__name__
            raise TypeError(f"The points must be a Tensor of floats, got {found}.")
        if pc.shape[1:] != (self.num_point_features,):
            raise ValueError(
                f"The points must have shape (n, {self.num_point_features}), got {tuple(pc.shape)}."
            )
        if pc.device.type != self.device.type:
            raise ValueError(f"The points must be on {self.device}, got some on {pc.device}.")
        return pc.detach() if pc.itemsize >= 4 else pc.detach().float()

    def _locate(self, pc: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the rows that lie in the grid, every row's cell by axis, and those rows' keys."""
        grid = pc.new_tensor([self.coors_range[: self.ndim], self.vsize, self.grid_size])
        least, sizes, sides = grid[..., None]
        cells = torch.stack(pc.unbind(1)[: self.ndim][::-1]).sub_(least).div_(sizes).floor_()
        rows = (torch.minimum(cells, sides - 1 - cells).amin(0) >= 0).nonzero()[:, 0]
        return rows, cells, number_cells(cells.long().T, self.grid_size).take(rows)


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    """Give each point the features of its voxel, or `invalid_value` if its id is -1."""
    if ((pc_voxel_id < -1) | (pc_voxel_id >= len(seg_res_features))).any():
        raise ValueError(f"pc_voxel_id must be -1 or less than {len(seg_res_features)}.")
    filler = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([seg_res_features, filler])[pc_voxel_id.to(seg_res_features.device)]


class HostArray:
    """What data loaders use of a ``cumm.tensorview.Tensor``."""

    def __init__(self, values: NDArray[Any]) -> None:
        self._values, self.shape = values, list(values.shape)

    def numpy(self) -> NDArray[Any]:
        return self._values.copy()

    def numpy_view(self) -> NDArray[Any]:
        return self._values


class Point2VoxelCPU:
    """`PointToVoxel` for cumm's arrays, as ``spconv.utils`` has it."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        limits = num_point_features, max_num_voxels, max_num_points_per_voxel
        self._generate = PointToVoxel(vsize_xyz, coors_range_xyz, *limits)
        self.grid_size = self._generate.grid_size

    def point_to_voxel(self, points: Any, clear_voxels: bool = True) -> tuple[HostArray, ...]:
        return self._voxelize(points, empty_mean=False)

    def point_to_voxel_empty_mean(
        self, points: Any, clear_voxels: bool = True
    ) -> tuple[HostArray, ...]:
        return self._voxelize(points, empty_mean=True)

    def _voxelize(self, points: Any, *, empty_mean: bool) -> tuple[HostArray, ...]:
        results = self._generate(torch.from_numpy(points.numpy()), empty_mean=empty_mean)
        return tuple(HostArray(each.numpy()) for each in results)
