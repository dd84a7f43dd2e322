"""Copies a block to the device while the one before it is being worked on."""

import itertools
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from .._linalg import CsrRows, DenseRows
from .._runtime import Array, Device, Mailbox, current_device
from .._runtime.interop import is_cupy, to_device
from .._runtime.scope import Scope
from .matrix import Matrix

#: A block's values on the device, by key.
Loaded = dict[int, Any]


class Loading:
    """A block's arrays, which are allocated at once and filled by `run`."""

    def __init__(self) -> None:
        self.loaded: Loaded = {}
        self.copies: list[tuple[Array, Any]] = []

    def array(self, values: Any, dtype: Any) -> Array:
        if is_cupy(values):
            return to_device(values, dtype)
        self.copies.append((current_device().empty(values.shape, dtype), values))
        return self.copies[-1][0]

    def rows(self, matrix: Matrix, span: slice) -> DenseRows | CsrRows:
        if not matrix.is_sparse:
            return DenseRows(self.array(matrix.values[span], matrix.dtype))
        starts = matrix.values.indptr[span.start : span.stop + 1]
        stored = slice(starts[0], starts[-1])
        return CsrRows(
            values=self.array(matrix.values.data[stored], matrix.dtype),
            features=self.array(matrix.values.indices[stored], np.int32),
            starts=self.array(starts - starts[0], np.int64),
            n_features=matrix.n_features,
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
        mark = device.mailbox((1,), np.uint8)
        mark.post()
        return loader.submit(_run_aside, loading, device, mark)

    # Each block is requested before the previous one has arrived, so the PCIe link never idles.
    with ThreadPoolExecutor(2) as loader:
        coming = deque(map(start, itertools.islice(loadings, 1)))
        while coming:
            coming.extend(map(start, itertools.islice(loadings, 1)))
            yield coming.popleft().result()


def _run_aside(loading: Loading, device: Device, mark: Mailbox) -> Loaded:
    with Scope(device), device.aside():
        mark.read()  # Work that was queued earlier may have had this memory.
        return loading.run()
