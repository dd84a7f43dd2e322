"""Takes users' arrays in, and gives results back as the same kind on the same device.

Neither CuPy nor torch is imported here unless the user has handed over one of their arrays.
"""

import sys
import weakref
from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from .array import Array
from .cuda.lifetimes import hold_until_done
from .scope import Scope, current_device, select_device

_DLPACK_CUDA = (2, 13)


@dataclass(frozen=True)
class Origin:
    """The library and GPU of a call's first array, which its results will share."""

    library: Literal["numpy", "cupy", "torch"]
    gpu: int | None = None

    @property
    def stream(self) -> int | None:
        """The stream that the library is using, unless that is CuPy's current one."""
        return torch_stream(self.gpu) if self.library == "torch" and self.gpu is not None else None

    def running(self) -> Scope:
        """Run work that may wait for the device, on this GPU and stream."""
        device, stream = select_device(self.gpu), self.stream
        if device.capturing(stream):
            raise ValueError(
                "This call waits for the GPU, so it cannot be captured in a CUDA graph. Make it"
                " before or after the capture."
            )
        return Scope(device, stream)

    def deliver(self, result: Array | NDArray[Any]) -> Any:
        if self.gpu is None:
            values = current_device().download(result) if isinstance(result, Array) else result
            return _host_tensor(values) if self.library == "torch" else values
        import cupy

        array = result if isinstance(result, Array) else current_device().upload(result)
        base: Any = array.owner
        delivered = cupy.ndarray(array.shape, array.dtype, base + (array.pointer - base.ptr))
        return sys.modules["torch"].from_dlpack(delivered) if self.library == "torch" else delivered


def lend(array: Array) -> Any:
    """Return one of our own arrays as a user's, for an op that takes those. On a GPU it stays."""
    kind, _, gpu = array.device.partition(":")
    return (Origin("cupy", int(gpu)) if kind == "cuda" else Origin("numpy")).deliver(array)


def origin_of(values: Any) -> Origin:
    if isinstance(values, np.ndarray):
        return Origin("numpy")
    if is_tensor(values):
        return Origin("torch", values.get_device() if values.is_cuda else None)
    if _is_cupy_sparse(values):
        return Origin("cupy", values.data.device.id)
    if hasattr(values, "__dlpack_device__"):
        kind, index = values.__dlpack_device__()
        if kind in _DLPACK_CUDA:
            return Origin("cupy", index)
    elif hasattr(values, "__cuda_array_interface__"):
        import cupy

        return Origin("cupy", cupy.asarray(values).device.id)
    return Origin("numpy")


def torch_stream(gpu: int) -> int:
    """Return the handle of torch's current stream."""
    torch = sys.modules["torch"]
    # The public way builds an object, which takes as long as half a launch.
    raw = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return int(raw(gpu) if raw else torch.cuda.current_stream(gpu).cuda_stream)


def unwrap(values: Any, name: str) -> Any:
    """Return a dense GPU array as CuPy's, and any other dense array as NumPy's."""
    values = unmasked(values.compute() if is_dask(values) else values, name)
    gpu = origin_of(values).gpu
    if gpu is not None and f"cuda:{gpu}" != current_device().name:
        raise ValueError(f"{name} is on cuda:{gpu}, but the call runs on {current_device().name}.")
    if is_tensor(values) and values.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise ValueError(f"{name} requires a gradient, which this op lacks. Pass {name}.detach().")
    if is_sparse(values):
        return values
    if gpu is None:
        return to_host(values)
    return _view_as_cupy(values.detach().resolve_neg() if is_tensor(values) else values)


def unmasked(values: Any, name: str) -> Any:
    """Refuse masked entries, which a conversion to an array would turn into data."""
    if _has_masked(values):
        raise ValueError(
            f"{name} has masked entries, which this call cannot leave out. Drop their rows, or"
            " choose their values with numpy.ma.filled."
        )
    return values.data if isinstance(values, np.ma.MaskedArray) else values


def _has_masked(values: Any) -> bool:
    """Look into lists too, which iterating over a masked array makes."""
    if isinstance(values, list | tuple):
        is_plain = {float, int}.issuperset(map(type, values))
        return not is_plain and any(map(_has_masked, values))
    return isinstance(values, np.ma.MaskedArray) and bool(values.recordmask.any())


def as_dense(values: Any, name: str, *, convert: bool = True) -> Any:
    """Return a NumPy or CuPy array. Only with `convert` may it be a copy of a list or the like."""
    values = unwrap(values, name)
    if values is None or is_sparse(values):
        raise TypeError(f"{name} must be a dense array, got {type(values).__name__}.")
    if is_cupy(values) or isinstance(values, np.ndarray):
        return values
    if not convert:
        raise TypeError(f"{name} must be an array, got {type(values).__name__}.")
    if isinstance(values, (_imported("pandas", "DataFrame"), _imported("pandas", "Series"))):
        return _from_pandas(values, name)
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array. {error}") from None


def _from_pandas(values: Any, name: str) -> NDArray[Any]:
    """Give nullable and Arrow columns their NumPy dtype. NumPy alone would make objects of them."""
    dtypes = list(values.dtypes) if values.ndim == 2 else [values.dtype]
    plain = [getattr(dtype, "numpy_dtype", dtype) for dtype in dtypes]
    is_numeric = all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in plain)
    if not is_numeric or all(isinstance(dtype, np.dtype) for dtype in dtypes):
        return np.asarray(values)
    if values.isna().to_numpy().any():
        raise ValueError(f"{name} has missing values. Drop their rows, or fill them.")
    return np.asarray(values.to_numpy(np.result_type(*plain)))


