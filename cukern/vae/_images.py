"""The public function to_uint8, which converts decoded images to bytes."""

from typing import Any

import numpy as np

from .._layers.checks import check_axes
from .._layers.elements import REALS, THREADS
from .._runtime import INT32, Kernel, begin_call
from .._runtime.signature import c_name

_TO_BYTES = Kernel("vae/to_bytes.cu", "to_bytes", REALS)


def to_uint8(images: Any) -> Any:
    """Turn decoded images into bytes, as an image library takes them.

    -1 and below give 0, and 1 and above give 255, with the rounding of diffusers in float32.

    Parameters
    ----------
    images : array of shape (..., channels, height, width)
        float64, float32, float16 or bfloat16.

    Returns
    -------
    uint8 array of shape (..., height, width, channels)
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
        if len(images.shape) < 3:
            raise ValueError(f"images must have the axes (..., C, H, W), got shape {images.shape}.")
        *leading, channels, height, width = images.shape
        check_axes((channels,), "images")
        result = call.empty((*leading, height, width, channels), np.dtype(np.uint8))
        blocks = call.device.limits.blocks(result.size, THREADS, per_multiprocessor=64)
        sizes = result.size, height * width, channels
        launch = _TO_BYTES[c_name(images.dtype)].bind(call.device, blocks, THREADS, *sizes)
        launch(call.stream, images, result, fault := call.zeros((1,), INT32))
        if not call.is_capturing() and call.download(fault).item():
            raise ValueError("images must not have NaN, which stands for no color.")
        return call.deliver(result)
