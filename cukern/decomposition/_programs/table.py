"""Counts as users hold them: an AnnData, a DataFrame or a matrix, with the names that it has."""

import sys
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._runtime.interop import to_host
from ..._shards import Matrix, check_matrix

_SHOWN = 4


class Table(NamedTuple):
    """Cells by genes."""

    matrix: Matrix
    #: None for a plain matrix.
    cells: NDArray[Any] | None
    genes: NDArray[Any] | None

    def describe_cells(self, rows: NDArray[Any]) -> str:
        return listed(rows if self.cells is None else self.cells[rows])

    def find(self, genes: NDArray[Any], whose: str) -> NDArray[Any]:
        """Return the columns of the genes with these names."""
        assert self.genes is not None
        columns = {name: column for column, name in enumerate(self.genes.tolist())}
        if missing := [name for name in genes.tolist() if name not in columns]:
            raise ValueError(
                f"counts lacks {len(missing):,} of the {len(genes):,} genes {whose}:"
                f" {listed(missing)}. Its own are named like {listed(self.genes[:2])}."
            )
        return np.array([columns[name] for name in genes.tolist()])

    def choose(self, genes: Any) -> NDArray[Any]:
        """Return the columns for names, column numbers or a mask."""
        given = np.asarray(to_host(genes if hasattr(genes, "shape") else list(genes)))
        count = self.matrix.n_features
        if given.dtype == bool and given.shape == (count,):
            given = np.flatnonzero(given)
        elif given.dtype == bool or given.ndim != 1:
            raise ValueError(
                f"genes must be names, column numbers or a mask of {count}, got shape"
                f" {given.shape}."
            )
        elif self.genes is not None and (
            given.dtype.kind not in "iu" or self.genes.dtype.kind in "iu"
        ):
            given = self.find(given, "in `genes`")
        elif len(given) and given.dtype.kind not in "iu":
            raise ValueError("genes must be column numbers, because counts has no names.")
        if not len(given) or given.min() < 0 or given.max() >= count:
            raise ValueError(
                f"genes must pick at least one of the columns 0 to {count - 1}, and no other."
            )
        if repeats := _repeated(given if self.genes is None else self.genes[given]):
            raise ValueError(f"genes must not repeat, but has {listed(repeats)} more than once.")
        return given


def is_anndata(values: Any) -> bool:
    return "anndata" in sys.modules and isinstance(values, sys.modules["anndata"].AnnData)


def values_of(counts: Any, layer: str | None) -> Any:
    """Return what holds the numbers. anndata reads those that are backed by a file."""
    if not is_anndata(counts):
        if layer is not None:
            raise ValueError(
                f"layer is {layer!r}, but counts is a {type(counts).__name__}. Only an AnnData has"
                " layers."
            )
        return counts
    if layer is not None and layer not in counts.layers:
        raise ValueError(f"counts has no layer {layer!r}. Its layers are {list(counts.layers)}.")
    values = counts.X if layer is None else counts.layers[layer]
    if values is None:
        raise ValueError(f"counts has no X. Pass layer, which may be {list(counts.layers)}.")
    return values[:] if counts.isbacked and layer is None else values


def read_table(counts: Any, values: Any) -> Table:
    """`values` is the result of `values_of`."""
    cells: Any = None
    genes: Any = None
    if is_anndata(counts):
        cells, genes = counts.obs_names, counts.var_names
    elif "pandas" in sys.modules and isinstance(counts, sys.modules["pandas"].DataFrame):
        cells, genes = counts.index, counts.columns
        if words := [name for name, dtype in counts.dtypes.items() if dtype.kind not in "biuf"]:
            raise ValueError(
                f"counts has columns that are not numbers: {listed(words)}. If one names the cells,"
                " make it the index, as read_csv does with index_col=0."
            )
        values = counts.sparse.to_coo() if _stores_no_zeros(counts) else values
    cells, genes = (None if names is None else np.array(names) for names in (cells, genes))
    if genes is not None and (repeats := _repeated(genes)):
        raise ValueError(
            f"counts has repeated gene names: {listed(repeats)}. Give each gene its own, as"
            " AnnData's var_names_make_unique() does."
        )
    return Table(check_matrix(values, "counts"), cells, genes)


def listed(names: NDArray[Any] | list[Any]) -> str:
    shown = ", ".join(
        map(repr, names[:_SHOWN] if isinstance(names, list) else names[:_SHOWN].tolist())
    )
    return shown + (f" and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN else "")


def _repeated(names: NDArray[Any]) -> list[Any]:
    return [name for name, count in Counter(names.tolist()).items() if count > 1]


def _stores_no_zeros(frame: Any) -> bool:
    return all(getattr(dtype, "fill_value", None) == 0 for dtype in frame.dtypes)
