"""A block of rows on the device, with its labels and its steps of a k-means iteration."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._linalg import CsrRows, DenseRows, Weights, with_unit_length
from ..._runtime import Array, current_device
from ..._shards import Shards
from .._launch.assign import Assigner, DenseAssigner, assigner_for
from .._launch.distances import scaled_inertia
from .._launch.furthest import furthest_rows
from .._launch.packing import Frame, Panels
from .._launch.potentials import Potentials
from .._launch.rows import Centers, PackedRows, gather
from .._launch.sums import Sums

#: Up to this many rows, a fit makes scikit-learn's very choices of rows, so the two compare.
MOST_COMPARED_ROWS = 2**17
#: Fewer rows are screened too quickly for a better origin to repay its launch.
_LEAST_CENTERED = 2**12


def is_compared(n_rows: int) -> bool:
    return n_rows <= MOST_COMPARED_ROWS


class Shard:
    def __init__(self, assigner: Assigner, weights: Weights) -> None:
        self.assigner = assigner
        self.rows = assigner.rows
        self.n_rows = self.rows.n_rows
        self.weights = weights
        self.labels = current_device().minus_ones(self.rows.n_rows)
        #: The labels that the sums reflect, which are those of the assignment before the latest.
        self.counted = current_device().minus_ones(self.rows.n_rows)

    @classmethod
    def of(
        cls, rows: DenseRows | CsrRows, weights: Weights, frame: Frame, packed_only: bool = False
    ) -> "Shard":
        if isinstance(rows, DenseRows) and rows.n_rows >= _LEAST_CENTERED and not packed_only:
            frame = frame.centered_on(rows)
        assigner = assigner_for(rows, frame)
        if packed_only and isinstance(assigner, DenseAssigner):
            shape = rows.n_rows, rows.n_features
            assigner = _packed_assigner(assigner.panels, frame, rows.factors, shape)
        return cls(assigner, weights)

    @classmethod
    def packed(cls, blocks: Shards, weights: Weights, frame: Frame) -> "Shard":
        """Keep the float16 copy of all these blocks, which start at multiples of ROW_ALIGNMENT."""
        shape = blocks.matrix.n_rows, blocks.matrix.n_features
        panels = Panels.for_rows(*shape)
        factors = current_device().empty(shape[0], np.float64) if blocks.unit_length else None

        def pack(rows: DenseRows, span: slice) -> None:
            if factors is not None:
                rows = with_unit_length(DenseRows(rows.values), factors[span])
            panels[span].pack_rows(rows, frame)

        blocks.map(pack, blocks.rows, blocks.own_spans)
        return cls(_packed_assigner(panels, frame, factors, shape), weights)

    def restart(self, *, keep_labels: bool = False) -> None:
        """Forget the latest run. With `keep_labels`, leave its labels to whoever holds them."""
        device = current_device()
        if keep_labels:
            self.labels = device.empty(self.rows.n_rows, np.int32)
        device.fill_bytes(self.labels, 0xFF)
        device.fill_bytes(self.counted, 0xFF)

    def assign(self, centers: Centers) -> None:
        self.assigner.assign(centers, self.labels)

    def start_assigning(self, centers: Centers) -> None:
        self.assigner.start(centers, self.labels)

    def finish_assigning(self) -> bool:
        return self.assigner.finish()

    def add_to(self, sums: Sums) -> None:
        sums.move_rows(self.rows, self.weights, self.labels, self.counted)

    def counted_at(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Return the labels that the sums have these rows under."""
        return np.asarray(current_device().download(self.counted)[rows])

    def recount(self, rows: NDArray[Any], labels: NDArray[Any], sums: Sums) -> NDArray[Any]:
        """Count some rows under other labels, and return those that they had."""
        device = current_device()
        swapped = device.upload(labels, np.int32)
        sums.recount(self.rows, self.weights, device.upload(rows, np.int32), swapped, self.counted)
        return device.download(swapped)

    def inertia(self, centers: Centers, *, counted: bool = False) -> float:
        labels = self.counted if counted else self.labels
        return scaled_inertia(self.rows, centers, labels, self.weights)

    def furthest(self, centers: Centers, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return at least the `count` rows furthest from where they are counted, and how far."""
        return furthest_rows(self.rows, centers, self.counted, count)

    def gather(self, picked: Array) -> Array:
        return gather(self.rows, picked)

    def potentials(self) -> Potentials:
        return Potentials(self.assigner, self.weights)

    def shares(self) -> NDArray[Any]:
        """Return each row's scaled weight, or zero if it has no direction."""
        device, weights, factors = current_device(), self.weights, self.rows.factors
        shares = np.ones(self.n_rows)
        if weights.values is not None:
            shares = device.download(weights.values) * weights.scale
        if factors is not None:
            shares[device.download(factors) == 0] = 0
        return shares


def _packed_assigner(
    panels: Panels, frame: Frame, factors: Array | None, shape: tuple[int, int]
) -> DenseAssigner:
    rows = PackedRows(panels.vec8s, frame.origin, factors, frame.unit, *shape)
    panels.pack_rows(rows, frame)  # Its error bounds must be those of the rows as they are now.
    return DenseAssigner(rows, frame, panels)
