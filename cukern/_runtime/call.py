"""The arrays of one call to a function on dense tensors.

Such a call may last only microseconds on the GPU, so CuPy's and torch's own arrays are read in
place and results come straight from their library's allocator. Nothing here waits for the GPU
unless an array is on the host.
"""

import functools
import math
import sys
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .array import FLOAT_DTYPES, INT32, Array, DType, Shape
from .interop import (
    Origin,
    as_bytes,
    as_dense,
    is_cupy,
    is_misaligned,
    is_tensor,
    origin_of,
    to_device,
    torch_stream,
    unwrap,
)
from .scope import Scope, select_device

#: Kernels load this many bytes at once. Other arrays are copied, so that all give the same bits.
_ALIGNMENT = 16
_FLOATS = frozenset(FLOAT_DTYPES)
_INTEGERS = frozenset(map(np.dtype, (np.int32, np.int64)))


class Call(ABC):
    """Runs on the device and stream of a call's first array, and gives results of its kind."""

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
            _check_dtype(array.dtype, name, dtype)
        return array

    def view_integers(self, values: Any) -> Array | None:
        """Return an int32 or int64 array as it is, if that needs no conversion or copy."""
        return self._view(values, _INTEGERS)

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

    def is_capturing(self) -> bool:
        return self.device.capturing(self.stream)

    def download(self, array: Array) -> NDArray[Any]:
        return self.device.download(array, self.stream)

    def integers(self, *shapes: Shape) -> list[Array]:
        """Return int32 arrays that may outlive the call, and are freed together.

        They take the time of one allocation.
        """
        sizes = [4 * math.prod(shape) + 255 & ~255 for shape in shapes]
        (pointer, owner), place, arrays = self._allocate(sum(sizes)), self.device.name, []
        for shape, size in zip(shapes, sizes, strict=True):
            arrays.append(Array(pointer, shape, INT32, place, owner))
            pointer += size
        return arrays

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

    def _view(self, values: Any, dtypes: frozenset[DType] = _FLOATS) -> Array | None:
        """Return `values` if it is the call's own kind of array and needs no copy."""
        return None

    def _copy_in(self, values: Any, name: str, dtype: DType | None) -> Array:
        dense = _dense(values, name, dtype)
        dtype = _check_dtype(dense.dtype, name, dtype)
        if is_cupy(dense) and dense.flags.c_contiguous and dense.data.ptr % _ALIGNMENT == 0:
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
        if is_cupy(target) == isinstance(self, _HostCall):
            wanted, found = ("host", "GPU") if is_cupy(target) else ("GPU", "host")
            raise ValueError(f"out must be on the {wanted}, as x is, got an array on the {found}.")
        _check_dtype(target.dtype, "out", dtype)
        if target.shape != shape:
            raise ValueError(f"out must have shape {shape}, got {target.shape}.")
        repeats = any(
            size > 1 and not step for size, step in zip(shape, target.strides, strict=True)
        )
        if (repeats and target.size) or not (is_cupy(target) or target.flags.writeable):
            raise ValueError("out must be writable, got a read-only or broadcast array.")

    def _copy_out(self, result: Array, out: Any) -> None:
        _copy_on_gpu(_as_cupy(result), unwrap(out, "out"))


class _HostCall(Call):
    def __init__(self, origin: Origin) -> None:
        super().__init__(None)
        self._origin = origin

    def empty(self, shape: Shape, dtype: DType) -> Array:
        return self.device.empty(shape, dtype)

    def deliver(self, result: Array, out: Any = None) -> Any:
        with self.scope():
            if out is None:
                return self._origin.deliver(result)
            np.copyto(unwrap(out, "out"), self.device.download(result))
            return _marked_written(out)


class _CupyCall(Call):
    def __init__(self, gpu: int) -> None:
        super().__init__(gpu)
        self._cupy = sys.modules["cupy"]
        self._gpu = gpu

    def empty(self, shape: Shape, dtype: DType) -> Array:
        values = self._cupy.ndarray(shape, dtype)
        return Array(values.data.ptr, shape, dtype, self.device.name, values)

    def scratch(self, shape: Shape, dtype: DType) -> Array:
        if not self.is_capturing():
            return self.device.empty(shape, dtype)
        # The graph must own it: CuPy's pool would lend it out again while the graph still runs.
        with self._cupy.cuda.using_allocator(self._cupy.cuda.malloc_async):
            return self.device.empty(shape, dtype)

    def _view(self, values: Any, dtypes: frozenset[DType] = _FLOATS) -> Array | None:
        if not isinstance(values, self._cupy.ndarray) or not values.flags.c_contiguous:
            return None
        memory, dtype = values.data, values.dtype
        if memory.ptr % _ALIGNMENT or memory.device_id != self._gpu or dtype not in dtypes:
            return None
        return Array(memory.ptr, values.shape, dtype, self.device.name, values, False)


