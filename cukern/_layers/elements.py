"""The types, vectors and units in which the kernels of layers move and multiply values."""

import numpy as np

from .._runtime import FLOAT_DTYPES, DType, ceil_div
from .._runtime.signature import c_name

REALS = tuple(map(c_name, FLOAT_DTYPES))
#: The types that run on tensor cores.
TILE_REALS = REALS[1:]
#: The 16-bit types.
HALVES = REALS[2:]
#: Each type with the two lengths of vector that its kernels have.
VECTORS = tuple(
    (c_name(dtype), length) for dtype in FLOAT_DTYPES for length in (1, 16 // dtype.itemsize)
)
#: Packed values are parts of floats, and are stored as plain bits.
PACKED = np.dtype(np.uint16)
UNIT_BYTES = 32
#: Tensor cores truncate, which costs a sum of like signs up to 1e-7 of itself a step. A float32 sum
#: is cut into segments of at most this many steps; a 16-bit one has to be very long to mind.
SEGMENT_STEPS = 448
MAX_TRUNCATED_TERMS = 2**16
#: The block size of kernels that have no reason for another.
THREADS = 256


def full_vector(dtype: DType) -> int:
    return 16 // dtype.itemsize


def vector_within(count: int, dtype: DType) -> int:
    """Return the length of vector in which runs of `count` values can be moved."""
    return 1 if count % full_vector(dtype) else full_vector(dtype)


def count_units(depth: int, dtype: DType) -> int:
    return ceil_div(depth * dtype.itemsize, UNIT_BYTES)


def shuffled_run(width: int, dtype: DType) -> int:
    """Return kRun, for a panel whose rows become the result's channels."""
    return min(width // 4, full_vector(dtype))
