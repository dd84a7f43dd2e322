"""Sparse pooling layers with spconv 2's arguments."""

import torch
from torch import Tensor

from ..sparse._pool import Pooling
from ._modules import SparseModule
from ._ops import SparsePool
from ._tensor import SparseConvTensor, check_sparse
from ._windowed import Size, Windowed


class _Pooling(Windowed):
    _pooling: Pooling

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        indice_key: str | None = None,
        algo: object = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        window = kernel_size, kernel_size if stride is None else stride, padding, dilation
        super().__init__(*window, indice_key, algo, record_voxel_count, name)

    @torch.compiler.disable
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        check_sparse(x, self.ndim)
        neighbors, result = self._strided_link(x, self._window())
        result.features = SparsePool.apply(x.features, neighbors, self._pooling)  # type: ignore[no-untyped-call]
        return result

    def extra_repr(self) -> str:
        names = "kernel_size", "stride", "padding", "dilation"
        return ", ".join(f"{name}={tuple(getattr(self, name))}" for name in names)


class _MaxPooling(_Pooling):
    _pooling = Pooling.MAX_WITH_ZERO


class _AvgPooling(_Pooling):
    _pooling = Pooling.MEAN


class SparseMaxPool1d(_MaxPooling):
    """`SparseMaxPool3d` on a grid of one axis."""

    ndim = 1


class SparseMaxPool2d(_MaxPooling):
    """`SparseMaxPool3d` on a grid of two axes."""

    ndim = 2


class SparseMaxPool3d(_MaxPooling):
    """The maximum of the voxels in each window that holds one, and of zero, as in spconv.

    Every input that equals the maximum gets the whole of its gradient.

    Parameters
    ----------
    kernel_size, stride, padding, dilation : int or (int, int, int)
        As for ``torch.nn.MaxPool3d``. The stride is by default the kernel's size.
    indice_key, record_voxel_count
        As for `SparseConv3d`.
    algo, name
        Ignored.

    Examples
    --------
    >>> import torch
    >>> from cukern.torch import SparseConvTensor, SparseMaxPool3d
    >>> features, indices = torch.tensor([[1.0, -1.0], [3.0, -3.0]]), torch.eye(4, dtype=int)[2:]
    >>> SparseMaxPool3d(2)(SparseConvTensor(features, indices, [2, 2, 2], 1)).features
    tensor([[3., 0.]])
    """

    ndim = 3


class SparseMaxPool4d(_MaxPooling):
    """Not supported: constructing it raises. It is here for the projects that import it."""

    ndim = 4


class SparseAvgPool1d(_AvgPooling):
    """`SparseAvgPool3d` on a grid of one axis."""

    ndim = 1


class SparseAvgPool2d(_AvgPooling):
    """`SparseAvgPool3d` on a grid of two axes."""

    ndim = 2


class SparseAvgPool3d(_AvgPooling):
    """The mean of the voxels in each window that holds one. Empty cells do not count.

    Parameters
    ----------
    kernel_size, stride, padding, dilation, indice_key, algo, record_voxel_count, name
        As for `SparseMaxPool3d`.

    Examples
    --------
    >>> import torch
    >>> from cukern.torch import SparseAvgPool3d, SparseConvTensor
    >>> features, indices = torch.tensor([[1.0, -1.0], [3.0, -3.0]]), torch.eye(4, dtype=int)[2:]
    >>> SparseAvgPool3d(2)(SparseConvTensor(features, indices, [2, 2, 2], 1)).features
    tensor([[ 2., -2.]])
    """

    ndim = 3


class _GlobalPooling(SparseModule):
    @torch.compiler.disable
    def forward(self, x: SparseConvTensor) -> Tensor:
        check_sparse(x)
        batches, order = x.indices[:, 0].to(x.features.device).sort(stable=True)
        numbers = torch.arange(x.batch_size + 1, dtype=batches.dtype, device=batches.device)
        starts = torch.searchsorted(batches, numbers).tolist()
        if starts[0] > 0 or starts[-1] < len(batches):
            raise ValueError(
                f"indices must have batches from 0 to {x.batch_size - 1}, got some from"
                f" {int(batches[0])} to {int(batches[-1])}."
            )
        scenes = x.features[order].tensor_split(starts[1:-1])
        return torch.stack([self._reduce(rows) if len(rows) else rows.sum(0) for rows in scenes])

    def _reduce(self, rows: Tensor) -> Tensor:
        raise NotImplementedError


class SparseGlobalMaxPool(_GlobalPooling):
    """The maximum of each scene's rows, as a dense (batch, C). An empty scene gets zeros.

    Parameters
    ----------
    name : str, optional

    Examples
    --------
    >>> import torch
    >>> from cukern.torch import SparseConvTensor, SparseGlobalMaxPool
    >>> features, indices = torch.tensor([[1.0, -1.0], [3.0, -3.0]]), torch.eye(4, dtype=int)[2:]
    >>> SparseGlobalMaxPool()(SparseConvTensor(features, indices, [2, 2, 2], 1))
    tensor([[ 3., -1.]])
    """

    def _reduce(self, rows: Tensor) -> Tensor:
        return rows.max(0).values


class SparseGlobalAvgPool(_GlobalPooling):
    """`SparseGlobalMaxPool` with the mean in place of the maximum."""

    def _reduce(self, rows: Tensor) -> Tensor:
        return rows.mean(0)
