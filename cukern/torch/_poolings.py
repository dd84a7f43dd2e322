"""Sparse pooling layers with spconv 2's arguments."""

from collections.abc import Sequence

import torch

from ..sparse._maps.geometry import check_striding
from ..sparse._pool import Pooling
from ._links import Strided
from ._ops import sparse_pool
from ._tensor import SparseConvTensor, check_sparse


class _Pooling(Strided):
    _pooling: Pooling

    def __init__(
        self,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        indice_key: str | None = None,
        algo: object = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        stride = kernel_size if stride is None else stride
        window, self.stride, self.padding, self.dilation, _ = check_striding(
            kernel_size, stride, padding, dilation, None
        )
        self.kernel_size, self.indice_key = window[:], indice_key
        if record_voxel_count:
            self._count_voxels()

    @torch.compiler.disable
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        check_sparse(x)
        link, result = self._strided_link(x)
        result.features = sparse_pool(x.features, link.number, self._pooling.value)
        return result

    def extra_repr(self) -> str:
        names = "kernel_size", "stride", "padding", "dilation"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


class SparseMaxPool3d(_Pooling):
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

    _pooling = Pooling.MAX_WITH_ZERO


class SparseAvgPool3d(_Pooling):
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

    _pooling = Pooling.MEAN
