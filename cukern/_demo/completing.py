"""Fills the gaps in handwritten digits by NMF, beside scikit-learn's filling in of means."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.impute import SimpleImputer

from ..decomposition import GpuNMF
from .pictures import digit_strip

_STROKES, _HIDDEN_SHARE, _SHOWN = 8, 0.25, 5

CAPTION = f"digits without {_HIDDEN_SHARE:.0%} of their pixels, each beside NMF's completion"


def run(photograph: NDArray[Any]) -> NDArray[Any]:
    """Print a table, and return a picture as wide as two photographs."""
    digits = load_digits().data[:500] / 16
    is_hidden = np.random.default_rng(0).random(digits.shape) < _HIDDEN_SHARE
    given = np.where(is_hidden, np.nan, digits)
    model = GpuNMF(_STROKES, init="random", missing="nan", tol=1e-2, random_state=0)
    completed = np.where(is_hidden, model.inverse_transform(model.fit_transform(given)), digits)

    ours, theirs = (
        np.abs(each - digits)[is_hidden].mean()
        for each in (completed, SimpleImputer().fit_transform(given))
    )
    print(f"\n{'NMF with gaps':53}{'cukern':>11}{'column means':>14}")
    print(f"{'mean error of a hidden pixel':53}{ours:11.3f}{theirs:14.3f}")
    pairs = np.hstack([np.nan_to_num(given), completed.clip(max=1)])
    return digit_strip(pairs[:_SHOWN], 2 * photograph.shape[1])
