"""Sparse convolution layers with spconv 2's arguments and state dicts."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn import Parameter

from .._layers.checks import check_integer, check_per_axis
from ..sparse._maps.geometry import ONES, check_window
from ._containers import SparseModule
from ._links import Link, Strided, inverse_link, pointwise_link, submanifold_link
from ._ops import autocast, sparse_conv
from ._tensor import SparseConvTensor, check_sparse

Size: TypeAlias = int | Sequence[int]


class _Convolution(SparseModule):
    _is_inverse = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size,
        padding: Size,
        dilation: Size,
        groups: int,
        bias: bool,
        indice_key: str | None,
        name: str | None,
    ) -> None:
        super().__init__(name)
        self.in_channels = check_integer(in_channels, "in_channels")
        self.out_channels = check_integer(out_channels, "out_channels")
        self.kernel_size = check_window(kernel_size)[:]
        self.stride = check_per_axis(stride, "stride", 3, check_integer)
        self.padding = check_per_axis(padding, "padding", 3, partial(check_integer, least=0))
        self.dilation = check_per_axis(dilation, "dilation", 3, check_integer)
        self.groups, self.indice_key = check_integer(groups, "groups"), indice_key
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"groups={groups} must divide {in_channels=} and {out_channels=}.")
        self.weight = Parameter(torch.empty(out_channels, *self.kernel_size, in_channels // groups))
        self.bias: Parameter | None
        self.register_parameter("bias", Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias as torch's own convolutions do."""
        bound = math.prod(self.weight.shape[1:]) ** -0.5
        for parameter in self.weight, self.bias:
            if parameter is not None:
                torch.nn.init.uniform_(parameter, -bound, bound)

    @torch.compiler.disable
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        check_sparse(x)
        features, weight, bias = autocast(x.features, self.weight, self.bias)
        self._check_features(features, weight)
        if self._is_pointwise():
            link, result = pointwise_link(x)
            # spconv reads this weight's memory as (in_channels, out_channels).
            if self.groups == 1:
                weight = weight.reshape(self.in_channels, self.out_channels).T[:, None, None, None]
        else:
            link, result = self._link(x)
        inverse = self._is_inverse and link.is_strided
        result.features = sparse_conv(features, weight, bias, link.number, self.groups, inverse)
        return result

    def extra_repr(self) -> str:
        usual = {
            "stride": ONES,
            "padding": (0, 0, 0),
            "dilation": ONES,
            "groups": 1,
            "indice_key": None,
        }
        shown = [
            f"{name}={getattr(self, name)!r}"
            for name in usual
            if getattr(self, name) != usual[name]
        ]
        first = f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"
        return ", ".join([first, *shown, *["bias=False"] * (self.bias is None)])

    def _check_features(self, features: Tensor, weight: Tensor) -> None:
        """Refuse them before a map is built."""
        if features.shape[1] != self.in_channels:
            raise ValueError(
                f"features must have shape (n, {self.in_channels}), got {tuple(features.shape)}."
            )
        if features.dtype != weight.dtype:
            wanted, found = (str(each.dtype).removeprefix("torch.") for each in (features, weight))
            raise TypeError(f"weight must be {wanted}, as features is, got {found}.")

    def _is_pointwise(self) -> bool:
        return self.kernel_size == ONES

    def _link(self, x: SparseConvTensor) -> tuple[Link, SparseConvTensor]:
        raise NotImplementedError


