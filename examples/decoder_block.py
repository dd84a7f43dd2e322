"""A residual block, attention and an upsampling, as in an image decoder, with random weights.

It runs them in each dtype and prints the error against float64. With CuPy and a GPU the arrays
stay on the GPU from the first call to the last.
"""

from typing import Any

import ml_dtypes
import numpy as np

from cukern.functional import (
    attention,
    conv2d,
    group_norm,
    linear,
    pack_conv2d_weight,
    upsample_nearest,
)

CHANNELS, GROUPS, SIDE = 64, 32, 16


class Block:
    """Keeps its images as (height, width, channels), so that a pixel is also a token."""

    def __init__(self, dtype: Any, xp: Any) -> None:
        rng = np.random.default_rng(0)

        def draw(*shape: int) -> Any:
            values = rng.normal(size=(CHANNELS, *shape)) / np.sqrt(np.prod(shape))
            return xp.asarray(values.astype(dtype))

        self.convolutions = [(pack_conv2d_weight(draw(CHANNELS, 3, 3)), draw()) for _ in range(3)]
        self.projections = [draw(CHANNELS) for _ in range(3)]

    def __call__(self, x: Any) -> Any:
        hidden = x
        for layer in range(2):
            hidden = group_norm(hidden, GROUPS, activation="silu", layout="NHWC")
            hidden = self.convolve(hidden, layer)
        x = x + hidden

        tokens = group_norm(x, GROUPS, layout="NHWC").reshape(-1, CHANNELS)
        query, key, value = (linear(tokens, weight) for weight in self.projections)
        x = x + attention(query, key, value).reshape(x.shape)
        return self.convolve(upsample_nearest(x, layout="NHWC"), 2)

    def convolve(self, x: Any, layer: int) -> Any:
        return conv2d(x, *self.convolutions[layer], padding="same", layout="NHWC")


def array_library() -> Any:
    try:
        import cupy
    except ImportError:
        return np
    return cupy if cupy.is_available() else np


def main(xp: Any) -> None:
    image = np.random.default_rng(1).normal(size=(SIDE, SIDE, CHANNELS))
    exact = Block(np.float64, xp)(xp.asarray(image))
    for dtype in map(np.dtype, (np.float32, np.float16, ml_dtypes.bfloat16)):
        result = Block(dtype, xp)(xp.asarray(image.astype(dtype)))
        error = (((result.astype(np.float64) - exact) ** 2).sum() / (exact**2).sum()) ** 0.5
        print(f"{dtype.name:9} {result.shape}  relative error {float(error):.1e}")


if __name__ == "__main__":
    main(array_library())
