"""An iteration's two products and its sweep over W, in one read of X. See nmf/one_read.cu."""

from typing import NamedTuple

from ..._linalg import Dense
from ..._linalg.products import plan_sum
from ..._runtime import FLOAT32, Array, Kernel, Limits, ceil_div, current_device
from .solvers import Factor, Sums, Update, places

_WARPS, _TEAM_ROWS, _MOST_RANK = 8, 8, 16
#: Narrower rows would be mostly padding.
_LEAST_COLUMNS = 16
#: A smaller matrix takes hardly longer by plain arithmetic, which is more accurate.
LEAST_VALUES = 2**17
_LEAST_UNALIGNED_FILL = 7 / 8
#: X has one scale, which is accurate enough for rows and columns whose peaks lie within 2^14.
_MOST_PEAK_RANGE = 14
#: Static shared memory, for the block and for each team.
_STATIC_BYTES, _TEAM_BYTES = 13 << 10, 1 << 10


class Layout(NamedTuple):
    #: How many tiles of 16 columns each warp of a team takes.
    steps: int
    team_warps: int

    @property
    def columns(self) -> int:
        return 16 * self.steps * self.team_warps

    @property
    def shared_bytes(self) -> int:
        return 4 * (_MOST_RANK * self.columns + _WARPS * _TEAM_ROWS * 16 * (self.steps + 1))

    def fits(self, limits: Limits) -> bool:
        static = _STATIC_BYTES + _WARPS // self.team_warps * _TEAM_BYTES
        return self.shared_bytes + static <= limits.shared_bytes


_LAYOUTS = [Layout(4, 1), Layout(8, 1)] + [
    Layout(steps, team_warps) for team_warps in (1, 2, 4, 8) for steps in (12, 16)
]


def _shared_bytes(limits: Limits, steps: int, team_warps: int, _: str) -> int | None:
    layout = Layout(steps, team_warps)
    return layout.shared_bytes if layout.fits(limits) else None


_ONE_READ = Kernel(
    "nmf/one_read.cu",
    "one_read",
    [(*layout, aligned) for layout in _LAYOUTS for aligned in ("true", "false")],
    shared=_shared_bytes,
)


def choose_layout(matrix: Dense, pitch: int) -> Layout | None:
    """Return None unless the kernel suits the matrix's shape and its values."""
    if matrix.dtype != FLOAT32 or matrix.transposed or not matrix.peaks:
        return None
    layout = layout_for(matrix.n_rows, matrix.n_columns, pitch)
    return layout if layout and matrix.peaks().exponent_range <= _MOST_PEAK_RANGE else None


def layout_for(n_rows: int, n_columns: int, pitch: int) -> Layout | None:
    """Return the smallest teams that hold such rows, if the kernel suits the shape."""
    if pitch > _MOST_RANK or n_columns < _LEAST_COLUMNS or n_rows * n_columns < LEAST_VALUES:
        return None
    layouts = (each for each in _LAYOUTS if each.fits(current_device().limits))
    layout = next((each for each in layouts if n_columns <= each.columns), None)
    if layout is None:
        return None
    # Rows that are copied by words take as long as those of a full layout.
    is_by_words = layout.team_warps == _WARPS and n_columns % 4
    return None if is_by_words and n_columns < _LEAST_UNALIGNED_FILL * layout.columns else layout


class OneReadShard:
    """Improves W by coordinate descent, and takes the sums for H in the same launch."""

    def __init__(self, matrix: Dense, W: Array, update: Update, layout: Layout) -> None:
        assert matrix.values is not None
        assert matrix.peaks
        X = matrix.values
        device, n_columns = current_device(), X.shape[1]
        tile_rows = _WARPS // layout.team_warps * _TEAM_ROWS
        at_once = 2 if layout.steps <= 4 else 1
        tiles = ceil_div(len(X), tile_rows)
        blocks = ceil_div(tiles, ceil_div(tiles, at_once * device.limits.multiprocessors))
        total = device.empty((n_columns + update.pitch, update.pitch), FLOAT32)
        self._partials = device.empty((blocks, *total.shape), FLOAT32)
        aligned = "false" if (X.pointer | 4 * n_columns) % 16 else "true"
        self._sweep = _ONE_READ[*layout, aligned].prepare(
            blocks, 32 * _WARPS, X, self._partials, n_columns, matrix.peaks().greatest, update
        )
        self._add_up = plan_sum(self._partials, total, blocks)
        self._sums = total[:n_columns], total[n_columns:]
        self._W, self._places = W, places(update, blocks)

    def improve_w(self, Ht: Array) -> Factor:
        swept, violations = next(self._places)
        self._sweep(self._W, Ht, swept.values, violations)
        self._W = swept.values
        return swept

    def sums_for_h(self, Ht: Array) -> Sums:
        self._add_up()
        return self._sums
