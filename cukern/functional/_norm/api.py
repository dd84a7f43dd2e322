"""The public functions group_norm and rms_norm."""

from typing import Any

from ..._layers.checks import check_choice, check_integer, check_per_channel, check_real
from ..._runtime import begin_call
from .._checks import LAYOUTS_2D, LAYOUTS_3D, check_layout
from .group import plan_group_norm
from .rms import plan_rms_norm


def group_norm(
    x: Any,
    num_groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *,
    activation: str | None = None,
    layout: str = "NCHW",
    out: Any = None,
) -> Any:
    """Normalize each group of each image's channels to a mean of 0 and a variance of 1.

    The mean and the population variance are found in float64.

    Parameters
    ----------
    x : array of shape (N, C, H, W) or (C, H, W)
        float64, float32, float16 or bfloat16. Every other array must have the same dtype.
    num_groups : int
        It must divide C. A group's channels are consecutive.
    weight, bias : arrays of shape (C,), optional
        Each normalized channel is multiplied by its weight, and its bias is added.
    eps : float, default=1e-5
        Added to the variance.
    activation : {"silu"}, optional
        Applied last, in the same pass and before rounding.
    layout : {"NCHW", "NHWC"}, default="NCHW"
        The axes of `x` and of the result.
    out : array, optional
        Where to write the result. ``out=x`` works in place.

    Returns
    -------
    array
        Of the same kind, shape and dtype as `x`, and on its device.

    Examples
    --------
    >>> from cukern.functional import group_norm
    >>> group_norm([[[1.0, 3.0]], [[10.0, 50.0]]], 2, eps=0.0)
    array([[[-1.,  1.]],
    <BLANKLINE>
           [[-1.,  1.]]])
    """
    groups, eps = check_integer(num_groups, "num_groups"), check_real(eps, "eps", 0)
    activate, layout = _check_activation(activation), check_layout(layout)
    with begin_call(x) as call:
        x = call.take(x, "x")
        weight = None if weight is None else call.take(weight, "weight", x.dtype)
        bias = None if bias is None else call.take(bias, "bias", x.dtype)
        plan = plan_group_norm(call.device, x.shape, x.dtype, layout, groups, eps, activate)
        check_per_channel(weight, "weight", plan.channels)
        check_per_channel(bias, "bias", plan.channels)
        y = call.output(x.shape, x.dtype, out, x, weight, bias, in_place=True)
        plan.run(call, x, weight, bias, y)
        return call.deliver(y, out)


def rms_norm(
    x: Any,
    weight: Any = None,
    eps: float = 1e-12,
    *,
    activation: str | None = None,
    layout: str | None = None,
    out: Any = None,
) -> Any:
    """Scale each pixel so that its channels have a root mean square of 1.

    This is ``torch.nn.functional.normalize(x, dim=1, eps=eps) * sqrt(C) * weight``, the norm of
    Wan's and Qwen-Image's VAEs. No square overflows or underflows.

    Parameters
    ----------
    x : array of shape (N, C, H, W) or (N, C, D, H, W)
        float64, float32, float16 or bfloat16. The batch axis is optional.
    weight : array of shape (C,), optional
        Of the same dtype. Each normalized channel is multiplied by its weight.
    eps : float, default=1e-12
        The least L2 norm that a pixel is divided by. Unlike that of ``torch.nn.RMSNorm``, it is
        not added to the mean square.
    activation : {"silu"}, optional
        Applied last, in the same pass and before rounding.
    layout : {"NCHW", "NHWC", "NCDHW", "NDHWC"}, optional
        The axes of `x` and of the result. By default "NCDHW" for five axes, and else "NCHW".
    out : array, optional
        Where to write the result. ``out=x`` works in place.

    Returns
    -------
    array
        Of the same kind, shape and dtype as `x`, and on its device.

    Examples
    --------
    >>> from cukern.functional import rms_norm
    >>> rms_norm([[[1.0]], [[-7.0]]]).ravel()
    array([ 0.2, -1.4])
    """
    eps, activate = check_real(eps, "eps", 0), _check_activation(activation)
    if layout is not None:
        check_choice(layout, "layout", LAYOUTS_2D + LAYOUTS_3D)
    with begin_call(x) as call:
        x = call.take(x, "x")
        weight = None if weight is None else call.take(weight, "weight", x.dtype)
        layout = layout or ("NCDHW" if len(x.shape) >= 5 else "NCHW")
        channels, normalize = plan_rms_norm(call.device, x.shape, x.dtype, layout, eps, activate)
        check_per_channel(weight, "weight", channels)
        y = call.output(x.shape, x.dtype, out, x, weight, in_place=True)
        normalize(call.stream, x, weight, y)
        return call.deliver(y, out)


def _check_activation(activation: Any) -> bool:
    return activation is not None and bool(check_choice(activation, "activation", ("silu",)))
