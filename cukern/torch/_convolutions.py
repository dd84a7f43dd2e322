"""Sparse convolution layers with spconv 2's arguments and state dicts."""

from __future__ import annotations  # The docs import this with a mock in place of torch.

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from .._layers.checks import check_integer
from ..sparse._conv.api import layer_conv
from ..sparse._conv.weights import Norm
from ._links import Link, inverse_link, pointwise_link, submanifold_link
from ._ops import SparseConv, autocast, autocast_dtype, is_cast
from ._tensor import SparseConvTensor, check_aligned, check_sparse
from ._windowed import Size, Windowed


class SparseConvolution(Windowed):
    """The base of all the sparse convolutions. Their own classes describe most parameters.

    Parameters
    ----------
    ndim : {1, 2, 3}
    in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias
    subm, transposed, inverse : bool, default=False
        Which kind of layer it is, if not a plain strided one.
    output_padding : int or sequence of int, default=0
        How many cells a transposed layer adds at the far end of its grid.
    indice_key, algo, fp32_accum, record_voxel_count, large_kernel_fast_algo, name
    act_type, act_alpha, act_beta
        spconv's fused activation. Any but none is refused: put a module after the layer.
    device, dtype
        Those of the parameters.

    Examples
    --------
    >>> from cukern.torch import SparseConvolution, SubMConv2d
    >>> isinstance(SubMConv2d(3, 8, 3), SparseConvolution)
    True
    """

    subm = transposed = inverse = False

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Size = 3,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Size = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: str | None = None,
        algo: object = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        act_type: object = None,
        act_alpha: float = 0,
        act_beta: float = 0,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.ndim, counts = ndim, record_voxel_count and not subm and not inverse
        super().__init__(kernel_size, stride, padding, dilation, indice_key, algo, counts, name)
        if subm + transposed + inverse > 1:
            raise ValueError("A layer can be only one of subm, transposed and inverse.")
        _refuse_activation(act_type)
        self.subm, self.transposed, self.inverse = subm, transposed, inverse
        self.output_padding = self._per_axis(output_padding, "output_padding", least=0)
        self.in_channels = check_integer(in_channels, "in_channels")
        self.out_channels = check_integer(out_channels, "out_channels")
        self.groups = check_integer(groups, "groups")
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"groups={groups} must divide {in_channels=} and {out_channels=}.")
        shape = out_channels, *self.kernel_size, in_channels // groups
        self.weight = Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.bias: Parameter | None
        self.register_parameter(
            "bias", Parameter(self.weight.new_empty(shape[0])) if bias else None
        )
        self.reset_parameters()

    @property
    def conv1x1(self) -> bool:
        """Whether each output reads only its own row."""
        if math.prod(self.kernel_size) > 1:
            return False
        keeps_grid = math.prod(self.stride) == 1 and not any(self.padding)
        return self.subm or (keeps_grid and not (self.transposed and any(self.output_padding)))

    def reset_parameters(self) -> None:
        """Draw the weight and the bias as torch's own convolutions do."""
        bound = math.prod(self.weight.shape[1:]) ** -0.5
        for parameter in self.weight, self.bias:
            if parameter is not None:
                torch.nn.init.uniform_(parameter, -bound, bound)

    @torch.compiler.disable
    def forward(
        self, x: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        """`add_input` is added to the result, and must have its voxels."""
        result = self._convolve(x, *self._operands(x))
        if add_input is not None:
            check_sparse(add_input)
            check_aligned([result, add_input])
            result.features = result.features + add_input.features
        return result

    def extra_repr(self) -> str:
        usual = {"stride": 1, "padding": 0, "dilation": 1}
        shown = [f"{self.in_channels}, {self.out_channels}, kernel_size={tuple(self.kernel_size)}"]
        shown += [
            f"{name}={tuple(getattr(self, name))}"
            for name, size in usual.items()
            if set(getattr(self, name)) != {size}
        ]
        shown += [f"groups={self.groups}"] * (self.groups > 1)
        shown += [f"indice_key={self.indice_key!r}"] * (self.indice_key is not None)
        return ", ".join(shown + ["bias=False"] * (self.bias is None))

    def _operands(self, x: SparseConvTensor) -> tuple[Any, ...]:
        """Return the features, weight, bias and autocast's dtype, before a map is built.

        Only the features are cast yet.
        """
        check_sparse(x, self.ndim)
        dtype = autocast_dtype(x.features)
        features, weight = autocast(x.features, dtype), self.weight
        if features.shape[1] != self.in_channels:
            raise ValueError(
                f"features must have shape (n, {self.in_channels}), got {tuple(features.shape)}."
            )
        if features.dtype != (dtype if is_cast(weight, dtype) else weight.dtype):
            wanted, found = (str(each.dtype).removeprefix("torch.") for each in (features, weight))
            raise TypeError(f"weight must be {wanted}, as features is, got {found}.")
        return features, weight, self.bias, dtype

    def _convolve(
        self,
        x: SparseConvTensor,
        features: Tensor,
        weight: Tensor,
        bias: Any,
        dtype: torch.dtype | None,
        norm: Norm | None = None,
        relu: bool = False,
    ) -> SparseConvTensor:
        """`norm` and `relu` are folded in, and need gradients to be disabled."""
        is_pointwise, layout = self.conv1x1, "ODHWI"
        neighbors, result = pointwise_link(x) if is_pointwise else self._link(x)
        if is_pointwise and self.groups == 1:
            # spconv reads this weight's memory as (in_channels, out_channels).
            weight, layout = weight.reshape(1, 1, 1, self.in_channels, self.out_channels), "DHWIO"
        elif self.ndim < 3:
            weight = weight[:, *[None] * (3 - self.ndim)]
        inverse = self.inverse and not is_pointwise
        options = self.groups, layout, inverse
        if torch.is_grad_enabled():
            arguments = features, neighbors, weight, bias, *options, dtype
            result.features = SparseConv.apply(*arguments)  # type: ignore[no-untyped-call]
        else:
            weight, bias = autocast(weight, dtype), autocast(bias, dtype)
            result.features = layer_conv(features, neighbors, weight, bias, *options, norm, relu)
        return result

    def _link(self, x: SparseConvTensor) -> Link:
        if self.subm:
            return submanifold_link(x, self.indice_key, self._window(is_subm=True))
        if self.inverse:
            return inverse_link(x, self.indice_key, tuple(self.kernel_size))
        added = tuple(self.output_padding) if self.transposed else ()
        return self._strided_link(x, self._window(False, self.transposed, added))

    def _load_weight_different_layout(self, *arguments: Any) -> None:
        """A layer that spconv pickled has this as a hook. Its weight needs no change."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        _refuse_activation(state.pop("act_type", None))
        super().__setstate__(state)  # type: ignore[no-untyped-call]


def _refuse_activation(act_type: object) -> None:
    if getattr(act_type, "value", act_type):
        raise NotImplementedError(
            f"act_type must be none, got {act_type!r}. Put the activation after the layer."
        )
