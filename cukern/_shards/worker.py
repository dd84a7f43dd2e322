"""What a Dask worker does with its chunks during a fit. They stay in this module's registry.

Dask recomputes a lost task's result, which would silently restart a chunk's part of the fit. So the
fit's state is no task's result, and calls on it go around the scheduler's task graph.
"""

import asyncio
import itertools
import pickle
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from .._runtime import Origin, origin_of
from .._runtime.interop import to_host
from .blocks import Blocks
from .budget import Footprint
from .matrix import Matrix, check_matrix
from .placement import for_many_passes
from .sharded import PerBlock, Sharded, Step, add_up
from .transport import pack

#: The operation under which a worker takes calls straight from a client.
_HANDLER = "cukern_serve"


class LostWorkerError(RuntimeError):
    def __init__(self, *_: object) -> None:
        super().__init__(
            "A Dask worker was lost, and with it the state of its rows. Fit again, and Dask will"
            " recompute them."
        )


class Chunk(NamedTuple):
    """What the client knows of one."""

    address: str | None
    n_rows: int
    n_features: int
    dtype: np.dtype[Any]
    is_sparse: bool
    longest_row: int


@dataclass
class Holding:
    """A process's chunks of one matrix, by their numbers."""

    address: str | None
    origins: dict[int, Origin] = field(default_factory=dict)
    matrices: dict[int, Matrix] = field(default_factory=dict)
    blocks: dict[int, Blocks] = field(default_factory=dict)
    placements: ExitStack = field(default_factory=ExitStack)

    def place(
        self,
        chunks: list[int],
        dtype: Any,
        footprint: Footprint,
        limit: float | None,
        unit_length: bool,
    ) -> list[Any]:
        self.blocks.clear()
        self.placements.close()
        matrices = [replace(self.matrices[chunk], dtype=dtype) for chunk in chunks]
        placing = for_many_passes(matrices, footprint, limit, unit_length=unit_length)
        placed = self.placements.enter_context(placing)
        self.blocks.update(zip(chunks, placed, strict=True))
        return [blocks.spans for blocks in placed]

    def number(self, chunks: list[int], firsts: dict[int, int]) -> list[Any]:
        for chunk in chunks:
            self.blocks[chunk].first = firsts[chunk]
        return [None] * len(chunks)

    def visit(self, chunks: list[int], step: Step, arguments: Any, into: int | None) -> list[Any]:
        return [pack(list(self.blocks[chunk].visit(step, arguments, into))) for chunk in chunks]

    def sum(self, chunks: list[int], step: Step, arguments: Any) -> list[Any]:
        return [pack(self.blocks[chunk].sum(step, *arguments)) for chunk in chunks]

    def sum_together(self, chunks: list[int], step: Step, arguments: Any) -> list[Any]:
        """Give the sums of all the chunks as the first one's."""
        visits = (self.blocks[chunk].visit(step, arguments, None) for chunk in chunks)
        return [pack(add_up(itertools.chain.from_iterable(visits)))] + [pack([])] * len(chunks[1:])

    def store(self, chunks: list[int], key: int, values: Any, dtype: Any) -> list[Any]:
        (chunk,) = chunks
        self.blocks[chunk].store(key, values, dtype)
        return [None]

    def join(self, chunks: list[int], sharded: Sharded) -> list[Any]:
        return [self.blocks[chunk].join(sharded, self.origins[chunk]) for chunk in chunks]

    def view(self, chunks: list[int], token: str, rows: PerBlock) -> list[Any]:
        """Hold some rows of these chunks under another token."""
        viewed = _holdings[token, self.address] = Holding(self.address, self.origins)
        viewed.matrices = {chunk: self.matrices[chunk].view(rows[chunk]) for chunk in chunks}
        return [_describe(viewed.matrices[chunk], self.address) for chunk in chunks]

    def download(self, chunks: list[int], sharded: Sharded) -> list[Any]:
        return [self.blocks[chunk].download(sharded) for chunk in chunks]

    def take(self, chunks: list[int], rows: PerBlock) -> list[Any]:
        return [to_host(self.matrices[chunk].take(rows[chunk]).plain) for chunk in chunks]


#: By each matrix's token, and the address of its worker, since workers may share a process.
_holdings: dict[tuple[str, str | None], Holding] = {}


