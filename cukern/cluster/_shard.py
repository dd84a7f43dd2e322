"""Some rows on the device, and their part in an iteration."""

import numpy as np
from numpy.typing import NDArray

from .._linalg import CsrRows, DenseRows, Weights
from .._runtime import current_device
from .._shards import Blocks
from ._assign import Assigner, ScreenedAssigner, SparseAssigner
from ._distances import label_distances, scaled_inertia
from ._panels import Frame, Panels
from ._rows import Centers, PackedRows
from ._sums import Sums


class Shard:
    def __init__(self, assigner: Assigner, weights: Weights) -> None:
        self.assigner = assigner
        self.rows = assigner.rows
        self.weights = weights
        self.labels = current_device().minus_ones(self.rows.n_rows)
        #: The labels that the sums reflect, which are those of the assignment before the latest.
        self.counted = current_device().minus_ones(self.rows.n_rows)

    @classmethod
    def of(cls, rows: DenseRows | CsrRows, weights: Weights, frame: Frame) -> "Shard":
        if isinstance(rows, CsrRows):
            return cls(SparseAssigner(rows), weights)
        return cls(ScreenedAssigner.packing(rows, frame), weights)

    @classmethod
    def packed(cls, blocks: Blocks, weights: Weights, frame: Frame) -> "Shard":
        """Keep only the float16 copy of the rows."""
        shape = blocks.matrix.n_rows, blocks.matrix.n_features
        panels = Panels.for_rows(*shape)
        for block in blocks:
            panels[block.span].pack_rows(block.rows, frame)
        rows = PackedRows(panels.octets, frame.origin, blocks.factors, frame.unit, *shape)
        return cls(ScreenedAssigner(rows, panels, frame), weights)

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

    def count_as(self, labels: NDArray[np.int32], sums: Sums) -> None:
        sums.move_rows(self.rows, self.weights, current_device().upload(labels), self.counted)

    def inertia(self, centers: Centers, *, counted: bool = False) -> float:
        labels = self.counted if counted else self.labels
        return scaled_inertia(self.rows, centers, labels, self.weights)

    def counted_distances(self, centers: Centers) -> NDArray[np.float64]:
        device = current_device()
        distances = device.empty(self.rows.n_rows, np.float64)
        label_distances(self.rows, centers, self.counted, out=distances)
        return device.download(distances)
