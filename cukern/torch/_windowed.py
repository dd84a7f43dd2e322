"""What convolutions and poolings share: a window, and the map that it makes."""

from collections.abc import Sequence
from enum import Enum
from typing import Any, TypeAlias

import torch

from .._layers.checks import check_integer
from .._runtime import Shape
from ..sparse._maps.geometry import check_axes_of, check_window
from ._indice_data import Window
from ._links import Link, strided_link
from ._modules import SparseModule
from ._tensor import SparseConvTensor

Size: TypeAlias = int | Sequence[int]

_MOST_VOXELS = "max_num_voxels_during_training"


class ConvAlgo(Enum):
    """spconv's choice of kernel, which layers accept as `algo`. cukern has one for all three.

    Examples
    --------
    >>> from cukern.torch import ConvAlgo, SubMConv3d
    >>> SubMConv3d(3, 8, 3, algo=ConvAlgo.Native).algo
    <ConvAlgo.Native: 0>
    """

    Native, MaskImplicitGemm, MaskSplitImplicitGemm = range(3)


class Windowed(SparseModule):
    ndim: int
    algo: object = None

    def __init__(
        self,
        kernel_size: Size,
        stride: Size,
        padding: Size,
        dilation: Size,
        indice_key: str | None,
        algo: object,
        record_voxel_count: bool,
        name: str | None,
    ) -> None:
        super().__init__(name)
        if check_integer(self.ndim, "ndim") > 3:
            raise NotImplementedError(
                f"{type(self).__name__} has {self.ndim} axes, but cukern's layers have up to 3."
            )
        self.kernel_size = list(check_window(kernel_size, ndim=self.ndim)[-self.ndim :])
        self.stride = self._per_axis(stride, "stride")
        self.padding = self._per_axis(padding, "padding", least=0)
        self.dilation = self._per_axis(dilation, "dilation")
        self.indice_key = indice_key
        self.algo = ConvAlgo.MaskImplicitGemm if algo is None else algo
        if record_voxel_count:
            self.register_buffer(_MOST_VOXELS, torch.zeros(1, dtype=torch.int32))

    def _per_axis(self, value: Size, name: str, least: int = 1) -> list[int]:
        return list(check_axes_of(value, name, self.ndim, least)[-self.ndim :])

    def _window(self, is_subm: bool = False, transposed: bool = False, added: Shape = ()) -> Window:
        sizes = (*self.kernel_size,), (*self.stride,), (*self.padding,), (*self.dilation,)
        return Window._make((*sizes, is_subm, transposed, added))

    def _strided_link(self, x: SparseConvTensor, window: Window) -> Link:
        neighbors, result = strided_link(x, self.indice_key, window)
        if (most := self._buffers.get(_MOST_VOXELS)) is not None:
            most.clamp_(min=neighbors.n_outputs)
        return neighbors, result

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any, **named: Any) -> None:
        if _MOST_VOXELS in self._buffers:
            state_dict.setdefault(prefix + _MOST_VOXELS, torch.zeros(1, dtype=torch.int32))
        super()._load_from_state_dict(state_dict, prefix, *rest, **named)
