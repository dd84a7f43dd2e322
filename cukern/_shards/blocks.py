"""Rows in this process: on the device as one block, or streamed to it a block at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from .._linalg import with_unit_length
from .._linalg.csr import check_features
from .._linalg.rows import with_total
from .._runtime import Origin, cached_property, current_device
from .._runtime.interop import to_device, to_host
from .budget import has_room
from .loading import Loaded, Loading, Source, prefetched, run_beside
from .matrix import Matrix
from .sharded import ROWS, Changed, PerBlock, Sharded, Shards, Step
from .sparse_input import malformed


class Blocks(Shards):
    """With no `size`, the rows and all stored values stay on the device.

    Otherwise `size` rows are loaded at a time, and stored values are kept on the host in between.
    A sparse matrix is made CSR on the device, unless that lacks room or `max_memory` is set.
    """

    def __init__(
        self,
        matrix: Matrix,
        size: int | None = None,
        *,
        unit_length: bool = False,
        max_memory: float | None = None,
    ) -> None:
        self.matrix, self.unit_length, self._max_memory = matrix, unit_length, max_memory
        self.is_whole = size is None
        step = max(size or matrix.n_rows, 1)
        starts = range(0, matrix.n_rows, step)
        self.spans = [slice(start, min(start + step, matrix.n_rows)) for start in starts]
        #: The number of the first block, where these are some of a larger matrix's.
        self.first = 0
        #: For each key, the dtype on the device and each block's array.
        self._stored: dict[int, tuple[np.dtype[Any], list[Any]]] = {}
        self._resident: Loaded = {}
        #: For each block of a SciPy matrix that has been checked, its rows in canonical form and
        #: where they lie in that.
        self._canonical: dict[int, tuple[Source, slice]] = {}

    def visit(self, step: Step, arguments: tuple[Any, ...], into: int | None) -> Iterator[Any]:
        device, keys = current_device(), _loaded_keys(arguments)
        given = [each for each in arguments if isinstance(each, PerBlock)]
        indices = [
            i for i in range(len(self.spans)) if all(self.first + i in each for each in given)
        ]
        changed = [each.sharded.key for each in arguments if isinstance(each, Changed)]
        kept = []
        for index, loaded in self._walk(indices, keys):
            result = [step(*(self._resolve(each, index, loaded) for each in arguments))]
            if not self.is_whole:
                for key in changed:
                    self._stored[key][1][index] = device.download(loaded[key])
                loaded.clear()
            if into is None:
                yield result.pop()
            elif self.is_whole:
                loaded[into] = result.pop()
            else:
                kept.append(device.download(result.pop()))
        if into is not None and kept:
            self._stored[into] = kept[0].dtype, kept

    def load_beside(self, launch: Callable[[], None]) -> None:
        """Upload whole rows while the device does other work, which `launch` queues."""
        self._resident.update(self._prepared(0, run_beside(self._loading(0, {ROWS}), launch)))

    def store(self, key: int, values: Any, dtype: np.dtype[Any]) -> None:
        if self.is_whole:
            self._resident[key] = to_device(values, dtype)
        else:
            self._stored[key] = dtype, [values[span] for span in self.spans]

    def forgetting(self, key: int) -> Callable[[], object]:
        return partial((self._resident if self.is_whole else self._stored).pop, key, None)

    def join(self, sharded: Sharded, origin: Origin) -> Any:
        if self.is_whole:
            return origin.deliver(self._resident[sharded.key])
        return origin.deliver(self.download(sharded))

    def download(self, sharded: Sharded) -> NDArray[Any]:
        if self.is_whole:
            return current_device().download(self._resident[sharded.key])
        return np.concatenate(list(map(to_host, self._stored[sharded.key][1])))

    def collect(
        self, origin: Origin, fill: Callable[..., object], *outputs: tuple[tuple[int, ...], Any]
    ) -> list[Any]:
        """Return arrays of the given row shapes and dtypes, written by ``fill(rows, *parts)``."""
        device = current_device()
        on_device = origin.gpu is not None or self.is_whole
        allocate: Any = device.empty if on_device else np.empty
        results = [allocate((self.matrix.n_rows, *shape), dtype) for shape, dtype in outputs]

        def step(rows: Any, span: slice) -> None:
            parts = [result[span] for result in results]
            staged = parts if on_device else [device.empty(x.shape, x.dtype) for x in parts]
            fill(rows, *staged)
            for part, array in zip(parts, staged, strict=True):
                if part is not array:
                    part[...] = device.download(array)

        self.map(step, self.rows, self.own_spans)
        return [origin.deliver(result) for result in results]

    @cached_property
    def _source(self) -> Source:
        matrix, values = self.matrix, self.matrix.values
        if not matrix.is_sparse:
            return values
        if self._max_memory is not None or (values.is_host_csr and not self.is_whole):
            return values.csr
        fits = has_room(values.conversion_bytes(matrix.dtype), None)
        return (fits and values.on_device(matrix.dtype)) or values.csr

    def _walk(self, indices: list[int], keys: set[int]) -> Iterator[tuple[int, Loaded]]:
        if not self.is_whole:
            loadings = (self._loading(index, keys) for index in indices)
            for index, loaded in zip(indices, prefetched(loadings), strict=True):
                yield index, self._prepared(index, loaded)
        elif indices:
            if ROWS not in self._resident:
                self._resident.update(self._prepared(0, self._loading(0, {ROWS}).run()))
            yield 0, self._resident

    def _loading(self, index: int, keys: set[int]) -> Loading:
        loading = Loading()
        if ROWS in keys:
            source = self._canonical.get(index) or (self._source, self.spans[index])
            loading.loaded[ROWS] = loading.rows(*source, self.matrix.dtype)
        for key in keys - {ROWS}:
            dtype, arrays = self._stored[key]
            loading.loaded[key] = loading.array(arrays[index], dtype)
        return loading

    def _prepared(self, index: int, loaded: Loaded) -> Loaded:
        if ROWS in loaded and index not in self._canonical and scipy.sparse.issparse(self._source):
            self._make_canonical(index, loaded)
        if self.matrix.row_total and ROWS in loaded:
            loaded[ROWS] = with_total(loaded[ROWS], self.matrix.row_total)
        if self.unit_length and ROWS in loaded:
            loaded[ROWS] = with_unit_length(loaded[ROWS])
        return loaded

    def _make_canonical(self, index: int, loaded: Loaded) -> None:
        """Kernels need each row's columns sorted and distinct. If they are not, load a copy."""
        source, span = self._canonical[index] = self._source, self.spans[index]
        is_outside, is_unsorted = check_features(loaded[ROWS])
        if is_outside:
            raise malformed(self.matrix.name, f"indices must be from 0 to {source.shape[1] - 1}")
        if is_unsorted:
            del loaded[ROWS]
            copy = source[np.arange(span.start, span.stop)]
            copy.sum_duplicates()
            self._canonical[index] = copy, slice(0, copy.shape[0])
            loaded.update(self._loading(index, {ROWS}).run())

    def _resolve(self, argument: Any, index: int, loaded: Loaded) -> Any:
        if isinstance(argument, PerBlock):
            return argument[self.first + index]
        sharded = argument.sharded if isinstance(argument, Changed) else argument
        if not isinstance(sharded, Sharded):
            return argument
        if sharded.recipe and sharded.key not in loaded:
            make, arguments = sharded.recipe
            loaded[sharded.key] = make(*(self._resolve(each, index, loaded) for each in arguments))
        return loaded[sharded.key]


def _loaded_keys(arguments: tuple[Any, ...]) -> set[int]:
    """Return the keys of the rows and stored arrays that these arguments need."""
    keys = set()
    for argument in arguments:
        sharded = argument.sharded if isinstance(argument, Changed) else argument
        if isinstance(sharded, Sharded):
            keys |= _loaded_keys(sharded.recipe[1]) if sharded.recipe else {sharded.key}
    return keys