def count_axes(values: Any) -> int:
    """Count them without converting a list, which may be ragged."""
    if isinstance(values, list | tuple):
        return 1 + (count_axes(values[0]) if values else 0)
    if hasattr(values, "shape"):
        return len(values.shape)
    return 0 if origin_of(values).gpu is None else int(_view_as_cupy(values).ndim)


def as_one_row(vector: Any) -> Any:
    """Return a vector as a matrix that gives the same kind of results."""
    vector = _view_as_cupy(vector) if origin_of(vector).library == "cupy" else vector
    return vector.reshape(1, -1) if hasattr(vector, "reshape") else [vector]


def is_cupy(values: object) -> bool:
    return isinstance(values, _imported("cupy", "ndarray"))


def is_sparse(values: object) -> bool:
    """Say whether it is a sparse matrix of SciPy's, CuPy's or torch's."""
    if is_tensor(values):
        return _is_sparse_tensor(values)
    return bool(scipy.sparse.issparse(values)) or _is_cupy_sparse(values)


def is_dask(values: object) -> bool:
    return isinstance(values, _imported("dask.array", "Array"))


def to_host(values: Any) -> Any:
    """Copy a tensor, a GPU array or a Dask array to NumPy or SciPy. Leave anything else."""
    values = values.compute() if is_dask(values) else values
    if is_tensor(values):
        torch, tensor = sys.modules["torch"], values.detach().cpu()
        if _is_sparse_tensor(tensor):
            entries = tensor.to_sparse_coo().coalesce()
            indices = tuple(entries.indices().numpy())
            data = entries.values()
            data = data.float() if data.dtype in (torch.float16, torch.bfloat16) else data
            return scipy.sparse.coo_array((data.numpy(), indices), shape=tuple(tensor.shape))
        if tensor.dtype == torch.bfloat16:
            return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
        return tensor.resolve_neg().numpy()
    if _is_cupy_sparse(values):
        return values.get()
    return values if origin_of(values).gpu is None else _view_as_cupy(values).get()


def to_device(values: Any, dtype: np.dtype[Any]) -> Array:
    """Return a NumPy or CuPy array as a read-only `Array`, with no copy if it is fit for use."""
    device = current_device()
    if not is_cupy(values):
        return device.upload(values, dtype)
    if is_misaligned(values):
        values = _from_bytes(as_bytes(values).copy(), values.dtype)
    values = values.astype(dtype, order="C", copy=False)
    return Array(values.data.ptr, values.shape, dtype, device.name, values, writable=False)


def take_rows(values: Any, rows: NDArray[Any]) -> Any:
    """Return ``values[rows]``, even where CuPy's own indexing would fault on the alignment."""
    if is_cupy(values) and is_misaligned(values):
        return _from_bytes(as_bytes(values)[rows], values.dtype)
    return values[rows]


def is_misaligned(values: Any) -> bool:
    """Say whether a CuPy array has elements at addresses from which the GPU cannot load them."""
    return any(offset % values.itemsize for offset in (values.data.ptr, *values.strides))


def as_bytes(values: Any) -> Any:
    """View a CuPy array with one more axis, which runs over each element's bytes."""
    shape, strides = (*values.shape, values.itemsize), (*values.strides, 1)
    return sys.modules["cupy"].ndarray(shape, np.uint8, values.data, strides)


def _from_bytes(values: Any, dtype: np.dtype[Any]) -> Any:
    """Undo `as_bytes`, for a copy that is contiguous."""
    return sys.modules["cupy"].ndarray(values.shape[:-1], dtype, values.data)


def _view_as_cupy(values: Any) -> Any:
    import cupy

    if isinstance(values, cupy.ndarray):
        return values
    view = cupy.from_dlpack(values) if hasattr(values, "__dlpack__") else cupy.asarray(values)
    gpu = view.device.id
    stream = cupy.cuda.get_current_stream(gpu)
    if is_tensor(values) and stream.ptr == torch_stream(gpu):
        return view
    # Its library does not know of our stream, and may reuse the memory as soon as it is dropped.
    memory = cupy.cuda.UnownedMemory(view.data.ptr, view.nbytes, loan := _Loan(), gpu)
    weakref.finalize(loan, hold_until_done, stream, gpu, view).atexit = False
    return cupy.ndarray(view.shape, view.dtype, cupy.cuda.MemoryPointer(memory, 0), view.strides)


class _Loan:
    """Lives as long as our views of another library's array, from which we launch work."""


def _host_tensor(values: NDArray[Any]) -> Any:
    torch = sys.modules["torch"]
    if values.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(values)


def is_tensor(values: object) -> bool:
    return isinstance(values, _imported("torch", "Tensor"))


def _is_sparse_tensor(tensor: Any) -> bool:
    return bool(tensor.layout != sys.modules["torch"].strided)


def _is_cupy_sparse(values: object) -> bool:
    module = "cupyx.scipy.sparse"
    return isinstance(values, (_imported(module, "spmatrix"), _imported(module, "sparray")))


def _imported(module: str, name: str) -> Any:
    """Return a class, or no classes if its module is absent or another thread is importing it."""
    return getattr(sys.modules.get(module), name, ())