class SubMConv3d(_Convolution):
    """A submanifold convolution: its outputs are its inputs' voxels.

    Parameters
    ----------
    in_channels, out_channels : int
    kernel_size, dilation : int or (int, int, int)
    groups : int, default=1
    bias : bool, default=True
    indice_key : str, optional
        Layers with one key share the map that the first of them builds.
    stride, padding, algo, fp32_accum, large_kernel_fast_algo, name
        Ignored. The kernel is centered on each voxel.

    Attributes
    ----------
    weight : Parameter of shape (out_channels, kD, kH, kW, in_channels / groups)
        As in spconv, a 1x1x1 layer with one group reads its memory as (in_channels, out_channels).
    bias : Parameter of shape (out_channels,), or None

    Examples
    --------
    >>> import torch
    >>> from cukern.torch import SparseConvTensor, SubMConv3d
    >>> x = SparseConvTensor(torch.ones(1, 3), torch.tensor([[0, 1, 2, 3]]), [4, 4, 4], 1)
    >>> layer = SubMConv3d(3, 8, 3, indice_key="fine")
    >>> layer(x).features.sum().backward()
    >>> layer.weight.grad.sum()
    tensor(24.)
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: object = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(in_channels, out_channels, *window, groups, bias, indice_key, name)

    def _link(self, x: SparseConvTensor) -> tuple[Link, SparseConvTensor]:
        return submanifold_link(x, self.indice_key, self.kernel_size, self.dilation)


class SparseConv3d(_Convolution, Strided):
    """A convolution with an output wherever its window holds a voxel, in sorted order.

    Parameters
    ----------
    in_channels, out_channels : int
    kernel_size, stride, padding, dilation : int or (int, int, int)
        As for ``torch.nn.Conv3d``.
    groups : int, default=1
    bias : bool, default=True
    indice_key : str, optional
        Keeps the map for a `SparseInverseConv3d`.
    record_voxel_count : bool, default=False
        Keep the most outputs so far in the buffer ``max_num_voxels_during_training``.
    algo, fp32_accum, large_kernel_fast_algo, name
        Ignored.

    Attributes
    ----------
    weight, bias
        As for `SubMConv3d`. A 1x1x1 layer with a stride of 1 and no padding is one of those.

    Examples
    --------
    >>> import torch
    >>> from cukern.torch import SparseConv3d, SparseConvTensor
    >>> x = SparseConvTensor(torch.ones(1, 3), torch.tensor([[0, 1, 2, 3]]), [4, 4, 4], 1)
    >>> SparseConv3d(3, 8, 2, stride=2)(x).indices
    tensor([[0, 0, 1, 1]], dtype=torch.int32)
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: object = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(in_channels, out_channels, *window, groups, bias, indice_key, name)
        if record_voxel_count:
            self._count_voxels()

    def _is_pointwise(self) -> bool:
        return self.kernel_size == self.stride == ONES and not any(self.padding)

    def _link(self, x: SparseConvTensor) -> tuple[Link, SparseConvTensor]:
        return self._strided_link(x)


class SparseInverseConv3d(_Convolution):
    """Runs an earlier strided layer's map backwards, onto the voxels that it read.

    Parameters
    ----------
    in_channels, out_channels : int
    kernel_size : int or (int, int, int)
        That of the earlier layer.
    indice_key : str
        That of the earlier layer, a convolution or a pooling.
    bias : bool, default=True
    algo, fp32_accum, large_kernel_fast_algo, name
        Ignored.

    Attributes
    ----------
    weight, bias
        As for `SubMConv3d`. As in spconv, a 1x1x1 layer is one of those, and leaves the grid alone.

    Examples
    --------
    >>> import torch
    >>> from cukern.torch import SparseConv3d, SparseConvTensor, SparseInverseConv3d
    >>> x = SparseConvTensor(torch.ones(1, 3), torch.tensor([[0, 1, 2, 3]]), [4, 4, 4], 1)
    >>> coarse = SparseConv3d(3, 8, 2, stride=2, indice_key="down")(x)
    >>> SparseInverseConv3d(8, 3, 2, "down")(coarse).indices
    tensor([[0, 1, 2, 3]])
    """

    _is_inverse = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        indice_key: str,
        bias: bool = True,
        algo: object = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, 1, 0, 1, 1, bias, indice_key, name)

    def _link(self, x: SparseConvTensor) -> tuple[Link, SparseConvTensor]:
        return inverse_link(x, self.indice_key, self.kernel_size)
