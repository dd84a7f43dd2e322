"""Draws small images large."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def digit_strip(ink: NDArray[Any], width: int) -> NDArray[Any]:
    """Set 8 x 8 images, with values from 0 to 1, side by side in RGB."""
    strip = np.hstack(list(255 - 255 * ink.reshape(-1, 8, 8)))
    strip = np.pad(strip, ((1, 1), (0, 0)), constant_values=255)
    zoom = width // strip.shape[1]
    return np.kron(strip[:, :, None], np.ones((zoom, zoom, 3)))
