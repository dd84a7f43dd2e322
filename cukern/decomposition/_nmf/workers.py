"""Spreads restarts over the GPUs of a Dask cluster. A worker that is lost costs only time."""

import os
import socket
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._estimator import Task
from ..._runtime import Device, Origin, ceil_div, current_device
from ..._runtime.interop import to_host
from ..._runtime.scope import select_device
from ..._shards import Matrix, check_matrix
from ..._shards.remote import current_client
from ..._version import __version__
from .memory import Budget
from .progress import Progress
from .restarts import Restarts, run_restarts
from .setup import beta_of, load_whole, stop_of

#: A task's restarts take about this many columns, which keep the tensor cores busy.
_TASK_COLUMNS = 256
_POLL_SECONDS = 1.0
_VISIBLE = "CUDA_VISIBLE_DEVICES"


class Workers:
    """One worker of the current client for each GPU that gives this process's bits."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix, self._client = matrix, _client_outside_tasks()
        self._addresses = _suitable(self._client) if self._client else []
        #: Each worker's copy of X, which is sent with its first task.
        self._copies: dict[str, Any] = {}

    def run(self, model: Any, seeds: NDArray[Any], results: Restarts, progress: Progress) -> None:
        """Fill `results` as `run_restarts` does, for as long as any worker is left."""
        left = np.flatnonzero(results.n_iter == 0)
        if not self._addresses or not len(left):
            return
        rank, count = int(model.n_components), len(self._addresses)
        rounds = ceil_div(len(left), count * max(_TASK_COLUMNS // rank, 1))
        waiting = deque(np.array_split(left, min(rounds * count, len(left))))
        running: dict[str, tuple[Any, NDArray[Any]]] = {}
        try:
            while self._addresses and (waiting or running):
                for address in [each for each in self._addresses if each not in running]:
                    if waiting and (future := self._submit(address, model, seeds[waiting[0]])):
                        running[address] = future, waiting.popleft()
                for address, outcome in self._ended(
                    {key: each[0] for key, each in running.items()}
                ):
                    places = running.pop(address)[1]
                    if outcome is None:
                        self._addresses.remove(address)
                        waiting.append(places)
                        continue
                    results._put(places, outcome[0])
                    progress.problem = outcome[1] or progress.problem
                    for n_iter in outcome[0].n_iter.tolist():
                        progress.report(rank, n_iter, 1)
        finally:
            for future, _ in running.values():
                with suppress(Exception):
                    future.cancel()

    def _submit(self, address: str, model: Any, seeds: NDArray[Any]) -> Any:
        """Return None if the worker is lost."""
        try:
            if address not in self._copies:
                values = _Values(to_host(self._matrix.plain), self._matrix.dtype)
                self._copies[address] = self._client.scatter(values, workers=[address], hash=False)
            return self._client.submit(
                _run_task, self._copies[address], model, seeds, workers=[address], pure=False
            )
        except (OSError, KeyError):
            self._addresses.remove(address)
            return None

    def _ended(self, futures: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """Wait a little, and yield each worker whose task has ended, with None if it failed.

        What no worker finishes runs in this process, which raises any error that is the fit's own.
        """
        if futures:
            with suppress(Exception):
                sys.modules["distributed"].wait(
                    list(futures.values()), _POLL_SECONDS, "FIRST_COMPLETED"
                )
        alive = self._client.nthreads()
        for address, future in futures.items():
            if future.done() or address not in alive:
                outcome = None
                with suppress(Exception):
                    outcome = future.result() if address in alive else None
                future.cancel()
                yield address, outcome


@dataclass(eq=False)
class _Values:
    """X on the host, and what it becomes on the device."""

    values: Any
    dtype: np.dtype[Any]


def _client_outside_tasks() -> Any:
    """A task that waited for other tasks could hold up the workers that they need."""
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    with suppress(ValueError):
        distributed.get_worker()
        return None
    return current_client()


def _suitable(client: Any) -> list[str]:
    """Workers that share a GPU are passed over before they start CUDA, which takes its memory."""
    kind, _, number = current_device().name.partition(":")
    by_gpu: dict[Any, str] = {}
    with suppress(Exception):  # The cluster may be gone, or lack cukern.
        hosts = client.run(socket.gethostname)
        visible = client.run(os.getenv, _VISIBLE)
        for address in sorted(hosts):
            by_gpu[_gpu(hosts[address], visible[address], 0) if kind == "cuda" else address] = (
                address
            )
        if kind == "cuda" and by_gpu.keys() == {
            _gpu(socket.gethostname(), os.getenv(_VISIBLE), int(number))
        }:
            return []
        found = (
            client.run(_describe, workers=list(by_gpu.values()), on_error="ignore")
            if by_gpu
            else {}
        )
        return [address for address in found if found[address] == _describe(current_device())]
    return []


def _gpu(host: str, visible: str | None, number: int) -> tuple[str, str]:
    return host, visible.split(",")[number].strip() if visible else str(number)


def _describe(device: Device | None = None) -> tuple[Any, ...]:
    """Return what decides a fit's bits, besides its arguments."""
    device = device or select_device()
    return __version__, device.description, device.limits


def _run_task(X: _Values, model: Any, seeds: NDArray[Any]) -> tuple[Restarts, str | None]:
    """Also return the warning that the fits give, if any."""
    with Origin("numpy").running():
        matrix = replace(check_matrix(X.values, "X"), dtype=X.dtype)
        data, rank = load_whole(model, matrix), int(model.n_components)
        size = Budget(matrix, data, model.max_memory).batch_size(rank, beta_of(model), model.init)
        results = Restarts._unfinished(len(seeds), rank, matrix.n_features, data.result_dtype)
        progress = Progress(len(seeds), stop_of(model), Task(), is_shown=False)
        run_restarts(model, data, seeds, results, size, progress)
        return results, progress.problem
