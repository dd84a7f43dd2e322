"""The assignment step: exact labels for dense and sparse rows."""

from abc import ABC, abstractmethod

from ..._linalg import CsrRows, DenseRows
from ..._runtime import FLOAT32, Array, Kernel, current_device
from ..._runtime.signature import c_name
from .neighbors import suits_walking, walk_graph
from .packing import Frame, Panels
from .rows import Centers, PackedRows, Rows
from .screen import Screen

_ASSIGN_SPARSE = Kernel(
    "kmeans/assign_sparse.cu",
    "assign_sparse",
    [("float", "float"), ("float", "double"), ("double", "double")],
)

_THREADS = 256


class Assigner(ABC):
    """Labels some rows in two calls, so that the caller can queue more work between them."""

    rows: Rows

    @abstractmethod
    def start(self, centers: Centers, labels: Array) -> None:
        """Launch the work without waiting. Some rows may keep the label that they have.

        The array of the latest call must hold that call's labels, or else -1.
        """

    @abstractmethod
    def finish(self) -> bool:
        """Label any such rows, and return whether there were some."""

    def assign(self, centers: Centers, labels: Array) -> None:
        self.start(centers, labels)
        self.finish()


class DenseAssigner(Assigner):
    """Walks the centers' neighbor graph where there are few features, and otherwise screens."""

    rows: DenseRows | PackedRows

    def __init__(
        self, rows: DenseRows | PackedRows, frame: Frame, panels: Panels | None = None
    ) -> None:
        self.rows, self.frame, self._panels = rows, frame, panels
        self.screen: Screen | None = None
        #: The labels of the latest call, and its number of centers.
        self._latest: tuple[Array, int] | None = None

    @property
    def panels(self) -> Panels:
        """The rows' float16 copy, which is made on first use."""
        if self._panels is None:
            self._panels = Panels.for_rows(self.rows.n_rows, self.rows.n_features)
            self._panels.pack_rows(self.rows, self.frame)
        return self._panels

    def start(self, centers: Centers, labels: Array) -> None:
        follows, self._latest = self._latest == (labels, len(centers)), (labels, len(centers))
        if suits_walking(self.rows, len(centers), self.screen.undecided_rows if self.screen else 0):
            walk_graph(self.rows, centers, labels, has_labels=follows)
        else:
            self.screen = self.screen or Screen(self.rows, self.panels, self.frame)
            self.screen.start(centers, labels, follows=follows)

    def finish(self) -> bool:
        return self.screen is not None and self.screen.finish()


class SparseAssigner(Assigner):
    rows: CsrRows

    def __init__(self, rows: CsrRows) -> None:
        self.rows = rows

    def start(self, centers: Centers, labels: Array) -> None:
        limits, dtype = current_device().limits, self.rows.values.dtype
        # The float32 screen leaves more rows undecided, so it pays only where float64 is slow.
        is_single = dtype == FLOAT32 and not limits.has_fast_float64
        transposed = centers.transposed_singles() if is_single else centers.transposed()[0]
        blocks = limits.blocks(self.rows.n_rows, _THREADS // 32)
        kernel = _ASSIGN_SPARSE[c_name(dtype), c_name(transposed.dtype)]
        kernel(blocks, _THREADS, self.rows, centers, transposed, labels)

    def finish(self) -> bool:
        return False


def assigner_for(rows: DenseRows | CsrRows, frame: Frame) -> Assigner:
    return SparseAssigner(rows) if isinstance(rows, CsrRows) else DenseAssigner(rows, frame)
