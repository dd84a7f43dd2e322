"""Checks latents, and decodes them a few images at a time."""

from typing import Any

import numpy as np

from ..._layers.checks import MAX_AXIS, check_choice
from ..._runtime import INT32, Array, Call, DType
from .._architecture import Architecture
from .launch import Batch
from .plan import plan_for
from .weights import Weights

#: Small images are decoded together, up to this many pixels, which fill any GPU.
_PIXELS_AT_ONCE = 2**20


def check_dtype(dtype: Any) -> DType:
    """Take a name, or a dtype of NumPy or torch."""
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    return np.dtype(check_choice(name, "dtype", ("bfloat16", "float16", "float32")))


def decode(
    call: Call,
    architecture: Architecture,
    weights: Weights,
    z: Array,
    dtype: DType,
    padding_mode: str,
) -> Array:
    """Return images of the dtype of `z`, by arithmetic in `dtype`."""
    check_choice(padding_mode, "padding_mode", ("zeros", "circular"))
    channels, zoom = architecture.latent_channels, architecture.magnification
    if len(z.shape) not in (3, 4) or z.shape[-3] != channels:
        raise ValueError(
            f"z must have shape (N, {channels}, h, w) or ({channels}, h, w), got {z.shape}. A"
            " sampler's latents go through denormalize first."
        )
    *leading, _, height, width = z.shape
    if (pixels := zoom**2 * height * width) > MAX_AXIS:
        raise ValueError(f"z gives images of {pixels:,} pixels, but the limit is {MAX_AXIS:,}.")
    capturing = call.is_capturing()
    if capturing and dtype == np.float16:
        raise ValueError(
            "A float16 decode must wait to check for overflow, so it cannot be captured in a CUDA"
            " graph. Use bfloat16."
        )

    image_shape = architecture.out_channels, zoom * height, zoom * width
    result = call.empty((*leading, *image_shape), z.dtype)
    if not result.size:
        return result
    count, faults = leading[0] if leading else 1, call.zeros((2,), INT32)
    latents, images = z.reshape(count, *z.shape[-3:]), result.reshape(count, *image_shape)
    most = max(_PIXELS_AT_ONCE // max(pixels, 32**2), 1)
    for first in range(0, count, most):
        some = slice(first, first + most)
        batch = Batch(len(latents[some]), height, width, dtype, padding_mode)
        plan_for(call.device, architecture, batch).run(
            call, weights, latents[some], images[some], faults
        )
    if not capturing:
        _raise_faults(call, faults, dtype, z.dtype)
    return result


def _raise_faults(call: Call, faults: Array, *dtypes: DType) -> None:
    in_latents, in_images = call.download(faults)
    if in_latents:
        raise ValueError("z must be finite, but has NaN or infinity.")
    if in_images and np.dtype(np.float16) in dtypes:
        raise OverflowError(
            "The decoder's values exceed the range of float16. Use bfloat16, which is as fast."
        )
    if in_images:
        raise OverflowError(
            "The images are not finite: z is far too large, or a weight is not finite."
        )
