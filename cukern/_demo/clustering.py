"""k-means of digits and of a photograph's colors, beside scikit-learn's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits

from .._runtime.scope import choice
from ..cluster import GpuKMeans
from .pictures import digit_strip
from .timing import timed

_COLORS = 16
#: The cpu device fits the colors on a sample, to keep the demo short.
_CPU_PIXEL_STEP = 16

CAPTION = f"the photograph, the same in {_COLORS} colors, and the digits' centers"


def run(photograph: NDArray[Any]) -> NDArray[Any]:
    """Print a table, and return a picture as wide as two photographs."""
    heading = f"{'k-means':26}{'same labels':>12}{'inertia ratio':>15}"
    print(f"\n{heading}{'cukern':>11}{'scikit-learn':>14}")
    digits = _compare("digits", load_digits().data, 10).cluster_centers_
    pixels = photograph.reshape(-1, 3) / 255
    colors = _compare("colors", pixels[:: _CPU_PIXEL_STEP if choice()[0] == "cpu" else 1], _COLORS)
    repainted = colors.cluster_centers_[colors.predict(pixels)].reshape(photograph.shape)

    pair = np.hstack([photograph, 255 * repainted])
    return np.vstack([pair, digit_strip(digits / 16, pair.shape[1])])


def _compare(name: str, rows: NDArray[Any], n_clusters: int) -> GpuKMeans:
    ours, our_ms = timed(lambda: GpuKMeans(n_clusters, random_state=0).fit(rows))
    theirs, their_ms = timed(lambda: KMeans(n_clusters, random_state=0).fit(rows))
    case = f"{name} {len(rows)}x{rows.shape[1]} k={n_clusters}"
    same, ratio = np.mean(ours.labels_ == theirs.labels_), ours.inertia_ / theirs.inertia_
    print(f"{case:26}{same:12.1%}{ratio:15.6f}{our_ms:8.1f} ms{their_ms:11.1f} ms")
    return ours
