"""Seeding for streamed and Dask rows. The host draws a block, and that block draws a row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._runtime import Array, current_device
from ..._shards import Changed, PerBlock, Sharded, Shards
from .._launch.potentials import Potentials
from .._launch.rows import Centers
from .shard import Shard


class BlockwisePotentials:
    def __init__(self, shards: Shards, block_shards: Sharded) -> None:
        self._shards, self._block_shards = shards, block_shards
        self._closest: Changed | None = None
        #: The latest trial that was kept. Each pass applies it first, which is idempotent.
        self._latest: Centers | None = None
        self._totals = np.array(self._map(_total))

    def draw(self, uniforms: Array, drawn: Array) -> None:
        device, totals = current_device(), self._totals
        ends = np.cumsum(totals)
        targets = device.download(uniforms) * ends[-1]
        # Whatever the rounding, a block with no potential is drawn only if none has any.
        owners = np.minimum(np.searchsorted(ends, targets, side="right"), ends.argmax())
        within = (targets - np.append(0, ends)[owners]) / np.where(totals > 0, totals, 1)[owners]
        own = PerBlock({int(each): within[owners == each] for each in np.unique(owners)})
        rows = np.empty(len(owners), np.int32)
        for block, found in zip(own, self._map(_draw, own), strict=True):
            rows[owners == block] = self._shards.spans[block].start + found
        device.write(drawn, rows)

    def add_centers(self, centers: Centers) -> None:
        shards = self._shards
        self._closest = self._closest or Changed(shards.keep(_far, shards.own_spans))
        self._totals = np.array(self._map(_total, centers))

    def add_best_trial(self, trials: Centers, trial_rows: Array, seed: Array) -> None:
        device, trial_potentials = current_device(), np.array(self._map(_weigh, trials))
        best = int(trial_potentials.sum(axis=0).argmin())
        self._totals, self._latest = trial_potentials[:, best], trials[best : best + 1]
        device.write(seed, device.download(trial_rows)[best : best + 1])

    def _map(self, step: Any, *arguments: Any) -> list[Any]:
        return self._shards.map(
            _visit, self._block_shards, self._closest, self._latest, step, *arguments
        )


def _visit(
    shard: Shard, closest: Array | None, latest: Centers | None, step: Any, *rest: Any
) -> Any:
    potentials = Potentials(shard.assigner, shard.weights, closest)
    if latest:
        potentials.add_centers(latest)
    return step(potentials, *rest)


def _far(span: slice) -> Array:
    return current_device().upload(np.full(span.stop - span.start, np.inf))


def _total(potentials: Potentials, added: Centers | None = None) -> float:
    if added:
        potentials.add_centers(added)
    return float(current_device().download(potentials.chunk_sums).sum())


def _draw(potentials: Potentials, uniforms: NDArray[Any]) -> NDArray[Any]:
    device = current_device()
    potentials.draw(device.upload(uniforms), drawn := device.empty(len(uniforms), np.int32))
    return device.download(drawn)


def _weigh(potentials: Potentials, trials: Centers) -> Any:
    return current_device().download(potentials.weigh(trials)[1]).sum(axis=1)