def hold(values: Any, chunk: int, *, token: str, name: str, remote: bool) -> Chunk:
    address = None
    if remote:
        from distributed import get_worker

        address = (own := get_worker()).address
        own.handlers.setdefault(_HANDLER, MethodType(_serve_directly, own))
    with (origin := origin_of(values)).running():
        matrix = check_matrix(values, name)
    holding = _holdings.setdefault((token, address), Holding(address))
    holding.origins[chunk], holding.matrices[chunk] = origin, matrix
    return _describe(matrix, address)


def _describe(matrix: Matrix, address: str | None) -> Chunk:
    return Chunk(
        address,
        matrix.n_rows,
        matrix.n_features,
        matrix.dtype,
        matrix.is_sparse,
        matrix.longest_row,
    )


def serve(token: str, address: str | None, chunks: list[int], call: bytes) -> list[Any]:
    """Run a method of `Holding`, which gives a result for each of the chunks."""
    if (holding := _holdings.get((token, address))) is None:
        raise LostWorkerError
    with holding.origins[chunks[0]].running():
        forgotten, method, arguments = pickle.loads(call)
        for blocks in holding.blocks.values():
            for key in forgotten:
                blocks.forgetting(key)()
        served: Callable[..., list[Any]] = getattr(holding, method)
        return served(chunks, *arguments)


async def _serve_remotely(
    token: str, chunks: dict[str, list[int]], call: bytes, dask_worker: Any
) -> tuple[list[Any], Exception | None]:
    """Return an error of the call's own, so that it is not taken for a failure of the worker."""
    address = dask_worker.address
    try:
        return await asyncio.to_thread(serve, token, address, chunks[address], call), None
    except Exception as error:
        return [], error


async def _serve_directly(dask_worker: Any, token: str, chunks: Any, call: bytes) -> Any:
    from distributed.protocol import to_serialize

    shares = {dask_worker.address: list(chunks)}
    results, error = await _serve_remotely(token, shares, call, dask_worker)
    # Within one process, Dask unwraps what is in lists but not what is in tuples.
    return [list(map(to_serialize, results)), to_serialize(error)]


async def _ask_directly(client: Any, token: str, shares: dict[str, list[int]], call: bytes) -> Any:
    from distributed.protocol import to_serialize

    asking = (
        getattr(client.rpc(address), _HANDLER)(token=token, chunks=chunks, call=to_serialize(call))
        for address, chunks in shares.items()
    )
    return dict(zip(shares, await asyncio.gather(*asking, return_exceptions=True), strict=True))


def _reaches_workers(client: Any) -> bool:
    """Go by the client's `direct_to_workers`. If that is not set, its own machine is in reach."""
    from distributed import LocalCluster

    allowed = client.direct_to_workers
    return isinstance(client.cluster, LocalCluster) if allowed is None else bool(allowed)


def ask(client: Any, token: str, shares: dict[str, list[int]], call: bytes) -> dict[int, Any]:
    """Have each of these workers serve its chunks, all at once. Return the results by chunk."""
    if _reaches_workers(client):
        replies = client.sync(_ask_directly, client, token, shares, call)
    else:
        replies = client.run(
            _serve_remotely, token, shares, call, workers=list(shares), on_error="return"
        )
    for address in shares:
        reply = replies.get(address)
        if isinstance(reply, Exception) and not isinstance(reply, OSError):
            raise reply  # Dask reports a broken connection or a timeout as an OSError.
        if not isinstance(reply, tuple | list):
            raise LostWorkerError from reply
    if errors := [replies[address][1] for address in shares if replies[address][1]]:
        raise max(errors, key=lambda error: getattr(error, "least", 0))  # Of the memory needed.
    return {
        chunk: result
        for address, chunks in shares.items()
        for chunk, result in zip(chunks, replies[address][0], strict=True)
    }


def fetch(token: str, address: str, chunk: int, call: bytes) -> Any:
    """Serve one chunk as a task, whichever worker the scheduler has given that to."""
    from distributed import get_client, get_worker

    if get_worker().address == address:
        return serve(token, address, [chunk], call)[0]
    return ask(get_client(), token, {address: [chunk]}, call)[chunk]


def release(token: str) -> None:
    for key in [key for key in list(_holdings) if key[0] == token]:
        if holding := _holdings.pop(key, None):
            holding.placements.close()
