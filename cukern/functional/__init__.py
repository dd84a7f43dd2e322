"""Convolution, normalization and attention, with the argument order of ``torch.nn.functional``."""

from ._attention.api import attention
from ._conv.api import conv2d, conv3d, linear, pack_conv2d_weight
from ._norm.api import group_norm, rms_norm
from ._pixels import im2col, silu, upsample_nearest

__all__ = [
    "attention",
    "conv2d",
    "conv3d",
    "group_norm",
    "im2col",
    "linear",
    "pack_conv2d_weight",
    "rms_norm",
    "silu",
    "upsample_nearest",
]