class _TorchCall(Call):
    def __init__(self, first: Any) -> None:
        self._gpu = first.get_device()
        super().__init__(self._gpu, torch_stream(self._gpu))
        self._torch = sys.modules["torch"]
        self._to_torch, self._to_numpy = _torch_dtypes()
        self._place = first.device

    def empty(self, shape: Shape, dtype: DType) -> Array:
        try:
            # torch reads separate sizes faster than a tuple of them.
            sizes = shape or (shape,)
            tensor = self._torch.empty(*sizes, dtype=self._to_torch[dtype], device=self._place)
        except self._torch.OutOfMemoryError as error:
            raise _out_of_memory(Array(0, shape, dtype, "", None).nbytes, error) from None
        return Array(tensor.data_ptr(), shape, dtype, self.device.name, tensor)

    def _allocate(self, nbytes: int) -> tuple[int, object]:
        try:
            storage = self._torch.UntypedStorage(nbytes, device=self._place)
        except self._torch.OutOfMemoryError as error:
            raise _out_of_memory(nbytes, error) from None
        return storage.data_ptr(), storage

    def deliver(self, result: Array, out: Any = None) -> Any:
        return result.owner if out is None else _marked_written(super().deliver(result, out))

    def _view(self, values: Any, dtypes: frozenset[DType] = _FLOATS) -> Array | None:
        dtype = self._own_dtype(values)
        if dtype is None or dtype not in dtypes or not values.is_contiguous() or values.is_neg():
            return None
        pointer = values.data_ptr()
        if pointer % _ALIGNMENT:
            return None
        return Array(pointer, tuple(values.shape), dtype, self.device.name, values, False)

    def _copy_in(self, values: Any, name: str, dtype: DType | None) -> Array:
        found = self._own_dtype(values)
        if found is None or found not in _FLOATS:
            return super()._copy_in(values, name, dtype)
        array = self.scratch(tuple(values.shape), _check_dtype(found, name, dtype))
        tensor: Any = array.owner
        tensor.copy_(values)
        return array

    def _copy_out(self, result: Array, out: Any) -> None:
        if self._own_dtype(out) is None:
            super()._copy_out(result, out)
        else:
            out.copy_(result.owner)

    def scope(self) -> Scope:
        return Scope(self.device, self.stream)

    def _own_dtype(self, values: Any) -> DType | None:
        """Return the dtype of a dense tensor on this GPU that needs no gradient."""
        torch = self._torch
        if (
            isinstance(values, torch.Tensor)
            and values.get_device() == self._gpu
            and values.layout is torch.strided
            and not (values.requires_grad and torch.is_grad_enabled())
        ):
            return self._to_numpy.get(values.dtype)
        return None


def begin_call(first: Any) -> Call:
    """Return the context for a call whose first array is `first`."""
    if is_cupy(first):
        return _CupyCall(first.data.device_id)
    if is_tensor(first) and first.is_cuda:
        return _TorchCall(first)
    origin = origin_of(first)
    if origin.gpu is None:
        return _HostCall(origin)
    return _CupyCall(origin.gpu)


@functools.cache
def _torch_dtypes() -> tuple[dict[DType, Any], dict[Any, DType]]:
    """Return the maps from NumPy's dtypes to torch's, and back."""
    torch = sys.modules["torch"]
    dtypes = *FLOAT_DTYPES, *_INTEGERS, *map(np.dtype, (np.uint8, np.uint16))
    to_torch = {dtype: getattr(torch, dtype.name) for dtype in dtypes}
    return to_torch, {theirs: ours for ours, theirs in to_torch.items()}


def _dense(values: Any, name: str, dtype: DType | None, *, writing: bool = False) -> Any:
    """Return a NumPy or CuPy array. A list has no dtype of its own, so it takes the call's."""
    if is_tensor(values) and not values.dtype.is_floating_point:
        raise _not_floats(name, values.dtype)
    dense = as_dense(values, name, convert=not writing)
    if isinstance(values, list | tuple | int | float) and dense.dtype.kind in "iuf":
        return dense.astype(np.float64 if dtype is None else dtype)
    return dense


def _check_dtype(found: DType, name: str, wanted: DType | None) -> DType:
    found = found if found.isnative else found.newbyteorder("=")
    if found not in _FLOATS:
        raise _not_floats(name, found)
    if wanted is not None and found != wanted:
        raise TypeError(f"{name} must be {wanted}, as the first argument is, got {found}.")
    return found


def _out_of_memory(nbytes: int, error: Exception) -> MemoryError:
    return MemoryError(f"Out of memory allocating {nbytes:,} bytes. {error}")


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


def _marked_written(out: Any) -> Any:
    """Tell autograd that a tensor has changed, in case it has saved the old values."""
    if is_tensor(out) and not out.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(out)
    return out
