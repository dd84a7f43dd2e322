"""Finds similar digits and scores their classes, beside scikit-learn."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestNeighbors

from ..cluster import nearest_centers
from ..metrics import silhouette_score
from .pictures import digit_strip
from .timing import print_error, timed

_QUERIES, _NEAREST, _SCORED = 100, 9, 600

CAPTION = f"a digit, and the {_NEAREST} that are most like it"


def run(photograph: NDArray[Any]) -> NDArray[Any]:
    """Print a table, and return a picture as wide as two photographs."""
    print(f"\n{'search':26}{'relative error':>27}{'cukern':>11}{'scikit-learn':>14}")
    digits, classes = load_digits(return_X_y=True)
    queries, known = digits[:_QUERIES], digits[_QUERIES:]
    (nearest, ours), our_ms = timed(
        lambda: nearest_centers(queries, known, _NEAREST, return_distance=True)
    )
    (theirs, _), their_ms = timed(
        lambda: NearestNeighbors().fit(known).kneighbors(queries, _NEAREST)
    )
    print_error(f"nearest {_NEAREST} of {len(known)} digits", ours, theirs, our_ms, their_ms)

    labeled = digits[:_SCORED], classes[:_SCORED]
    ours, our_ms = timed(lambda: silhouette_score(*labeled))
    theirs, their_ms = timed(lambda: metrics.silhouette_score(*labeled))
    print_error(f"silhouette of {_SCORED} digits", ours, theirs, our_ms, their_ms)
    return digit_strip(np.vstack([queries[3], known[nearest[3]]]) / 16, 2 * photograph.shape[1])
