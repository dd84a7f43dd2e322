"""A user's batch of k-means problems: its checks, its groups, and its row-sized results."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._runtime import Array, current_device
from ..._runtime.interop import as_dense, is_cupy, to_device, to_host
from ..._shards import Matrix, check_matrix
from .._checks import check_centers
from .launch import VEC8S

_GROUP_BYTES = 1 << 30
#: A problem whose assignment takes more multiply-adds than this pays for launches of its own, and
#: is better off with a single fit's screen. The second is for rows too long for that of a batch.
_MOST_SCREENED, _MOST_UNSCREENED = 2**32, 2**27


class Batch:
    def __init__(self, values: Any) -> None:
        self._values = values = as_dense(values, "X")
        if values.ndim != 3:
            raise ValueError(
                f"X has shape {values.shape}, but needs (n_problems, n_samples, n_features)."
            )
        if values.dtype.kind not in "biufV":
            raise TypeError(f"X must hold real numbers, got dtype {values.dtype}.")
        self.count, self.n_rows, self.n_features = values.shape
        #: Has the shape and dtypes of a problem.
        self.each = check_matrix(np.broadcast_to(np.zeros((), values.dtype), values.shape[1:]), "X")

    def check_centers(self, values: Any, name: str, dtype: Any, *, spherical: bool) -> NDArray[Any]:
        """Return (problems, clusters, features), from that or from centers for all to share."""
        given = to_host(as_dense(values, name))
        has_axes = given.ndim == 2 or (given.ndim == 3 and len(given) == self.count)
        if not has_axes or given.shape[-1] != self.n_features:
            raise ValueError(
                f"{name} has shape {given.shape}, but needs (n_problems, n_clusters, n_features) ="
                f" ({self.count}, any, {self.n_features}), or that without its first axis."
            )
        flat = given.reshape(-1, self.n_features)
        if self.count:
            flat = check_centers(flat, name, dtype, spherical=spherical)
        return np.broadcast_to(flat.reshape(given.shape), (self.count, *given.shape[-2:]))

    def is_large(self, n_clusters: int, max_memory: float | None = None) -> bool:
        """Whether its problems are better taken one at a time."""
        most = _MOST_SCREENED if self.n_features <= 8 * max(VEC8S) else _MOST_UNSCREENED
        work = self.n_rows * n_clusters * self.n_features
        return work > most or not self._group_size(n_clusters, max_memory)

    def groups(self, n_clusters: int, max_memory: float | None = None) -> Iterator[slice]:
        size = max(self._group_size(n_clusters, max_memory), 1)
        return (slice(first, min(first + size, self.count)) for first in range(0, self.count, size))

    def on_device(self, group: slice) -> Array:
        return to_device(self._values[group], self.each.dtype)

    def alone(self, problem: int) -> Matrix:
        return check_matrix(self._values[problem], "X")

    def output(self, dtype: Any) -> "Output":
        allocate: Any = current_device().empty if is_cupy(self._values) else np.empty
        return Output(allocate((self.count, self.n_rows), dtype))

    def _group_size(self, n_clusters: int, max_memory: float | None) -> int:
        """Count each problem's rows, what is kept for each, and a few copies of its centers."""
        rows = self.n_rows * (self.n_features * self.each.dtype.itemsize + 32)
        centers = (n_clusters + 1) * (self.n_features + 1) * 64
        return int(min(_GROUP_BYTES, max_memory or _GROUP_BYTES) // (rows + centers))


class Output:
    """A value for each row of each problem, on the device if the rows are there."""

    def __init__(self, values: Any) -> None:
        self.values = values

    def room(self, group: slice) -> Array:
        """Return where on the device to write a group's values, flattened. Then `accept` them."""
        part = self.values[group]
        if isinstance(part, Array):
            return part.reshape(part.size)
        return current_device().empty(part.size, part.dtype)

    def accept(self, group: slice, room: Array) -> None:
        if not isinstance(self.values, Array):
            self.values[group] = current_device().download(room).reshape(self.values[group].shape)

    def write(self, problem: int, values: NDArray[Any]) -> None:
        if isinstance(self.values, Array):
            current_device().write(self.values[problem : problem + 1], values[None])
        else:
            self.values[problem] = values
