"""Convolution, normalization and attention, with the argument order of ``torch.nn.functional``."""

from ._attention import attention
from ._conv import conv2d, linear, pack_conv2d_weight
from ._norm import group_norm
from ._pixels import im2col, silu, upsample_nearest

__all__ = [
    "attention",
    "conv2d",
    "group_norm",
    "im2col",
    "linear",
    "pack_conv2d_weight",
    "silu",
    "upsample_nearest",
]
