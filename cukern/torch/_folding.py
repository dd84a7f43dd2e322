"""Runs a BatchNorm and a ReLU inside the convolution before them, where nothing could notice."""

import functools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..sparse._conv.weights import Norm
from ._convolutions import SparseConvolution
from ._modules import SparseBatchNorm, SparseReLU
from ._patches import has_global_hooks, is_original

#: Each class that may be folded, and the `forward` that it must still have.
_NORMS = {kind: kind.forward for kind in (nn.BatchNorm1d, SparseBatchNorm)}
_RELUS = {kind: kind.forward for kind in (nn.ReLU, SparseReLU)}
_PLAIN_TENSORS = Tensor, nn.Parameter
_CONV_FORWARD = SparseConvolution.forward
#: The code of torch's that they run.
_CODE = (
    (nn.Module, "__call__"),
    (nn.Module, "_call_impl"),
    (_BatchNorm, "forward"),
    (nn.ReLU, "forward"),
    (nn.functional, "batch_norm"),
    (nn.functional, "relu"),
)


@torch.compiler.disable
def run_folded(conv: SparseConvolution, following: list[Any], x: Any) -> tuple[Any, int]:
    """Run a convolution and the modules that fold into it. Also return how many ran in all."""
    is_ours = type(conv).__module__ == "cukern.torch"
    if not (following and is_ours and _is_plain(conv, _CONV_FORWARD) and _is_torch_plain()):
        return conv(x), 1
    features, weight, bias, dtype = conv._operands(x)
    norm = _norm_of(following[0], conv.out_channels, features)
    after = following[norm is not None :]
    relu = bool(after) and _is_plain(after[0], _RELUS.get(type(after[0])))
    result = conv._convolve(x, features, weight, bias, dtype, norm, relu)
    return result, 1 + (norm is not None) + relu


def _is_plain(module: Any, forward: object) -> bool:
    state = vars(module)
    has_hooks = state["_forward_hooks"] or state["_forward_pre_hooks"]
    return type(module).forward is forward and "forward" not in state and not has_hooks


def _is_torch_plain() -> bool:
    return not has_global_hooks() and _are_original(*[getattr(*each) for each in _CODE])


@functools.lru_cache(1)
def _are_original(*functions: Any) -> bool:
    return all(
        is_original(*place, each, [torch]) for place, each in zip(_CODE, functions, strict=True)
    )


def _norm_of(module: Any, channels: int, features: Tensor) -> Norm | None:
    """Return None if torch would do anything but scale and shift, such as raise an error."""
    if not _is_plain(module, _NORMS.get(type(module))) or module.training:
        return None
    buffers, parameters = module._buffers, module._parameters
    mean, variance = buffers.get("running_mean"), buffers.get("running_var")
    if mean is None or variance is None or "weight" not in parameters or "bias" not in parameters:
        return None
    arrays = mean, variance, parameters["weight"], parameters["bias"]
    shape, dtype, gpu = (channels,), mean.dtype, features.get_device()
    for each in arrays:
        if each is not None and not (
            type(each) in _PLAIN_TENSORS
            and each.dtype is dtype
            and each.shape == shape
            and each.get_device() == gpu
        ):
            return None
    takes_dtype = dtype is features.dtype or (dtype is torch.float32 and features.itemsize == 2)
    is_overridden = torch.overrides.has_torch_function_unary(features)
    return (
        Norm(*arrays, module.eps) if takes_dtype and not is_overridden and module.eps > 0 else None
    )
