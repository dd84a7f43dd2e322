"""The public functions to_uint8 and from_uint8, which convert between images and bytes."""

import math
from typing import Any

from .._layers.checks import check_axes
from .._layers.elements import REALS, THREADS
from .._runtime import INT32, UINT8, Kernel, Shape, begin_call
from .._runtime.signature import c_name
from ._graph.job import check_dtype

_TO_BYTES = Kernel("vae/to_bytes.cu", "to_bytes", REALS)
_FROM_BYTES = Kernel("vae/from_bytes.cu", "from_bytes", REALS)


def to_uint8(images: Any, *, video: bool = False) -> Any:
    """Turn decoded images into bytes, as an image library takes them.

    -1 and below give 0, and 1 and above give 255, with the rounding of diffusers in float32.

    Parameters
    ----------
    images : array of shape (..., channels, height, width)
        float64, float32, float16 or bfloat16.
    video : bool, default=False
        Whether `images` are clips, of shape (..., channels, frames, height, width).

    Returns
    -------
    uint8 array of shape (..., height, width, channels) or (..., frames, height, width, channels)
        Of the same kind as `images`, and on its device.

    Raises
    ------
    ValueError
        If a value is NaN. That check waits for the GPU, so a CUDA graph leaves it out.

    Examples
    --------
    >>> from cukern.vae import to_uint8
    >>> to_uint8([[[-1.5]], [[0.0]], [[1.0]]])
    array([[[  0, 128, 255]]], dtype=uint8)
    """
    with begin_call(images) as call:
        images = call.take(images, "images")
        leading, own = _split(images.shape, "C, T, H, W" if video else "C, H, W")
        channels, *sides = own
        check_axes((channels,), "images")
        result = call.empty((*leading, *sides, channels), UINT8)
        blocks = call.device.limits.blocks(result.size, THREADS, per_multiprocessor=64)
        sizes = result.size, math.prod(sides), channels
        launch = _TO_BYTES[c_name(images.dtype)].bind(call.device, blocks, THREADS, *sizes)
        launch(call.stream, images, result, fault := call.zeros((1,), INT32))
        if not call.is_capturing() and call.download(fault).item():
            raise ValueError("images must not have NaN, which stands for no color.")
        return call.deliver(result)


def from_uint8(images: Any, *, dtype: Any = "float32", video: bool = False) -> Any:
    """Turn an image library's bytes into what an encoder takes. `to_uint8` undoes it.

    0 gives -1 and 255 gives 1, with the rounding of diffusers in float32.

    Parameters
    ----------
    images : uint8 array of shape (..., height, width, channels)
        Or a Pillow image, or a list of them.
    dtype : {"float32", "float16", "bfloat16", "float64"}, default="float32"
    video : bool, default=False
        Whether `images` are clips, of shape (..., frames, height, width, channels).

    Returns
    -------
    array of shape (..., channels, height, width) or (..., channels, frames, height, width)
        Of the same kind as `images`, and on its device.

    Examples
    --------
    >>> import numpy as np
    >>> from cukern.vae import from_uint8
    >>> from_uint8(np.array([[[0, 51, 255]]], np.uint8)).ravel()
    array([-1. , -0.6,  1. ], dtype=float32)
    """
    dtype = check_dtype(dtype, "float64")
    _check_pillow_modes(images)
    with begin_call(images) as call:
        images = call.take_bytes(images, "images")
        leading, own = _split(images.shape, "T, H, W, C" if video else "H, W, C")
        *sides, channels = own
        check_axes((channels,), "images")
        result = call.empty((*leading, channels, *sides), dtype)
        blocks = call.device.limits.blocks(result.size, THREADS, per_multiprocessor=64)
        sizes = result.size, math.prod(sides), channels
        _FROM_BYTES[c_name(dtype)].bind(call.device, blocks, THREADS, *sizes)(
            call.stream, images, result
        )
        return call.deliver(result)


def _split(shape: Shape, axes: str) -> tuple[Shape, Shape]:
    """Return the sizes before these axes, and their own."""
    if len(shape) < (count := axes.count(",") + 1):
        raise ValueError(f"images must have the axes (..., {axes}), got shape {shape}.")
    return shape[:-count], shape[-count:]


def _check_pillow_modes(images: Any) -> None:
    """The bytes of other modes, such as a palette's, CMYK or YCbCr, would pass for colors."""
    if isinstance(images, list | tuple):
        for each in images:
            _check_pillow_modes(each)
    elif hasattr(images, "getbands") and images.mode not in ("RGB", "RGBA"):
        raise ValueError(
            f"images has a Pillow image of mode {images.mode}. Call its convert('RGB')."
        )
