"""What follows a sparse convolution's sum: its bias, and in inference BatchNorm and ReLU."""

from typing import Any, NamedTuple

from ..._layers.elements import THREADS, promoted
from ..._runtime import FLOAT_DTYPES, Array, Bound, Call, Device, DType, Kernel, cached_plan
from ..._runtime.signature import c_name

_FOLD = Kernel(
    "sparse/conv/fold_norm.cu",
    "fold_norm",
    [(c_name(each), c_name(promoted(each))) for each in FLOAT_DTYPES],
)


class Norm(NamedTuple):
    """A BatchNorm's arrays. They have one dtype, and the last two may be None."""

    mean: Any
    variance: Any
    weight: Any
    bias: Any
    epsilon: float


class Epilogue(NamedTuple):
    """The kernels' arguments. See common/activation.cuh."""

    bias: Array | None = None
    affine: Array | None = None
    relu: int = 0


def fold_norm(call: Call, norm: Norm) -> Array:
    """Return each channel's scale and shift. They are made anew, so no change can be missed."""
    mean = call.take(norm.mean, "running_mean")
    others = (
        None if each is None else call.take(each, "BatchNorm's array", mean.dtype)
        for each in norm[1:4]
    )
    affine = call.scratch((len(mean), 2), promoted(mean.dtype))
    _plan(call.device, len(mean), mean.dtype, norm.epsilon)(call.stream, mean, *others, affine)
    return affine


@cached_plan
def _plan(device: Device, channels: int, dtype: DType, epsilon: float) -> Bound:
    kernel = _FOLD[c_name(dtype), c_name(promoted(dtype))]
    return kernel.bind(device, device.limits.blocks(channels, THREADS), THREADS, channels, epsilon)
