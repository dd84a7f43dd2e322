"""Writes a GpuGenePrograms' results into an AnnData, in the forms that scanpy plots and saves."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._runtime import origin_of
from .._consensus.counts import read_counts
from .table import Table, read_table, values_of

_TOP_GENES = 100


def program_names(count: int) -> list[str]:
    return [f"program{number}" for number in range(1, count + 1)]


def write_results(model: Any, adata: Any, key: str) -> None:
    """All is computed before anything is written."""
    own = np.array(adata.var_names)
    if model._genes is None and adata.n_vars != model.n_features_in_:
        raise ValueError(
            f"adata has {adata.n_vars:,} genes, but the fit had {model.n_features_in_:,} and no"
            " names."
        )
    names = own if model._genes is None else model._genes.astype(str)
    usages, places = _usages(model, adata), _places(own, names)
    scores, tpm = (
        np.where(places[:, None] < 0, np.nan, each.T[places])
        for each in (model._scores, model._tpm)
    )
    programs = program_names(len(model._scores))
    top = np.argsort(-model._scores, axis=1, kind="stable")[:, :_TOP_GENES]
    simple = {
        name: value
        for name, value in model.get_params().items()
        if isinstance(value, str | int | float)
    }
    summary = {
        "params": {**simple, "groupby": key, "reference": "rest"},
        "genes": names[model._columns].astype(object),
        "names": np.rec.fromarrays(
            names[top].astype(object), dtype=[(each, "O") for each in programs]
        ),
        "scores": np.rec.fromarrays(
            np.take_along_axis(model._scores, top, 1), [(each, "f8") for each in programs]
        ),
    }

    earlier = adata.obsm[f"X_{key}"].shape[1] if f"X_{key}" in adata.obsm else 0
    adata.obsm[f"X_{key}"], adata.uns[key] = usages, summary
    adata.varm[f"{key}_scores"], adata.varm[f"{key}_tpm"] = scores, tpm
    stale = {f"{key}_{number}" for number in range(len(programs) + 1, earlier + 1)}
    for name in stale.intersection(adata.obs.columns):
        del adata.obs[name]
    for number, column in enumerate(usages.T, 1):
        adata.obs[f"{key}_{number}"] = column


def _usages(model: Any, adata: Any) -> NDArray[Any]:
    """Project whole counts, since other cells may have the same names. Else go by the names."""
    cells = np.array(adata.obs_names)
    if model._cells is None:
        rows = None
    elif np.array_equal(cells, fitted := model._cells.astype(str)):
        rows = np.arange(len(cells))
    else:
        rows = _places(cells, fitted) if len(set(fitted)) == len(fitted) else None
    is_known = rows is not None and bool((rows >= 0).all())
    has_values = adata.X is not None if model.layer is None else model.layer in adata.layers
    if is_known and not (has_values and set(model.genes_) <= set(adata.var_names)):
        return np.asarray(model._usages[rows])
    with origin_of(values := values_of(adata, model.layer)).running():
        table = read_table(adata, values)
        if is_known and not _has_whole_counts(table, model.max_memory):
            return np.asarray(model._usages[rows])
        return np.asarray(model._project(table))


def _has_whole_counts(table: Table, max_memory: float | None) -> bool:
    if not table.matrix.n_rows:
        return False
    counts = read_counts(table.matrix, np.empty(0, np.intp), max_memory)
    return not counts.has_fractions and counts.range.least_value >= 0


def _places(names: NDArray[Any], among: NDArray[Any]) -> NDArray[Any]:
    """Return where each name is, or -1."""
    places = {name: place for place, name in enumerate(among.tolist())}
    return np.array([places.get(name, -1) for name in names.tolist()], np.intp)
