"""Finds the bulk of some points from a sample, and fits the frame of the float16 copy to that.

Any frame gives the same labels. One that is fitted to the bulk leaves few rows undecided, however
far the outliers lie.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._linalg import CsrRows, DenseRows
from ..._runtime import Array, current_device
from .._launch.packing import Frame
from .._launch.rows import Space, gather, unit_vectors

_MOST_SAMPLED, _LEAST_SAMPLED, _MOST_SAMPLED_VALUES = 63, 7, 2**20
#: Multiples of the golden ratio spread evenly, and fall in step with no period in the rows' order.
_SPREAD = np.arange(_MOST_SAMPLED) * (math.sqrt(5) - 1) / 2 % 1
#: A frame reaches so many times the sample's furthest point, but at most so many times its median.
_PAST_FURTHEST, _PAST_MEDIAN = 2**6, 2**11


@dataclass(frozen=True)
class Bulk:
    #: A point amid them: at first, the sample's median in each feature.
    origin: Array
    scale: float
    #: The median, ninth decile and greatest of its distances from that, times `scale`. Zeros do not
    #: count.
    median: float
    ninth_decile: float
    furthest: float

    @classmethod
    def of(cls, sample: NDArray[Any], space: Space) -> "Bulk":
        sample = unit_vectors(sample) if space.spherical else sample.astype(np.float64)
        origin = np.sort(sample, axis=0)[len(sample) // 2]
        with np.errstate(under="ignore"):
            shifted = sample * space.scale - origin * space.scale
            distances = np.sort(np.sqrt(np.einsum("ij,ij->i", shifted, shifted)))
        nonzero = distances[distances > 0].tolist() or [0.0]
        quantiles = (nonzero[int(share * (len(nonzero) - 1))] for share in (0.5, 0.9, 1))
        return cls(current_device().upload(origin[None]), space.scale, *quantiles)

    def frame(self, space: Space, greatest: float) -> Frame:
        """`greatest` is the greatest magnitude among all the points that will be packed."""
        reach = 2 * (1 if space.spherical else greatest * space.scale) * math.sqrt(self.origin.size)
        radius = min(_PAST_FURTHEST * self.furthest, _PAST_MEDIAN * self.median)
        return Frame.around(
            self.origin, space.scale, radius * (space.scale / self.scale) or reach, reach
        )


def sampled_rows(n_rows: int, n_features: int) -> NDArray[np.intp]:
    count = max(_MOST_SAMPLED_VALUES // n_features, _LEAST_SAMPLED)
    return np.asarray(_SPREAD[:count] * n_rows, np.intp)


def sample_of(rows: DenseRows | CsrRows) -> NDArray[Any]:
    device = current_device()
    picked = device.upload(sampled_rows(rows.n_rows, rows.n_features), np.int32)
    return device.download(gather(rows, picked))
