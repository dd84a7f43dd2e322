"""The one array type that kernels take."""

import math
from typing import Any, NoReturn

import ml_dtypes
import numpy as np

DType = np.dtype[Any]
Shape = tuple[int, ...]

INT32, FLOAT32, FLOAT64 = np.dtype(np.int32), np.dtype(np.float32), np.dtype(np.float64)
UINT8 = np.dtype(np.uint8)
FLOAT_DTYPES = tuple(map(np.dtype, (np.float64, np.float32, np.float16, ml_dtypes.bfloat16)))
#: More than any device has, and far from where a size would wrap around.
MAX_BYTES = 2**48


def too_large(shape: Shape, dtype: DType) -> MemoryError:
    nbytes = math.prod(shape) * dtype.itemsize
    return MemoryError(f"Out of memory allocating {nbytes:,} bytes, for an array of shape {shape}.")


def native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


class Array:
    """A C-contiguous block of a device's memory.

    It can be reshaped, sliced along its first axis and handed to kernels. The host cannot read it,
    on the cpu device either, so code that runs there also runs on a GPU.
    """

    __slots__ = ("device", "dtype", "owner", "pointer", "shape", "writable")

    def __init__(
        self,
        pointer: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        device: str,
        owner: object,
        writable: bool = True,
    ) -> None:
        self.pointer = pointer
        self.shape = shape
        self.dtype = dtype
        self.device = device
        self.owner = owner
        self.writable = writable

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> "Array":
        if not isinstance(rows, slice) or rows.step is not None:
            raise TypeError(f"A device array takes only a contiguous slice of rows, got {rows!r}.")
        (start, stop, _), row_shape = rows.indices(self.shape[0]), self.shape[1:]
        pointer = self.pointer + start * math.prod(row_shape) * self.dtype.itemsize
        shape = (stop - start if stop > start else 0, *row_shape)
        return Array(pointer, shape, self.dtype, self.device, self.owner, self.writable)

    def reshape(self, *shape: int) -> "Array":
        if math.prod(shape) != self.size:
            raise ValueError(f"An array of shape {self.shape} cannot take the shape {shape}.")
        return Array(
            self.pointer, shape, self.dtype, self.device, self.owner, writable=self.writable
        )

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("A device array cannot be read on the host; download it first.")

    def __repr__(self) -> str:
        return f"Array(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"
