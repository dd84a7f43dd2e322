"""Launchers for float64 distances from rows to centers."""

import math
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from ..._linalg import CSR_TYPES, DENSE_TYPES, CsrRows, DenseRows, Weights, in_float64
from ..._runtime import FLOAT64, FLOAT_DTYPES, Array, Kernel, ceil_div, current_device
from ..._runtime.signature import c_name
from .rows import ROW_TYPES, Centers, Rows, Space, narrowed


def _with_results(row_types: tuple[str, ...]) -> list[tuple[str, str]]:
    return [(name, "double" if "double" in name else "float") for name in row_types]


_LABEL_DISTANCES = Kernel("kmeans/label_distances.cu", "label_distances", ROW_TYPES)
_PAIR_DISTANCES = Kernel(
    "kmeans/all_distances.cu", "pair_distances", _with_results(DENSE_TYPES + CSR_TYPES)
)
_TILE_M, _TILE_N = 64, 64
_TILE_SHARED = 3 * 16 * (_TILE_N + 2) * 8
_TILE_DISTANCES = Kernel(
    "kmeans/all_distances.cu",
    "tile_distances",
    [
        (element, real, in_pairs)
        for element, real in _with_results(tuple(map(c_name, FLOAT_DTYPES)))
        for in_pairs in ("false", "true")[: 1 + (real == "float")]
    ],
    hot=True,
    shared=lambda *_: _TILE_SHARED,
)

_PAIR_CENTERS = Kernel("kmeans/all_distances.cu", "pair_centers")

_THREADS = 256
_TEAMS = _THREADS // 8
_LEAST_TILED_CENTERS = 8
#: With more, compensated float32 would leave too many distances to be measured again.
_MOST_PAIRED_FEATURES = 2048
_UNWEIGHTED = Weights()
_NO_PAIRS = SimpleNamespace(origin=None, row_squares=None, center_lengths=None)


@dataclass(frozen=True)
class Squares:
    """The sum and the maximum of some squared distances, in scaled units."""

    total: float
    greatest: float


def label_distances(
    rows: Rows,
    centers: Centers,
    labels: Array | None = None,
    weights: Weights = _UNWEIGHTED,
    *,
    undirected: float = 0.0,
    out: Array | None = None,
    keep_least: bool = False,
) -> Squares:
    """Measure each row against its labeled center, or against the first without labels."""
    device = current_device()
    blocks = device.limits.blocks(rows.n_rows, _TEAMS)
    report = device.mailbox((blocks, 2), np.float64)
    _LABEL_DISTANCES[rows.c_type](
        blocks, _THREADS, rows, weights, centers, labels, undirected, out, keep_least, report.array
    )
    report.post()
    totals, greatest = report.read().T
    return Squares(float(totals.sum()), float(greatest.max()))


def scaled_inertia(rows: Rows, centers: Centers, labels: Array | None, weights: Weights) -> float:
    # Between unit vectors the squared distance is 2 (1 - cosine).
    return label_distances(rows, centers, labels, weights, undirected=2.0).total


def unscale_inertia(inertia: float, space: Space, weight_scale: float) -> float:
    exponent = 2 * math.log2(space.scale) + math.log2(weight_scale) + space.spherical
    with np.errstate(over="ignore", under="ignore"):
        return float(np.ldexp(inertia, -round(exponent)))


def write_distances(
    rows: DenseRows | CsrRows, centers: Centers, out: Array, labels: Array | None = None
) -> None:
    """Write the distances to every center, or with `labels` to each row's own, pair by pair."""
    blocks = current_device().limits.blocks(out.size, _TEAMS)
    _PAIR_DISTANCES[rows.c_type, c_name(out.dtype)](blocks, _THREADS, rows, centers, labels, out)


def write_all_distances(
    rows: DenseRows | CsrRows, centers: Centers, origin: Array, out: Array
) -> None:
    """Write the distances to every center. An origin amid the centers makes that fastest."""
    if isinstance(rows, CsrRows) or len(centers) < _LEAST_TILED_CENTERS:
        write_distances(rows, centers, out)
        return
    limits, n_features = current_device().limits, rows.n_features
    in_pairs = (
        out.dtype != FLOAT64 and not limits.has_fast_float64 and n_features <= _MOST_PAIRED_FEATURES
    )
    shifted, pairs = (
        _in_pairs(rows, centers, origin) if in_pairs else (_shift(centers, origin), _NO_PAIRS)
    )
    # The expanded form errs by at most (features + 4) 2^-52 of the squared lengths, or 2^-40 in
    # pairs. A float32 result needs 26 bits to be left, and a float64 one may lose 8.
    error = (n_features + 4) * 2.0 ** (-40 if in_pairs else -52)
    least_share = 2.0**-8 if out.dtype == FLOAT64 else error * 2.0**26
    _TILE_DISTANCES[c_name(rows.values.dtype), c_name(out.dtype), str(in_pairs).lower()](
        ceil_div(rows.n_rows, _TILE_M) * ceil_div(len(centers), _TILE_N),
        2 * _TILE_M,
        *(rows, centers, shifted, pairs, least_share, out),
        shared=_TILE_SHARED,
    )


def _shift(centers: Centers, origin: Array) -> SimpleNamespace:
    transposed, squares = centers.transposed(origin, unit=2)
    return SimpleNamespace(
        transposed=transposed, squares=squares, origin=origin, pitch=transposed.shape[1]
    )


def _in_pairs(
    rows: DenseRows, centers: Centers, origin: Array
) -> tuple[SimpleNamespace, SimpleNamespace]:
    """Return the ShiftedCenters and the PairInputs of a product in compensated float32."""
    device, single_origin = current_device(), narrowed(origin.reshape(1, rows.n_features))
    shifted = _shift(centers, in_float64(single_origin))
    row_squares = device.empty(rows.n_rows, np.float64)
    label_distances(rows, Centers(DenseRows(shifted.origin), centers.scale, None), out=row_squares)
    lengths = device.empty((len(centers), 4), np.float32)
    _PAIR_CENTERS(
        device.limits.blocks(shifted.transposed.size, _THREADS),
        _THREADS,
        *(shifted.transposed, shifted.squares, lengths, 1 / centers.scale),
        *(len(centers), rows.n_features, shifted.pitch),
    )
    return shifted, SimpleNamespace(
        origin=single_origin, row_squares=row_squares, center_lengths=lengths
    )
