"""Makes a fit as good in any units of X.

scikit-learn's NMF has constants that suit data of about 1. Its NNDSVD starts fill zeros with the
mean of X, although the factors grow only as its square root, and its guards against dividing by
zero are absolute. Its stopping rules are relative to the start, so a bad start ends a fit early.

We keep those constants over the range of means where they work. Beyond it, they are measured with
the mean as the unit. The fit is then that of X divided by its mean, but X needs no copy.
"""

import math
from typing import Any

from numpy.typing import NDArray

#: By solver. Multiplicative updates are slow to raise a fill that is too small.
_LEAST_MEAN = {"cd": 2.0**-32, "mu": 2.0**-14}
#: By start. "nndsvdar" fills with a hundredth of the mean.
_GREATEST_MEAN = {None: 8.0, "nndsvda": 8.0, "nndsvdar": 1024.0}
#: How far the mean of W H may be from that of X when W alone is fitted, as a ratio.
_MOST_MISMATCH = 16


def start_unit(mean: float, solver: str, init: str | None) -> float:
    """Return the unit of X in which an NNDSVD start is made."""
    is_sound = not mean or _LEAST_MEAN[solver] <= mean <= _GREATEST_MEAN.get(init, math.inf)
    return 1.0 if is_sound else mean


def guard_unit(mean: float) -> float:
    """Return the unit of X for the guards of multiplicative updates, which harm only small data."""
    return start_unit(mean, "mu", "random")


def matched_level(mean: float, H: NDArray[Any], beta: float) -> float | None:
    """Return a value to fill W with for a fixed H, unless scikit-learn's will do.

    That one assumes an H that grows as the square root of X, which a normalized H does not. Too
    high a W inflates the first error of small data, and too low a one any first error for beta < 1.
    """
    if not mean or not H.any():
        return None
    matched = mean / float(H.sum(axis=0, dtype="float64").mean())
    mismatch = math.sqrt(mean / len(H)) / matched
    is_high = guard_unit(mean) < 1 and mismatch > _MOST_MISMATCH
    return matched if is_high or (beta < 1 and mismatch < 1 / _MOST_MISMATCH) else None
