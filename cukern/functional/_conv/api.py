"""The public functions conv2d, conv3d and linear, and the packing of their weights."""

import math
from collections.abc import Sequence
from typing import Any

from ..._layers.checks import check_choice, check_integer
from ..._layers.weights import PackedWeight, pack_to_keep, plan_for_call, take_bias, take_weight
from ..._runtime import begin_call
from .._checks import LAYOUTS_3D, check_layout
from .geometry import check_options
from .launch import plan_conv, plan_linear
from .weights import plan_packing

_WEIGHT_LAYOUTS = ("OIHW", "OHWI")


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int | Sequence[int]] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
    layout: str = "NCHW",
    weight_layout: str = "OIHW",
    out: Any = None,
) -> Any:
    """Correlate images with filters, as ``torch.nn.functional.conv2d`` does.

    Parameters
    ----------
    x : array of shape (N, C, H, W) or (C, H, W)
        float64, float32, float16 or bfloat16. Every other array must have the same dtype.
    weight : array of shape (O, C / groups, kH, kW), or the result of `pack_conv2d_weight`
        The filters. They are not flipped.
    bias : array of shape (O,), optional
    stride, dilation : int or (int, int), default=1
    padding : int, (int, int), ((top, bottom), (left, right)), "same" or "valid", default=0
        Pixels added on each side. "same" needs a stride of 1, and puts an odd pixel at the end.
    groups : int, default=1
        A packed weight knows its own, so it may be left out then.
    padding_mode : {"zeros", "reflect", "replicate", "circular", "symmetric"}, default="zeros"
        "reflect" mirrors about the edge pixel, and "symmetric" repeats it.
    layout : {"NCHW", "NHWC"}, default="NCHW"
        The axes of `x` and of the result.
    weight_layout : {"OIHW", "OHWI"}, default="OIHW"
        The axes of a weight that is not packed.
    out : array, optional
        Where to write the result. It may overlap the other arguments.

    Returns
    -------
    array of shape (N, O, Ho, Wo) or (O, Ho, Wo)
        Of the same kind as `x`, and on its device.

    Examples
    --------
    >>> import numpy as np
    >>> from cukern.functional import conv2d
    >>> image = np.arange(12.0).reshape(1, 3, 4)
    >>> conv2d(image, np.ones((1, 1, 2, 2)))
    array([[[10., 14., 18.],
            [26., 30., 34.]]])
    """
    options = check_options(stride, padding, dilation, padding_mode)
    groups, layout = check_integer(groups, "groups"), check_layout(layout)
    check_choice(weight_layout, "weight_layout", _WEIGHT_LAYOUTS)
    with begin_call(x) as call:
        x = call.take(x, "x")
        filters, pack = take_weight(call, weight, x.dtype, groups, weight_layout, plan_packing)
        bias = take_bias(call, bias, filters)
        shape, convolve = plan_conv(call.device, x.shape, layout, filters, options)
        y = call.output(shape, x.dtype, out, x, bias)
        convolve(call, x, pack(), bias, y)
        return call.deliver(y, out)


