"""Names the kernels of a fit with the default options, so that they can compile side by side."""

from collections.abc import Iterator

from ..._linalg import padded
from ..._linalg.dense import plain_name, tiled_name
from ..._linalg.factors import team_lanes
from ..._linalg.tiling import is_tiled, tile_block
from ..._runtime import FLOAT32, FLOAT64, current_device
from ..._runtime.signature import c_name
from ..._shards import Matrix
from .one_read import layout_for
from .storage import Form
from .svd import OVERSAMPLES


def usual_kernels(matrix: Matrix, form: Form, rank: int | None) -> Iterator[str]:
    """Restarts have no `rank`."""
    real = c_name(matrix.dtype)
    yield from (f"magnitudes<{real}>", f"reduce_product<{real}>", plain_name(1, matrix.dtype))
    yield from (f"map_columns<{real}, {real}>", f"map_columns<{real}, double>")
    if rank:
        widths = [padded(rank), padded(rank + OVERSAMPLES)]
        yield f"hals_sweep<{real}, {team_lanes(widths[0])}, *>"
        yield from (f"map_columns<double, {real}>", "map_columns<double, double>")
        yield from ("reduce_product<double>", *(plain_name(each, FLOAT64) for each in widths))
    else:
        widths = []
        yield from (f"draw_normals<{real}>", f"copy_members<{real}>", f"gram<{real}>")
    if matrix.is_sparse and form is not Form.DENSE:
        yield from ("take<>", "count_columns<>", "scan_counts<>", f"scatter_columns<{real}>")
        yield from (f"gram<{real}>", "gram<double>", f"csr_product<{real}, *, kUnweighted, *>")
    else:
        yield f"dense_divergence<{real}>"
        yield from _dense_products(matrix, [1, *widths])
        if rank and matrix.dtype == FLOAT32:
            yield from _one_read(matrix, widths[0])


def _dense_products(matrix: Matrix, widths: list[int]) -> Iterator[str]:
    dtype, limits = matrix.dtype, current_device().limits
    if not is_tiled(matrix.n_rows, matrix.n_features):
        yield from (plain_name(width, dtype) for width in widths)
        return
    yield from (tiled_name(tile_block(width, dtype, limits).columns, dtype) for width in widths)
    if dtype == FLOAT32:
        yield from ("find_peaks<>", "pack_factor<>")


def _one_read(matrix: Matrix, pitch: int) -> Iterator[str]:
    if layout := layout_for(matrix.n_rows, matrix.n_features, pitch):
        aligned = "false" if matrix.n_features % 4 else "true"
        yield from ("find_peaks<>", f"one_read<{layout.steps}, {layout.team_warps}, {aligned}>")
