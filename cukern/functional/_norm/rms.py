"""Sizes the launch of RMSNorm."""

import math
from typing import NamedTuple

from ..._layers.elements import HALVES, THREADS, VECTORS, vector_within
from ..._runtime import (
    Bound,
    Device,
    DType,
    Kernel,
    Shape,
    cached_plan,
    ceil_div,
    power_of_two_above,
)
from ..._runtime.signature import c_name
from .._checks import check_images

_RMS_NORM = Kernel(
    "functional/norm/rms_norm.cu",
    "rms_norm",
    [(real, vector, real, last) for real, vector in VECTORS for last in ("false", "true")]
    + [(real, 8, "float", "true") for real in HALVES],
    hot=True,
)

#: With channels first, the rest of a warp goes along the pixels, so that it reads whole sectors.
_MOST_LANES = {True: 32, False: 8}
_VECTORS_A_LANE = 4


class _Pixels(NamedTuple):
    units: int
    pixels: int
    eps: float
    root: float
    channels: int
    lanes: int
    activate: bool


@cached_plan
def plan_rms_norm(
    device: Device,
    shape: Shape,
    dtype: DType,
    layout: str,
    eps: float,
    activate: bool,
    padding: int = 0,
    gain: DType | None = None,
) -> tuple[int, Bound]:
    """Return the number of channels, and ``launch(stream, x, weight, y)``.

    The last `padding` channels are zeros that do not count in the mean square. `gain` is the
    weight's dtype, if that is not x's.
    """
    x = check_images(shape, layout)
    pixels, last = math.prod(x.sides), x.channels_last
    vector = vector_within(x.channels if last else pixels, dtype)
    units, vectors = x.batch * pixels, x.channels
    units, vectors = (units, vectors // vector) if last else (units // vector, vectors)
    lanes = min(power_of_two_above(ceil_div(vectors, _VECTORS_A_LANE)), _MOST_LANES[last])
    blocks = device.limits.blocks(units * lanes if vectors else 0, THREADS)
    root = math.sqrt(x.channels - padding)
    described = _Pixels(units, pixels, eps, root, x.channels, lanes, activate)
    kernel = _RMS_NORM[
        c_name(dtype), vector, c_name(dtype if gain is None else gain), str(last).lower()
    ]
    return x.channels, kernel.bind(device, blocks, THREADS, described)
