"""Centers that stay on the device between calls: a user's, and those of each fitted estimator."""

import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._layers.bound import DeviceBound
from ..._runtime import SharedMemory, current_device
from .snapshot import Snapshot

#: Centers are compared in pieces of this size, on up to so many threads.
_PIECE_BYTES, _MOST_THREADS = 4 << 20, 8


class PackedCenters(DeviceBound):
    """A snapshot of some centers on the device, which :func:`pack_centers` makes.

    Attributes
    ----------
    shape : tuple of int
        (n_clusters, n_features).
    metric : str
        The metric that they were packed for.
    """

    _remedy = "Store the centers, and pack them again."

    def __init__(self, snapshot: Snapshot, metric: str) -> None:
        self._device = device = current_device()
        device.wait_for(device.current_stream())
        self._snapshot = snapshot
        self._memory = SharedMemory(device, device.current_stream(), snapshot)
        self.shape = snapshot.rows.shape
        self.metric = metric

    def __repr__(self) -> str:
        return f"PackedCenters(shape={self.shape}, metric={self.metric!r})"


def snapshot_in(packed: PackedCenters) -> Snapshot:
    """Return it for use on the current device and stream."""
    device = current_device()
    if device.name != packed._device.name:
        raise ValueError(
            f"centers were packed on {packed._device.name}, but the call runs on {device.name}."
        )
    packed._memory.use_on(device.current_stream())
    return packed._snapshot


@dataclass(frozen=True)
class _Kept:
    #: A copy of the centers, and what else the snapshot depends on.
    values: NDArray[Any]
    setting: tuple[object, ...]
    packed: PackedCenters


#: By estimator. They are no attribute, because predicting must not change an estimator.
_kept: "weakref.WeakKeyDictionary[object, _Kept]" = weakref.WeakKeyDictionary()


def kept_snapshot(
    owner: object, values: NDArray[Any], name: str, metric: str, *, dense: bool
) -> Snapshot:
    """Return the snapshot of the owner's last call, unless the values have changed since."""
    kept, setting = _kept.get(owner), (current_device(), metric, dense)
    if kept is None or kept.setting != setting or not _are_equal(kept.values, values):
        kept = None
        forget_snapshot(owner)
        snapshot = Snapshot.of(values := values.copy(), name, spherical=metric == "cosine")
        packed = PackedCenters(snapshot.packed() if dense else snapshot, metric)
        kept = _kept[owner] = _Kept(values, setting, packed)
    return snapshot_in(kept.packed)


def forget_snapshot(owner: object) -> None:
    _kept.pop(owner, None)


def _are_equal(first: NDArray[Any], second: NDArray[Any]) -> bool:
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    if (pieces := min(first.nbytes // _PIECE_BYTES, len(first))) < 2:
        return np.array_equal(first, second)
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        return all(pool.map(np.array_equal, *(np.array_split(x, pieces) for x in (first, second))))
