"""The client's side of a fit on a Dask array, whose chunks stay with their workers."""

import itertools
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from .._runtime import FLOAT64, Array, Origin
from .._runtime.interop import is_cupy, is_dask, to_host
from . import worker
from .budget import Footprint
from .lazy import by_rows, dense_meta, for_each_chunk, from_blocks
from .matrix import MAX_SIDE, Matrix, check_matrix
from .placement import for_many_passes
from .sharded import PerBlock, Sharded, Shards, Step, add_up, locate
from .transport import pack


@dataclass(frozen=True)
class DaskMatrix(Matrix):
    #: None for Dask's local scheduler, with which this process is the only worker.
    client: Any
    token: str
    #: By their numbers, those that have rows.
    chunks: dict[int, worker.Chunk]

    @property
    def n_rows(self) -> int:
        return sum(chunk.n_rows for chunk in self.chunks.values())

    @property
    def is_sparse(self) -> bool:
        return any(chunk.is_sparse for chunk in self.chunks.values())

    @property
    def longest_row(self) -> int:
        return max(chunk.longest_row for chunk in self.chunks.values())

    @property
    def firsts(self) -> NDArray[Any]:
        """The number of each chunk's first row."""
        return np.cumsum([0, *(chunk.n_rows for chunk in self.chunks.values())])[:-1]

    def take(self, rows: NDArray[Any]) -> Matrix:
        own, order = self._locate(rows)
        parts = self.call("take", own, chunks=list(own))
        stacked = (scipy.sparse.vstack(parts, "csr") if self.is_sparse else np.vstack(parts))[order]
        return replace(check_matrix(stacked, self.name), dtype=self.dtype)

    @contextmanager
    def viewing(self, rows: NDArray[np.intp]) -> Iterator[Matrix]:
        own, _ = self._locate(rows)
        with _new_token(self.client) as token:
            found = self.call("view", token, own, chunks=list(own))
            yield replace(self, token=token, chunks=dict(zip(own, found, strict=True)))

    @property
    def row_chunks(self) -> tuple[int, ...]:
        """The number of rows in each of the array's chunks, the empty ones included."""
        numbers = range(self.values.numblocks[0])
        return tuple(self.chunks[each].n_rows if each in self.chunks else 0 for each in numbers)

    def snapshot(self, values: NDArray[Any]) -> Any:
        """Return a value for each row as a Dask array like this one, which needs no worker."""
        import dask.array

        array = dask.array.from_array(values, (self.row_chunks,), name=False)
        meta = dense_meta(self.values, (), values.dtype)
        return array.map_blocks(sys.modules["cupy"].asarray, meta=meta) if is_cupy(meta) else array

    def _locate(self, rows: NDArray[Any]) -> tuple[PerBlock, NDArray[Any]]:
        places, order = locate(self.firsts, rows)
        return PerBlock({list(self.chunks)[place]: each for place, each in places.items()}), order

    def call(
        self, method: str, *arguments: Any, chunks: Sequence[int] = (), forget: Sequence[int] = ()
    ) -> list[Any]:
        """Run a method of `worker.Holding` on these chunks, or on all, and keep their order."""
        chunks, call = list(chunks or self.chunks), pack((forget, method, arguments))
        if self.client is None:
            return worker.serve(self.token, None, chunks, call)
        shares: dict[Any, list[int]] = {}
        for chunk in chunks:
            shares.setdefault(self.chunks[chunk].address, []).append(chunk)
        results = worker.ask(self.client, self.token, shares, call)
        return [results[chunk] for chunk in chunks]


@contextmanager
def holding(values: Any, name: str) -> Iterator[Matrix]:
    """Check a matrix. A Dask array is computed, and its workers hold the chunks while inside."""
    if not is_dask(values):
        yield check_matrix(values, name)
        return
    values, client = by_rows(values, name), current_client()
    with _new_token(client) as token:
        hold = partial(worker.hold, token=token, name=name, remote=client is not None)
        if client is None:  # Dask's local scheduler may compute in other processes.
            found = [hold(*pair) for pair in for_each_chunk(values, _pair)]
        else:
            found = for_each_chunk(values, hold, scheduler=client)
        chunks = {number: chunk for number, chunk in enumerate(found) if chunk.n_rows}
        yield _checked(DaskMatrix(values, _common_dtype(chunks), name, client, token, chunks))


@contextmanager
def _new_token(client: Any) -> Iterator[str]:
    """Give a name for the workers to hold chunks under, and have them dropped afterwards."""
    token = uuid.uuid4().hex
    try:
        yield token
    finally:
        worker.release(token)
        if client is not None:
            with suppress(OSError):
                client.run(worker.release, token, on_error="ignore")


