"""Checks counts, and chooses and scales the genes that programs are fitted to, as cNMF does."""

from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_scalar

from ..._runtime import FLOAT64, compile_together, origin_of
from ..._shards import Matrix
from .._consensus.counts import Counts, read_counts
from .._consensus.moments import Moments, feature_moments
from .._consensus.spectra import CONSENSUS_KERNELS
from .table import Table, read_table, values_of

#: What each cell's counts are scaled to sum to.
PER_MILLION = 1e6
#: Estimated counts may have fractions too, but a cell's commonest gene has more than this. The
#: logarithm of a count, or of one per million, has less.
_GREATEST_LOGARITHM = 20
_COMMONEST = 20
#: What preparing sparse counts launches, and the refits of up to 16 programs.
_USUAL_KERNELS = (
    *("check_features<>", "magnitudes<double>", "nmf/counts/*<CsrRows<double>>", "scale_counts<*>"),
    *("scale_to_total<CsrRows<double>>", "csr_deviations<>", "map_columns<double, double>"),
    *("take<>", "count_columns<>", "scan_counts<>", "scatter_columns<double>"),
    *("csr_product<double, 4, 1, kUnweighted, *>", "reduce_product<double>", "narrow_indices<>"),
    *("gram<double>", "hals_sweep<*, 1, *>", "csr_divergence<float, double, 4, 1>"),
)


class Prepared(NamedTuple):
    columns: NDArray[Any]
    #: Those of the chosen genes.
    counts: Counts
    #: What gives each chosen gene a variance of 1, as counts and as counts per million.
    scales: NDArray[np.float64]
    tpm_scales: NDArray[np.float64]


def overdispersed_features(counts: Any, n: int = 2000) -> NDArray[np.intp]:
    """Return the genes that vary most beyond their noise, as cNMF chooses them.

    Each cell is scaled to a million counts. A gene's ratio of variance to mean is then compared
    with the line that the commonest genes and the typical ones set.

    Parameters
    ----------
    counts : AnnData, DataFrame, array-like, sparse matrix, CuPy array or torch tensor
        Raw counts, of shape (n_cells, n_genes).
    n : int, default=2000
        How many to choose. A gene with no counts is never chosen.

    Returns
    -------
    columns : numpy.ndarray
        Their numbers, in rising order.

    Examples
    --------
    >>> from cukern.decomposition import overdispersed_features
    >>> overdispersed_features([[50, 9, 0, 5], [50, 0, 9, 5], [51, 0, 8, 5]], 2)
    array([1, 2])
    """
    check_scalar(n, "n", Integral, min_val=1)
    with origin_of(values := values_of(counts, None)).running():
        table = read_table(counts, values)
        checked_counts(table, np.empty(0, np.intp), None)
        return _overdispersed(feature_moments(per_million(table.matrix)), n)


def prepare(table: Table, genes: Any, n_genes: int, max_memory: float | None) -> Prepared:
    columns = np.empty(0, np.intp) if genes is None else table.choose(genes)
    if table.matrix.is_sparse:
        compile_together(*_USUAL_KERNELS, *CONSENSUS_KERNELS)
    counts = checked_counts(table, columns, max_memory)
    if (n_cells := table.matrix.n_rows) < 2:
        raise ValueError(f"counts has {n_cells} cell, but needs at least 2.")
    tpm = feature_moments(per_million(table.matrix), max_memory=max_memory)
    if genes is None:
        columns = _overdispersed(tpm, n_genes)
        counts = checked_counts(table, columns, max_memory)
    deviations = feature_moments(counts.matrix, max_memory=max_memory).deviations
    # cNMF takes the sample's deviation of the counts, and the population's of the others.
    both = deviations * np.sqrt(n_cells / (n_cells - 1)), tpm.deviations[columns]
    return Prepared(columns, counts, *(1 / np.where(each > 0, each, 1) for each in both))


def per_million(matrix: Matrix) -> Matrix:
    return replace(matrix, dtype=FLOAT64, row_total=PER_MILLION)


def checked_counts(table: Table, columns: NDArray[Any], max_memory: float | None) -> Counts:
    """Return these columns. Every cell must have counts among them, unless there are none."""
    if not table.matrix.n_rows:
        raise ValueError("counts has no cells, but needs at least one row.")
    counts = read_counts(table.matrix, columns, max_memory)
    advice = "Pass the raw counts, which an AnnData may keep in a layer or in .raw."
    if (least := counts.range.least_value) < 0:
        raise ValueError(
            f"Negative values in data: counts goes down to {least:g}, as scaled or regressed values"
            f" do. {advice}"
        )
    if counts.has_fractions and (greatest := counts.range.greatest) <= _GREATEST_LOGARITHM:
        raise ValueError(
            f"counts has fractions and nothing over {greatest:.3g}, so it has been logged or"
            f" normalized already. {advice}"
        )
    if len(empty := np.flatnonzero(counts.totals == 0)):
        raise ValueError(
            f"Some cells have no counts: {table.describe_cells(empty)}. Filter them out."
        )
    if len(columns) and len(empty := np.flatnonzero(np.diff(counts.values.indptr) == 0)):
        raise ValueError(
            f"Some cells have no counts in the {len(columns):,} genes of the programs:"
            f" {table.describe_cells(empty)}. Filter them out, or fit more genes."
        )
    return counts


def _overdispersed(tpm: Moments, count: int) -> NDArray[np.intp]:
    (seen,) = tpm.means.nonzero()
    means, deviations = tpm.means[seen], tpm.deviations[seen]
    fanos = deviations**2 / means
    # Noise alone has a Fano factor of slope * mean + level.
    slope = (deviations / means)[np.argsort(-means, kind="stable")[:_COMMONEST]].min() ** 2
    is_typical = _is_inside(means, tpm.means) & _is_inside(fanos, fanos)
    expected = slope * means + np.median(fanos[is_typical] if is_typical.any() else fanos)
    ratios = fanos / np.where(expected > 0, expected, 1)
    return np.sort(seen[np.argsort(-ratios, kind="stable")[:count]])


def _is_inside(values: NDArray[Any], population: NDArray[Any]) -> NDArray[np.bool_]:
    low, high = np.quantile(population, [0.1, 0.9])
    return np.asarray((low < values) & (values < high))