def conv3d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int | Sequence[int]] | str = 0,
    *,
    layout: str = "NCDHW",
    out: Any = None,
) -> Any:
    """Correlate volumes or clips with filters, as ``torch.nn.functional.conv3d`` does.

    Parameters
    ----------
    x : array of shape (N, C, D, H, W) or (C, D, H, W)
        float64, float32, float16 or bfloat16. Every other array must have the same dtype.
    weight : array of shape (O, C, kD, kH, kW)
        The filters. They are not flipped.
    bias : array of shape (O,), optional
    stride : int or (int, int, int), default=1
    padding : int, a sequence of 3, "same" or "valid", default=0
        Zeros added on each side. Each axis may have a number, or (before, after). So a causal
        3 x 3 x 3 convolution has ``padding=((2, 0), 1, 1)``.
    layout : {"NCDHW", "NDHWC"}, default="NCDHW"
        The axes of `x` and of the result.
    out : array, optional
        Where to write the result. It may overlap the other arguments.

    Returns
    -------
    array of shape (N, O, Do, Ho, Wo) or (O, Do, Ho, Wo)
        Of the same kind as `x`, and on its device.

    Examples
    --------
    >>> import numpy as np
    >>> from cukern.functional import conv3d
    >>> clip = np.arange(1.0, 5.0).reshape(1, 4, 1, 1)
    >>> conv3d(clip, np.ones((1, 1, 3, 1, 1)), padding=((2, 0), 0, 0)).ravel()
    array([1., 3., 6., 9.])
    """
    options = check_options(stride, padding, 1, axes=3)
    check_choice(layout, "layout", LAYOUTS_3D)
    with begin_call(x) as call:
        x = call.take(x, "x")
        weight = call.take(weight, "weight", x.dtype)
        filters, pack = plan_for_call(call, weight, 1, "OIDHW", plan_packing)
        bias = take_bias(call, bias, filters)
        shape, convolve = plan_conv(call.device, x.shape, layout, filters, options)
        y = call.output(shape, x.dtype, out, x, bias)
        convolve(call, x, pack(), bias, y)
        return call.deliver(y, out)


def pack_conv2d_weight(
    weight: Any, *, groups: int = 1, weight_layout: str = "OIHW"
) -> PackedWeight:
    """Prepare a weight once, for many calls of `conv2d`, which otherwise does so each time.

    Parameters
    ----------
    weight : array of shape (O, C / groups, kH, kW)
        A host array goes to the current GPU.
    groups : int, default=1
    weight_layout : {"OIHW", "OHWI"}, default="OIHW"

    Returns
    -------
    PackedWeight
        Pass it as `weight`, with any layout, stride, padding and dilation. It has the attributes
        ``shape`` (as OIHW), ``dtype`` and ``groups``.

    Examples
    --------
    >>> import numpy as np
    >>> from cukern.functional import conv2d, pack_conv2d_weight
    >>> packed = pack_conv2d_weight(np.ones((2, 1, 3, 3)))
    >>> conv2d(np.ones((1, 3, 3)), packed).ravel()
    array([9., 9.])
    """
    groups = check_integer(groups, "groups")
    check_choice(weight_layout, "weight_layout", _WEIGHT_LAYOUTS)
    return pack_to_keep(weight, groups, weight_layout, plan_packing)


def linear(x: Any, weight: Any, bias: Any = None) -> Any:
    """Return ``x @ weight.T + bias``.

    Parameters
    ----------
    x : array of shape (..., in_features)
        float64, float32, float16 or bfloat16. Every other array must have the same dtype.
    weight : array of shape (out_features, in_features)
    bias : array of shape (out_features,), optional

    Returns
    -------
    array of shape (..., out_features)
        Of the same kind as `x`, and on its device.

    Examples
    --------
    >>> from cukern.functional import linear
    >>> linear([[1.0, 2.0]], [[1.0, 1.0], [1.0, -1.0]], [0.5, 0.5])
    array([[ 3.5, -0.5]])
    """
    with begin_call(x) as call:
        x = call.take(x, "x")
        weight = call.take(weight, "weight", x.dtype)
        if len(weight.shape) != 2 or x.shape[-1:] != weight.shape[1:]:
            raise ValueError(
                "x must have shape (..., in_features) and weight (out_features, in_features), got"
                f" {x.shape} and {weight.shape}."
            )
        weight = weight.reshape(*weight.shape, 1, 1)
        filters, pack = plan_for_call(call, weight, 1, "OIHW", plan_packing)
        bias = take_bias(call, bias, filters)
        y = call.empty((*x.shape[:-1], filters.filters), x.dtype)
        plan_linear(call.device, math.prod(x.shape[:-1]), filters)(call, x, pack(), bias, y)
        return call.deliver(y)