@contextmanager
def placed(
    matrix: Matrix, footprint: Footprint, max_memory: float | None, *, unit_length: bool = False
) -> Iterator[Shards]:
    """Make any matrix ready for many passes."""
    if isinstance(matrix, DaskMatrix):
        yield DaskShards(matrix, footprint, max_memory, unit_length=unit_length)
        return
    with for_many_passes([matrix], footprint, max_memory, unit_length=unit_length) as (blocks,):
        yield blocks


class DaskShards(Shards):
    matrix: DaskMatrix

    def __init__(
        self, matrix: DaskMatrix, footprint: Footprint, limit: float | None, *, unit_length: bool
    ) -> None:
        self.matrix, self.unit_length = matrix, unit_length
        self._forgotten: list[int] = []
        cuts = matrix.call("place", matrix.dtype, footprint, limit, unit_length)
        self.spans = [
            slice(first + span.start, first + span.stop)
            for first, spans in zip(matrix.firsts.tolist(), cuts, strict=True)
            for span in spans
        ]
        numbers = itertools.accumulate(map(len, cuts), initial=0)
        matrix.call("number", dict(zip(matrix.chunks, numbers, strict=False)))

    def visit(self, step: Step, arguments: tuple[Any, ...], into: int | None) -> Iterator[Any]:
        for packed in self._call("visit", step, arguments, into):
            yield from pickle.loads(packed)

    def sum(self, step: Step, *arguments: Any) -> list[Array]:
        return add_up(map(pickle.loads, self._call("sum", step, arguments)))

    def sum_integers(self, step: Step, *arguments: Any) -> list[Array]:
        return add_up(map(pickle.loads, self._call("sum_together", step, arguments)))

    def store(self, key: int, values: Any, dtype: np.dtype[Any]) -> None:
        matrix = self.matrix
        for (number, chunk), first in zip(matrix.chunks.items(), matrix.firsts, strict=True):
            matrix.call(
                "store", key, to_host(values[first : first + chunk.n_rows]), dtype, chunks=[number]
            )

    def forgetting(self, key: int) -> Callable[[], object]:
        return partial(self._forgotten.append, key)

    def join(self, sharded: Sharded, origin: Origin) -> Any:
        """Return a Dask array with the matrix's chunks of rows, which stay where they are."""
        matrix = self.matrix
        ((shape, dtype),) = self.map(_layout, sharded, PerBlock({0: None}))
        meta = dense_meta(matrix.values, shape, dtype)
        return from_blocks(self._joined(sharded), matrix.row_chunks, meta)

    def download(self, sharded: Sharded) -> NDArray[Any]:
        return np.concatenate(self._call("download", sharded))

    def _joined(self, sharded: Sharded) -> list[Any]:
        matrix = self.matrix
        if matrix.client is None:
            return self._call("join", sharded)
        from distributed import wait

        call = pack(((), "join", (sharded,)))
        futures = [
            matrix.client.submit(
                *(worker.fetch, matrix.token, chunk.address, number, call),
                workers=[chunk.address],
                allow_other_workers=True,  # Or it would wait for ever for a worker that has died.
                pure=False,
            )
            for number, chunk in matrix.chunks.items()
        ]
        wait(futures)
        matrix.client.gather([future for future in futures if future.status == "error"])
        return futures

    def _call(self, method: str, *arguments: Any) -> list[Any]:
        forget = [self._forgotten.pop() for _ in range(len(self._forgotten))]
        return self.matrix.call(method, *arguments, forget=forget)


def _pair(chunk: Any, number: int) -> tuple[Any, int]:
    return chunk, number


def _layout(block: Array, _: None) -> tuple[tuple[int, ...], np.dtype[Any]]:
    return block.shape[1:], block.dtype


def current_client() -> Any:
    try:
        from distributed import get_client

        return get_client()
    except (ImportError, ValueError):
        return None


def _common_dtype(chunks: dict[int, worker.Chunk]) -> np.dtype[Any]:
    dtypes = {chunk.dtype for chunk in chunks.values()}
    return dtypes.pop() if len(dtypes) == 1 else FLOAT64


def _checked(matrix: DaskMatrix) -> DaskMatrix:
    for number, chunk in matrix.chunks.items():
        if chunk.is_sparse != matrix.is_sparse:
            raise ValueError(f"The chunks of {matrix.name} must be all dense or all sparse.")
        if chunk.n_features != matrix.n_features:
            raise ValueError(
                f"Chunk {number} of {matrix.name} has {chunk.n_features} features, but the array"
                f" declares {matrix.n_features}."
            )
    if matrix.n_rows > MAX_SIDE:
        raise ValueError(f"{matrix.name} has {matrix.n_rows:,} rows, but may have {MAX_SIDE:,}.")
    return matrix
