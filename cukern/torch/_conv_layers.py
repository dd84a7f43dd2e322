"""Each kind of sparse convolution, for each number of axes."""

from ._convolutions import SparseConvolution
from ._windowed import Size


class _Submanifold(SparseConvolution):
    subm = True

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
        sizes = self.ndim, in_channels, out_channels, kernel_size, stride, padding, dilation
        super().__init__(
            *sizes, groups, bias, subm=True, indice_key=indice_key, algo=algo, name=name
        )


class _Strided(SparseConvolution):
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
        sizes = self.ndim, in_channels, out_channels, kernel_size, stride, padding, dilation
        super().__init__(
            *sizes,
            groups,
            bias,
            transposed=self.transposed,
            record_voxel_count=record_voxel_count,
            indice_key=indice_key,
            algo=algo,
            name=name,
        )


class _Transposed(_Strided):
    transposed = True


class _Inverse(SparseConvolution):
    inverse = True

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
        sizes = self.ndim, in_channels, out_channels, kernel_size
        super().__init__(
            *sizes, bias=bias, inverse=True, indice_key=indice_key, algo=algo, name=name
        )


class SubMConv1d(_Submanifold):
    """`SubMConv3d` on a grid of one axis."""

    ndim = 1


class SubMConv2d(_Submanifold):
    """`SubMConv3d` on a grid of two axes."""

    ndim = 2


class SubMConv3d(_Submanifold):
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

    ndim = 3


class SubMConv4d(_Submanifold):
    """Not supported: constructing it raises. It is here for the projects that import it."""

    ndim = 4


class SparseConv1d(_Strided):
    """`SparseConv3d` on a grid of one axis."""

    ndim = 1


class SparseConv2d(_Strided):
    """`SparseConv3d` on a grid of two axes."""

    ndim = 2


class SparseConv3d(_Strided):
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

    ndim = 3


class SparseConv4d(_Strided):
    """Not supported: constructing it raises. It is here for the projects that import it."""

    ndim = 4


class SparseConvTranspose1d(_Transposed):
    """`SparseConvTranspose3d` on a grid of one axis."""

    ndim = 1


class SparseConvTranspose2d(_Transposed):
    """`SparseConvTranspose3d` on a grid of two axes."""

    ndim = 2


class SparseConvTranspose3d(_Transposed):
    """A transposed convolution, with an output in every cell that a voxel reaches, in sorted order.

    On each axis, a tap adds a voxel into ``input * stride - padding + tap * dilation``. As in
    spconv, the grid has ``(size - 1) * stride - 2 * padding + kernel_size`` cells, whatever the
    dilation.

    Parameters
    ----------
    in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias
        As for `SparseConv3d`.
    indice_key, algo, fp32_accum, record_voxel_count, large_kernel_fast_algo, name
        As for `SparseConv3d`.

    Examples
    --------
    >>> import torch
    >>> from cukern.torch import SparseConvTensor, SparseConvTranspose3d
    >>> x = SparseConvTensor(torch.ones(1, 3), torch.tensor([[0, 1, 2, 3]]), [4, 4, 4], 1)
    >>> SparseConvTranspose3d(3, 8, (1, 1, 2), stride=2)(x).indices
    tensor([[0, 2, 4, 6],
            [0, 2, 4, 7]], dtype=torch.int32)
    """

    ndim = 3


class SparseConvTranspose4d(_Transposed):
    """Not supported: constructing it raises. It is here for the projects that import it."""

    ndim = 4


class SparseInverseConv1d(_Inverse):
    """`SparseInverseConv3d` on a grid of one axis."""

    ndim = 1


class SparseInverseConv2d(_Inverse):
    """`SparseInverseConv3d` on a grid of two axes."""

    ndim = 2


class SparseInverseConv3d(_Inverse):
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

    ndim = 3


class SparseInverseConv4d(_Inverse):
    """Not supported: constructing it raises. It is here for the projects that import it."""

    ndim = 4
