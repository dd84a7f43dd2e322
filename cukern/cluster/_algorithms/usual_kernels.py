"""Names the kernels of a fit with the default options, so that they can compile side by side."""

from collections.abc import Iterator

from ..._linalg import CsrRows, DenseRows
from ..._runtime import ceil_div, current_device
from ..._runtime.signature import c_name
from .._launch.packing import packs_in_float32
from .._launch.pool import NARROWEST, WIDEST
from .._launch.sums import lanes_for
from .._launch.tiling import choose_tiling
from .._launch.whole_runs import screens_trials
from .shard import is_compared


def usual_kernels(rows: DenseRows | CsrRows, n_clusters: int, is_small: bool) -> Iterator[str]:
    """A small fit makes its runs side by side."""
    element, row_type = c_name(rows.values.dtype), rows.c_type
    yield from (f"magnitudes<{element}>", "add<uint64_t, uint64_t>", "measure_centers<double>")
    yield from (f"label_distances<{row_type}>", f"gather<{row_type}>", "move_centers<>")
    yield "match_labels<>"
    if isinstance(rows, CsrRows):
        yield f"move_sparse_rows<{element}>"
    else:
        yield f"move_rows<{row_type}, {lanes_for(rows.n_features)}>"
    if is_small and isinstance(rows, DenseRows):
        yield f"seed_problems<{element}, {str(screens_trials(rows)).lower()}>"
        yield from (f"whole_runs<{element}>", "gather<DenseRows<double>>")
        return
    yield from (f"take_step<{row_type}>", "sum_chunks<>", "draw_rows<>")
    yield from (f"recheck<{row_type}>", "narrow_values<>")
    if has_pools := not is_compared(rows.n_rows):
        yield "reject_candidates<>"
    if isinstance(rows, DenseRows):
        yield f"pack<{row_type}, {str(packs_in_float32(rows)).lower()}>"
        yield from ("pack<DenseRows<double>, false>", f"recenter<{element}>")
        yield from (_tiled("screen", rows, n_clusters), _tiled("flag_trials", rows, NARROWEST))
        if has_pools and n_clusters > NARROWEST:
            yield _tiled("flag_trials", rows, WIDEST)


def _tiled(name: str, rows: DenseRows, n_centers: int) -> str:
    tiling = choose_tiling(ceil_div(rows.n_features, 16), n_centers, current_device().limits)
    return f"{name}<{', '.join(map(str, tiling.variant))}>"
