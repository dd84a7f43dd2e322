"""The functions that only map or move values: silu, upsample_nearest and im2col."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._layers.checks import check_axes
from .._layers.elements import REALS, THREADS, VECTORS, full_vector, vector_within
from .._runtime import Bound, Device, DType, Kernel, Shape, begin_call, cached_plan, ceil_div
from .._runtime.signature import c_name
from ._checks import Pair, check_images, check_layout, check_pair
from ._conv.geometry import ConvOptions, check_options, lay_out

_SILU = Kernel("functional/silu.cu", "silu", REALS)
_UPSAMPLE = Kernel("functional/upsample.cu", "upsample", VECTORS)
_IM2COL = Kernel("functional/im2col.cu", "im2col", VECTORS)

_SILU_BATCH = 2
#: Short-lived blocks keep the GPU's writes close together, which memory serves fastest.
_MANY_BLOCKS = 2**16


class _Slice(NamedTuple):
    first: int
    step: int
    length: int


def silu(x: Any, *, out: Any = None) -> Any:
    """Return ``x / (1 + exp(-x))``.

    Parameters
    ----------
    x : array of any shape
        float64, float32, float16 or bfloat16.
    out : array, optional
        Where to write the result. ``out=x`` works in place.

    Returns
    -------
    array
        Of the same kind, shape and dtype as `x`, and on its device.

    Examples
    --------
    >>> from cukern.functional import silu
    >>> silu([-1.0, 0.0, 2.0]).round(4)
    array([-0.2689,  0.    ,  1.7616])
    """
    with begin_call(x) as call:
        x = call.take(x, "x")
        y = call.output(x.shape, x.dtype, out, x, in_place=True)
        _plan_silu(call.device, x.size, x.dtype)(call.stream, x, y)
        return call.deliver(y, out)


def upsample_nearest(
    x: Any, scale_factor: float | Sequence[float] = 2, *, layout: str = "NCHW", out: Any = None
) -> Any:
    """Repeat each pixel.

    Parameters
    ----------
    x : array of shape (N, C, H, W) or (C, H, W)
        float64, float32, float16 or bfloat16.
    scale_factor : whole number, or a pair of them, default=2
        How many times each row, and each column, is repeated.
    layout : {"NCHW", "NHWC"}, default="NCHW"
        The axes of `x` and of the result.
    out : array, optional
        Where to write the result.

    Returns
    -------
    array
        Of the same kind and dtype as `x`, and on its device.

    Examples
    --------
    >>> from cukern.functional import upsample_nearest
    >>> upsample_nearest([[[1.0, 2.0]]])
    array([[[1., 1., 2., 2.],
            [1., 1., 2., 2.]]])
    """
    factors, layout = check_pair(_as_whole(scale_factor), "scale_factor"), check_layout(layout)
    with begin_call(x) as call:
        x = call.take(x, "x")
        shape, repeat = _plan_upsample(call.device, x.shape, x.dtype, layout, factors)
        y = call.output(shape, x.dtype, out, x)
        repeat(call.stream, x, y)
        return call.deliver(y, out)


def im2col(
    x: Any,
    kernel_size: int | Sequence[int],
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int | Sequence[int]] | str = 0,
    dilation: int | Sequence[int] = 1,
    layout: str = "NCHW",
    rows: slice | None = None,
) -> Any:
    """Return the patches that a convolution would multiply, one to a row.

    A patch is in (kH, kW, C) order, as a filter of an OHWI weight is.

    Parameters
    ----------
    x : array of shape (N, C, H, W) or (C, H, W)
        float64, float32, float16 or bfloat16.
    kernel_size : int or (int, int)
    stride, padding, dilation, layout
        As in `conv2d`. The padding is zeros.
    rows : slice, optional
        Which of each image's patches to make, so that a large image can be taken in parts.

    Returns
    -------
    array of shape (N, Ho * Wo, kH * kW * C) or (Ho * Wo, kH * kW * C)
        Of the same kind and dtype as `x`, and on its device.

    Examples
    --------
    >>> import numpy as np
    >>> from cukern.functional import im2col
    >>> im2col(np.arange(6.0).reshape(1, 2, 3), 2)
    array([[0., 1., 3., 4.],
           [1., 2., 4., 5.]])
    """
    taps, options = check_pair(kernel_size, "kernel_size"), check_options(stride, padding, dilation)
    layout, bounds = check_layout(layout), _check_slice(slice(None) if rows is None else rows)
    with begin_call(x) as call:
        x = call.take(x, "x")
        shape, copy = _plan_im2col(call.device, x.shape, x.dtype, layout, taps, options, bounds)
        patches = call.empty(shape, x.dtype)
        copy(call.stream, x, patches)
        return call.deliver(patches)


def _as_whole(value: Any) -> Any:
    """Turn 2.0 into 2, since PyTorch's users give scale factors as floats."""
    if isinstance(value, (tuple, list)):
        return tuple(map(_as_whole, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _check_slice(rows: Any) -> tuple[int | None, ...]:
    try:
        slice.indices(rows, 0)
    except (TypeError, ValueError) as error:
        raise type(error)(f"rows must be a slice of integers, got {rows!r}: {error}.") from None
    return tuple(None if end is None else int(end) for end in (rows.start, rows.stop, rows.step))


@cached_plan
def _plan_silu(device: Device, count: int, dtype: DType) -> Bound:
    blocks = ceil_div(count, THREADS * _SILU_BATCH * full_vector(dtype))
    return _SILU[c_name(dtype)].bind(device, blocks, THREADS, count)


@cached_plan
def _plan_upsample(
    device: Device, shape: Shape, dtype: DType, layout: str, factors: Pair
) -> tuple[Shape, Bound]:
    x = check_images(shape, layout)
    y = x._replace(height=x.height * factors[0], width=x.width * factors[1])
    check_axes((y.height, y.width), "The result")
    planes, channels = (x.batch, x.channels) if x.channels_last else (x.batch * x.channels, 1)
    vector = vector_within(y.width if channels == 1 else channels, dtype)
    items = planes * x.height * y.width * channels // vector
    blocks = device.limits.blocks(items, THREADS, per_multiprocessor=_MANY_BLOCKS)
    kernel = _UPSAMPLE[c_name(dtype), vector]
    return y.shape, kernel.bind(
        device, blocks, THREADS, planes * x.height, x.width, channels, *factors
    )


@cached_plan
def _plan_im2col(
    device: Device,
    shape: Shape,
    dtype: DType,
    layout: str,
    taps: Pair,
    options: ConvOptions,
    bounds: tuple[int | None, ...],
) -> tuple[Shape, Bound]:
    x = check_images(shape, layout)
    conv = lay_out(x, taps, options)
    rows = range(conv.height.outputs * conv.width.outputs)[slice(*bounds)]
    vector, depth = vector_within(x.channels, dtype), conv.taps * x.channels
    items = x.batch * len(rows) * depth // vector
    blocks = device.limits.blocks(items, THREADS, per_multiprocessor=_MANY_BLOCKS)
    wanted = _Slice(rows.start, rows.step if len(rows) > 1 else 1, len(rows))
    launch = _IM2COL[c_name(dtype), vector].bind(device, blocks, THREADS, conv, wanted)
    return (x.batch, len(rows), depth) if x.batched else (len(rows), depth), launch
