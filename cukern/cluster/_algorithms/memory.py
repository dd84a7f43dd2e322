"""Upper bounds on the device memory that k-means needs for a block of rows, besides the rows."""

from dataclasses import dataclass
from typing import Self

from ..._runtime import ceil_div, round_up
from ..._shards import Matrix
from ..._shards.budget import ROW_ALIGNMENT
from .._launch.neighbors import MOST_FEATURES
from .._launch.pool import flag_bytes
from .._launch.screen import MIN_REFINING_BYTES, MIN_SHORTLISTS
from .seeding import most_candidates
from .shard import is_compared

#: Enough for all but data whose values span more than about 2^70.
_USUAL_LIMBS = 4
#: Weights, labels, distances and bounds: a block's own, and those that arrive with the next.
_ROW_BYTES = 96
_SHORTLIST_BYTES = 36
#: k-means|| draws up to this many candidates for each center.
_CANDIDATES = 6


@dataclass(frozen=True)
class ModelFootprint:
    n_features: int
    is_sparse: bool
    n_clusters: int
    result_bytes: int = 0

    @classmethod
    def of(cls, matrix: Matrix, n_clusters: int, result_bytes: int = 0) -> Self:
        return cls(matrix.n_features, matrix.is_sparse, n_clusters, result_bytes)

    def __call__(self, n_rows: int, entries: int) -> int:
        assigning = 0 if self.is_sparse else self._screening(n_rows, self.n_clusters)
        centers = 2 * self.centers_bytes(self.n_clusters)
        return n_rows * (_ROW_BYTES + self.result_bytes) + assigning + centers

    def centers_bytes(self, count: int) -> int:
        return (count + 2) * (self.n_features + 4) * 8

    def _screening(self, n_rows: int, n_centers: int) -> int:
        def panels(count: int) -> int:
            padded = round_up(count, ROW_ALIGNMENT)
            return padded * (32 * ceil_div(self.n_features, 16) + 16)

        shortlists = min(n_rows, max(n_rows // 8, MIN_SHORTLISTS)) * _SHORTLIST_BYTES
        # The finer screen takes three times the room for each row and center. It has its own lists
        # in each of two frames.
        batch = max(panels(n_rows) // 8, MIN_REFINING_BYTES, 3 * panels(1))
        refining = min(3 * panels(n_rows), batch) * 3 // 2 + 3 * panels(n_centers)
        # Few features may take a neighbor graph instead.
        graph = 320 * n_centers * (self.n_features <= MOST_FEATURES)
        return panels(n_rows) + panels(n_centers) + shortlists + refining + graph


@dataclass(frozen=True)
class FitFootprint:
    model: ModelFootprint
    parallel: bool
    #: For a mini-batch.
    reserved: int
    #: The most in a pool of k-means++, or 0 if its draws are not pooled.
    candidates: int
    limbs: int = _USUAL_LIMBS

    @classmethod
    def of(
        cls, matrix: Matrix, n_clusters: int, *, parallel: bool = False, batch_rows: int = 0
    ) -> Self:
        model, reserved = ModelFootprint.of(matrix, n_clusters), 0
        if batch_rows:
            entries = batch_rows * matrix.longest_row
            reserved = entries * (max(matrix.dtype.itemsize, 4) + 4) + model(batch_rows, entries)
        is_pooled = not is_compared(matrix.n_rows)
        candidates = most_candidates(n_clusters, matrix.n_features) if is_pooled else 0
        return cls(model, parallel, reserved, candidates)

    def __call__(self, n_rows: int, entries: int) -> int:
        model = self.model
        # The fit's sums, a pass's and a block's; and the centers before and after a move.
        needed = model(n_rows, entries) + (3 * self.limbs + 3) * model.centers_bytes(
            model.n_clusters
        )
        needed += self.candidates * (
            self.candidates + (0 if model.is_sparse else flag_bytes(n_rows))
        )
        if self.parallel:
            count = _CANDIDATES * model.n_clusters
            needed += ModelFootprint(model.n_features, False, count)(count, 0)
        return needed + self.reserved


@dataclass(frozen=True)
class MeansFootprint:
    n_clusters: int
    n_features: int

    def __call__(self, n_rows: int, entries: int) -> int:
        sums = 8 * (3 * _USUAL_LIMBS + 3) * self.n_clusters * (self.n_features + 1)
        return n_rows * _ROW_BYTES + sums
