"""Copies a block to the device while that works on something else."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import scipy.sparse

from .._linalg import CsrRows, DenseRows
from .._linalg.csr import Csr
from .._runtime import INT32, Array, Device, DType, Mailbox, current_device
from .._runtime.interop import is_cupy, to_device
from .._runtime.scope import Scope

#: A block's values on the device, by key.
Loaded = dict[int, Any]
#: What blocks are cut from: a dense array of the user's, a SciPy CSR array, or a `Csr`.
Source = Any


class Loading:
    """A block's arrays, which are allocated at once and filled by `run`."""

    def __init__(self) -> None:
        self.loaded: Loaded = {}
        self.copies: list[tuple[Array, Any]] = []

    def array(self, values: Any, dtype: Any) -> Array:
        if isinstance(values, Array):
            return _aligned(values)
        if is_cupy(values):
            return to_device(values, dtype)
        self.copies.append((current_device().empty(values.shape, dtype), values))
        return self.copies[-1][0]

    def rows(self, source: Source, span: slice, dtype: DType) -> DenseRows | CsrRows:
        if isinstance(source, Csr):
            rows, all_starts = source
            values, features, n_features = rows.values, rows.features, rows.n_features
        elif scipy.sparse.issparse(source):
            values, features, all_starts = source.data, source.indices, source.indptr
            n_features = source.shape[1]
        else:
            return DenseRows(self.array(source[span], dtype))
        starts = all_starts[span.start : span.stop + 1]
        stored = slice(int(starts[0]), int(starts[-1]))
        return CsrRows(
            values=self.array(values[stored], dtype),
            features=self.array(features[stored], INT32),
            starts=self.array(starts - starts[0], np.int64),
            n_features=n_features,
        )

    def run(self) -> Loaded:
        while self.copies:
            current_device().write(*self.copies.pop())
        return self.loaded


def prefetched(loadings: Iterator[Loading]) -> Iterator[Loaded]:
    """Yield each block once it has arrived. The caller must drop it before asking for the next."""
    device = current_device()

    def start(loading: Loading) -> Future[Loaded]:
        if not loading.copies:
            (ready := Future[Loaded]()).set_result(loading.loaded)
            return ready
        return loader.submit(_run_aside, loading, device, _mark(device))

    # Each block is requested before the previous one has arrived, so the PCIe link never idles.
    with ThreadPoolExecutor(2) as loader:
        coming = deque(map(start, itertools.islice(loadings, 1)))
        while coming:
            coming.extend(map(start, itertools.islice(loadings, 1)))
            yield coming.popleft().result()


def run_beside(loading: Loading, launch: Callable[[], None]) -> Loaded:
    """Fill a block's arrays while the device does the work that `launch` queues."""
    device = current_device()
    mark = _mark(device) if loading.copies else None
    launch()
    return _run_aside(loading, device, mark) if mark else loading.loaded


def _mark(device: Device) -> Mailbox:
    mark = device.mailbox((1,), np.uint8)
    mark.post()
    return mark


def _run_aside(loading: Loading, device: Device, mark: Mailbox) -> Loaded:
    with Scope(device), device.aside():
        mark.read()  # Work that was queued earlier may have had this memory.
        return loading.run()


def _aligned(values: Array) -> Array:
    """Kernels load a sparse matrix's entries as 16-byte vectors."""
    if not values.pointer % 16:
        return values
    device = current_device()
    device.copy(values, copy := device.empty(values.shape, values.dtype))
    return copy
