"""NMF of handwritten digits into strokes, beside scikit-learn's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.decomposition import NMF

from ..decomposition import GpuNMF
from .pictures import digit_strip
from .timing import timed

_STROKES = 10

CAPTION = f"{_STROKES} strokes that add up to the digits"


def run(photograph: NDArray[Any]) -> NDArray[Any]:
    """Print a table, and return a picture as wide as two photographs."""
    digits = load_digits().data
    options: dict[str, Any] = {"init": "random", "tol": 1e-2, "random_state": 0}
    ours, our_ms = timed(lambda: GpuNMF(_STROKES, **options).fit(digits))
    theirs, their_ms = timed(lambda: NMF(_STROKES, **options).fit(digits))

    case = f"strokes {len(digits)}x{digits.shape[1]} k={_STROKES}"
    iterations = f"{ours.n_iter_}/{theirs.n_iter_}"
    ratio = ours.reconstruction_err_ / theirs.reconstruction_err_
    print(f"\n{'NMF':26}{'iterations':>12}{'error ratio':>15}{'cukern':>11}{'scikit-learn':>14}")
    print(f"{case:26}{iterations:>12}{ratio:15.6f}{our_ms:8.1f} ms{their_ms:11.1f} ms")
    strokes = ours.components_ / np.max(ours.components_, axis=1, keepdims=True)
    return digit_strip(strokes, 2 * photograph.shape[1])
