"""Filters a photograph with conv2d, beside scipy.ndimage."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..functional import conv2d
from .timing import print_error, timed

CAPTION = "the photograph out of focus, and its edges"


def run(photograph: NDArray[Any]) -> NDArray[Any]:
    """Print a table, and return a picture as wide as two photographs."""
    print(f"\n{'conv2d':26}{'relative error':>27}{'cukern':>11}{'SciPy':>14}")
    image = photograph.astype(np.float32)
    disk = np.hypot(*np.mgrid[-7:8, -7:8]) <= 7
    sobel = np.outer([1, 2, 1], [-1, 0, 1]) / 4
    blurred = _compare("defocus", image, disk / disk.sum())
    edges = np.hypot(_compare("x-slope", image, sobel), _compare("y-slope", image, sobel.T))
    return np.hstack([blurred, 255 - edges])


def _compare(name: str, image: NDArray[Any], taps: NDArray[Any]) -> Any:
    """Filter each color by itself."""
    weight = np.tile(taps.astype(np.float32), (3, 1, 1, 1))
    options: dict[str, Any] = {"padding": "same", "padding_mode": "symmetric", "layout": "NHWC"}
    ours, our_ms = timed(lambda: conv2d(image, weight, groups=3, **options))
    theirs, their_ms = timed(lambda: ndimage.correlate(image, taps[:, :, None], np.float64))
    case = f"{name} {image.shape[0]}x{image.shape[1]} by {len(taps)}x{len(taps)}"
    print_error(case, ours, theirs, our_ms, their_ms)
    return ours
