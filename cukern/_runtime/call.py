"""The arrays of one call to a function on dense tensors: taking them in, and giving results."""

import math
import sys
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .array import FLOAT_DTYPES, INT32, UINT8, Array, DType, Shape, native
from .device import round_up
from .interop import (
    as_bytes,
    as_dense,
    is_cupy,
    is_misaligned,
    is_tensor,
    to_device,
    unwrap,
)
from .scope import Scope, select_device
from .sharing import SharedMemory

#: Kernels load this many bytes at once. Other arrays are copied, so that all give the same bits.
ALIGNMENT = 16
_PART_ALIGNMENT = 256
FLOATS = frozenset(FLOAT_DTYPES)
INTEGERS = frozenset(map(np.dtype, (np.int32, np.int64)))


class Parts(NamedTuple):
    """How arrays share one allocation: its size, and each one's offset, shape and dtype."""

    nbytes: int
    places: tuple[tuple[int, Shape, DType], ...]

    @classmethod
    def of(cls, *arrays: tuple[Shape, DType]) -> "Parts":
        nbytes, places = 0, []
        for shape, dtype in arrays:
            places.append((offset := round_up(nbytes, _PART_ALIGNMENT), shape, dtype))
            nbytes = offset + math.prod(shape) * dtype.itemsize
        return cls(nbytes, tuple(places))


