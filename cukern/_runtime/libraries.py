"""A `Call` for each library of arrays.

A call may last only microseconds on the GPU, so CuPy's and torch's own arrays are read in place and
results come straight from their library's allocator. Nothing here waits for the GPU unless an array
is on the host.
"""

import functools
import math
import sys
from typing import Any

import numpy as np

from .array import FLOAT_DTYPES, MAX_BYTES, Array, DType, Shape, too_large
from .call import ALIGNMENT, FLOATS, INTEGERS, Call, check_dtype
from .cuda.torch_memory import allocate_storage, out_of_memory
from .interop import Origin, is_cupy, is_tensor, origin_of, torch_stream, unwrap
from .scope import Scope


class HostCall(Call):
    gives_host_arrays = True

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


class CupyCall(Call):
    def __init__(self, gpu: int) -> None:
        super().__init__(gpu)
        self._cupy = sys.modules["cupy"]
        self._gpu = gpu
        # A graph must own all that it writes, or the pool would lend that out between replays.
        # That goes for results too, because the caller drops those that only feed the next layer.
        self._is_in_graph = self.stream != 0 and self.is_capturing()

    def empty(self, shape: Shape, dtype: DType) -> Array:
        if math.prod(shape) > MAX_BYTES:  # CuPy would let the size wrap around.
            raise too_large(shape, dtype)
        values = self._cupy.ndarray(shape, dtype)
        if self._is_in_graph:
            self.device.hold_for_graph(self.stream, values)
        return Array(values.data.ptr, shape, dtype, self.device.name, values)

    def scratch(self, shape: Shape, dtype: DType) -> Array:
        array = self.device.empty(shape, dtype)
        if self._is_in_graph:
            self.device.hold_for_graph(self.stream, array)
        return array

    def _allocate(self, nbytes: int) -> tuple[int, object]:
        pointer, owner = self.device.allocate(nbytes)
        if self._is_in_graph:
            self.device.hold_for_graph(self.stream, owner)
        return pointer, owner

    def _view(self, values: Any, dtypes: frozenset[DType] = FLOATS) -> Array | None:
        # The public `flags` builds an object each time.
        if not isinstance(values, self._cupy.ndarray) or not values._c_contiguous:
            return None
        memory, dtype = values.data, values.dtype
        if memory.ptr % ALIGNMENT or memory.device_id != self._gpu or dtype not in dtypes:
            return None
        return Array(memory.ptr, values.shape, dtype, self.device.name, values, False)


class TorchCall(Call):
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
            raise out_of_memory(math.prod(shape) * dtype.itemsize, error) from None
        except RuntimeError:
            if math.prod(shape) > MAX_BYTES:
                raise too_large(shape, dtype) from None
            raise
        return Array(tensor.data_ptr(), shape, dtype, self.device.name, tensor)

    def _allocate(self, nbytes: int) -> tuple[int, object]:
        storage = allocate_storage(nbytes, self._place)
        return storage.data_ptr(), storage

    def deliver(self, result: Array, out: Any = None) -> Any:
        return result.owner if out is None else _marked_written(super().deliver(result, out))

    def _view(self, values: Any, dtypes: frozenset[DType] = FLOATS) -> Array | None:
        dtype = self._own_dtype(values)
        if dtype is None or dtype not in dtypes or not values.is_contiguous() or values.is_neg():
            return None
        pointer = values.data_ptr()
        if pointer % ALIGNMENT:
            return None
        return Array(pointer, (*values.shape,), dtype, self.device.name, values, False)

    def _copy_in(self, values: Any, name: str, dtype: DType | None) -> Array:
        found = self._own_dtype(values)
        if found is None or found not in FLOATS:
            return super()._copy_in(values, name, dtype)
        array = self.scratch(tuple(values.shape), check_dtype(found, name, dtype))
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
        return CupyCall(first.data.device_id)
    if is_tensor(first) and first.is_cuda:
        return TorchCall(first)
    origin = origin_of(first)
    if origin.gpu is None:
        return HostCall(origin)
    return CupyCall(origin.gpu)


@functools.cache
def _torch_dtypes() -> tuple[dict[DType, Any], dict[Any, DType]]:
    """Return the maps from NumPy's dtypes to torch's, and back."""
    torch = sys.modules["torch"]
    dtypes = *FLOAT_DTYPES, *INTEGERS, *map(np.dtype, (np.uint8, np.uint16))
    to_torch = {dtype: getattr(torch, dtype.name) for dtype in dtypes}
    return to_torch, {theirs: ours for ours, theirs in to_torch.items()}


def _marked_written(out: Any) -> Any:
    """Tell autograd that a tensor has changed, in case it has saved the old values."""
    if is_tensor(out) and not out.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(out)
    return out
