"""The element types and vector sizes of the layers' kernels, and the limits of their sums."""

import numpy as np

from .._runtime import FLOAT32, FLOAT64, FLOAT_DTYPES, DType, ceil_div
from .._runtime.signature import c_name

REALS = tuple(map(c_name, FLOAT_DTYPES))
#: The types that run on tensor cores.
TILE_REALS = REALS[1:]
#: The 16-bit types.
HALVES = REALS[2:]
#: The bytes of each of the types that run on tensor cores.
ITEMSIZES = {c_name(dtype): dtype.itemsize for dtype in FLOAT_DTYPES[1:]}
#: Each type with the two lengths of vector that its kernels have.
VECTORS = tuple(
    (c_name(dtype), length) for dtype in FLOAT_DTYPES for length in (1, 16 // dtype.itemsize)
)
#: Packed values are parts of floats, and are stored as plain bits.
PACKED = np.dtype(np.uint16)
K_CHUNK_BYTES = 32
#: A line of this many K chunks is a cache line. In a float32 panel, each has its own scales.
LINE_CHUNKS = 4
#: Tensor cores truncate, so a sum of like signs loses up to 1e-7 of itself in each K step. For a
#: 16-bit result, that matters only beyond this many terms.
MAX_TRUNCATED_TERMS = 2**16
#: The block size of kernels that have no reason for another.
THREADS = 256


def promoted(dtype: DType) -> DType:
    """Return the kernels' Promoted, the type in which they compute with a dtype."""
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


def full_vector(dtype: DType) -> int:
    return 16 // dtype.itemsize


def vector_within(count: int, dtype: DType) -> int:
    """Return the length of a full vector if `count` is a multiple of it, and otherwise 1."""
    return 1 if count % full_vector(dtype) else full_vector(dtype)


def count_k_chunks(k_size: int, dtype: DType) -> int:
    return ceil_div(k_size * dtype.itemsize, K_CHUNK_BYTES)


def output_vector(width: int, dtype: DType) -> int:
    """Return the kernels' kOutputVector, for a panel whose rows become output channels."""
    return min(width // 4, full_vector(dtype))
