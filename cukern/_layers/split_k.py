"""Finishes a split-K convolution: adds up its slices, and then applies its epilogue."""

from itertools import product

from .._runtime import Bound, Device, DType, Kernel
from .._runtime.signature import c_name
from .elements import THREADS, TILE_REALS

_REDUCE = Kernel("linalg/split_k.cu", "reduce_conv", product(TILE_REALS, (1, 4)))


def plan_reduction(
    device: Device, dtype: DType, split_k: int, size: int, width: int, channel_stride: int = 1
) -> Bound:
    """Return ``launch(stream, partials, bias, affine, relu, result, outputs)``.

    The slices are float32. The grid suits slices of this `size`, and serves any other.
    """
    length = 4 if width % 4 == 0 and channel_stride == 1 else 1
    blocks = device.limits.blocks(size // length, THREADS)
    kernel = _REDUCE[c_name(dtype), length]
    return kernel.bind(device, blocks, THREADS, width, channel_stride, split_k)