class Call(ABC):
    """Runs on the device and stream of a call's first array, and gives results of its kind."""

    gives_host_arrays = False

    def __init__(self, gpu: int | None, stream: int | None = None) -> None:
        self.device = select_device(gpu)
        self.stream = self.device.current_stream() if stream is None else stream

    def __enter__(self) -> Self:
        self._previous = self.device.activate(None)
        return self

    def __exit__(self, *exception: object) -> None:
        self.device.restore(self._previous)

    def take(self, values: Any, name: str, dtype: DType | None = None) -> Array:
        """Return an argument as a read-only array. It must have `dtype` if that is given."""
        array = self._view(values)
        if array is None:
            with self.scope():
                return self._copy_in(values, name, dtype)
        if dtype is not None and array.dtype is not dtype:
            check_dtype(array.dtype, name, dtype)
        return array

    def take_bytes(self, values: Any, name: str) -> Array:
        """Do as `take` does, for an argument that must be uint8."""
        if (array := self._view(values, frozenset({UINT8}))) is not None:
            return array
        with self.scope():
            dense = as_dense(values, name)
            is_integer_list = isinstance(values, list | tuple) and dense.dtype.kind == "i"
            if dense.dtype != UINT8 and not (is_integer_list and (dense >> 8 == 0).all()):
                raise TypeError(f"{name} must be uint8, got {dense.dtype}.")
            return self._copy_dense(dense, UINT8)

    def view_integers(self, values: Any) -> Array | None:
        """Return an int32 or int64 array as it is, if that needs no conversion or copy."""
        return self._view(values, INTEGERS)

    def output(
        self, shape: Shape, dtype: DType, out: Any, *inputs: Array | None, in_place: bool = False
    ) -> Array:
        """Return where kernels should write. With `in_place`, that may be the first input."""
        if out is None:
            return self.empty(shape, dtype)
        array = self._view(out)
        if array is None or (array.shape, array.dtype) != (shape, dtype):
            with self.scope():
                self._check_out(out, shape, dtype)
            return self.scratch(shape, dtype)
        for index, read in enumerate(inputs):
            if read is None or (in_place and index == 0 and read.pointer == array.pointer):
                continue
            if -array.nbytes < array.pointer - read.pointer < read.nbytes:
                return self.scratch(shape, dtype)
        array.writable = True
        return array

    def deliver(self, result: Array, out: Any = None) -> Any:
        if out is None:
            return result.owner
        if result.owner is not out:
            with self.scope():
                self._copy_out(result, out)
        return out

    @abstractmethod
    def empty(self, shape: Shape, dtype: DType) -> Array:
        """Return an array that may outlive the call."""

    def scratch(self, shape: Shape, dtype: DType) -> Array:
        """Return an array that is dropped before the call ends."""
        return self.empty(shape, dtype)

    def copy(self, array: Array, dtype: DType) -> Array:
        """Return a copy in `dtype` that may outlive the call. It goes through the host."""
        with self.scope():
            copied = self.empty(array.shape, dtype)
            self.device.write(copied, self.device.download(array))
        return copied

    def share(self, arrays: object) -> SharedMemory:
        """Finish arrays that are handed out in an object, so that they are good on any stream."""
        if not self.is_capturing():
            self.device.wait_for(self.stream)
        return SharedMemory(self.device, self.stream, arrays)

    def is_capturing(self) -> bool:
        return self.device.capturing(self.stream)

    def download(self, array: Array) -> NDArray[Any]:
        return self.device.download(array, self.stream)

    def parts(self, parts: Parts) -> list[Array]:
        """Return arrays that are freed together. They take the time of one allocation."""
        (pointer, owner), place = self._allocate(parts.nbytes), self.device.name
        return [
            Array(pointer + at, shape, dtype, place, owner) for at, shape, dtype in parts.places
        ]

    def integers(self, *shapes: Shape, minus_ones: int = 0) -> list[Array]:
        """Return int32 arrays as `parts` does. The first `minus_ones` are filled with -1."""
        starts = [0]
        for shape in shapes:
            starts.append(
                starts[-1] + 4 * math.prod(shape) + _PART_ALIGNMENT - 1 & -_PART_ALIGNMENT
            )
        (pointer, owner), place = self._allocate(starts[-1]), self.device.name
        if minus_ones:
            filled = Array(pointer, (starts[minus_ones] // 4,), INT32, place, owner)
            self.device.fill_bytes(filled, 0xFF, self.stream)
        return [
            Array(pointer + starts[at], shape, INT32, place, owner)
            for at, shape in enumerate(shapes)
        ]

    def zeros(self, shape: Shape, dtype: DType) -> Array:
        """Return scratch that starts as zeros."""
        array = self.scratch(shape, dtype)
        self.device.fill_bytes(array, 0, self.stream)
        return array

    def scope(self) -> Scope:
        """Return what conversions and copies run in. It is too slow to enter for every call."""
        return Scope(self.device)

    def _allocate(self, nbytes: int) -> tuple[int, object]:
        return self.device.allocate(nbytes)

    def _view(self, values: Any, dtypes: frozenset[DType] = FLOATS) -> Array | None:
        """Return `values` if it is the call's own kind of array and needs no copy."""
        return None

    def _copy_in(self, values: Any, name: str, dtype: DType | None) -> Array:
        dense = _dense(values, name, dtype)
        return self._copy_dense(dense, check_dtype(dense.dtype, name, dtype))

    def _copy_dense(self, dense: Any, dtype: DType) -> Array:
        if is_cupy(dense) and dense.flags.c_contiguous and dense.data.ptr % ALIGNMENT == 0:
            return to_device(dense, dtype)
        array = self.scratch(dense.shape, dtype)
        if is_cupy(dense):
            _copy_on_gpu(dense, _as_cupy(array))
        else:
            self.device.write(array, dense)
        return array

    def _check_out(self, out: Any, shape: Shape, dtype: DType) -> None:
        if isinstance(out, list | tuple) or not hasattr(out, "dtype"):
            raise TypeError(f"out must be an array, got {type(out).__name__}.")
        target = _dense(out, "out", None, writing=True)
        if is_cupy(target) == self.gives_host_arrays:
            wanted, found = ("host", "GPU") if is_cupy(target) else ("GPU", "host")
            raise ValueError(f"out must be on the {wanted}, as x is, got an array on the {found}.")
        check_dtype(target.dtype, "out", dtype)
        if target.shape != shape:
            raise ValueError(f"out must have shape {shape}, got {target.shape}.")
        repeats = any(
            size > 1 and not step for size, step in zip(shape, target.strides, strict=True)
        )
        if (repeats and target.size) or not (is_cupy(target) or target.flags.writeable):
            raise ValueError("out must be writable, got a read-only or broadcast array.")

    def _copy_out(self, result: Array, out: Any) -> None:
        _copy_on_gpu(_as_cupy(result), unwrap(out, "out"))


def _dense(values: Any, name: str, dtype: DType | None, *, writing: bool = False) -> Any:
    """Return a NumPy or CuPy array. A list has no dtype of its own, so it takes the call's."""
    if is_tensor(values) and not values.dtype.is_floating_point:
        raise _not_floats(name, values.dtype)
    dense = as_dense(values, name, convert=not writing)
    if isinstance(values, list | tuple | int | float) and dense.dtype.kind in "iuf":
        return dense.astype(np.float64 if dtype is None else dtype)
    return dense


def check_dtype(found: DType, name: str, wanted: DType | None) -> DType:
    found = native(found)
    if found not in FLOATS:
        raise _not_floats(name, found)
    if wanted is not None and found != wanted:
        raise TypeError(f"{name} must be {wanted}, as the first argument is, got {found}.")
    return found


def _not_floats(name: str, found: object) -> TypeError:
    return TypeError(f"{name} must be float64, float32, float16 or bfloat16, got {found}.")


def _as_cupy(array: Array) -> Any:
    cuda = sys.modules["cupy"].cuda
    memory = cuda.UnownedMemory(array.pointer, array.nbytes, array.owner, cuda.runtime.getDevice())
    return sys.modules["cupy"].ndarray(array.shape, array.dtype, cuda.MemoryPointer(memory, 0))


def _copy_on_gpu(source: Any, target: Any) -> None:
    if is_misaligned(source) or is_misaligned(target):
        source, target = as_bytes(source), as_bytes(target)
    sys.modules["cupy"].copyto(target, source)
