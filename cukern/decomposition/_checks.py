"""Checks the factors, seeds and ranks that a user gives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._runtime.interop import is_dask
from .._shards import finite_on_host

BETAS = {"frobenius": 2.0, "kullback-leibler": 1.0, "itakura-saito": 0.0}
#: A Gram matrix of this rank takes 2 GB.
MAX_RANK = 2**14


def check_factor(values: Any, name: str, shape: tuple[int | None, int | None]) -> NDArray[Any]:
    """Return it as a NumPy array. A side of None may be any length."""
    whom = f"NMF (input {name})"
    if values is None:
        raise ValueError(f"{name} is None, but {whom} needs an array to start from.")
    factor = finite_on_host(values, name)
    for axis, found, wanted in zip(("first", "second"), factor.shape, shape, strict=True):
        if wanted not in (None, found):
            raise ValueError(
                f"Array with wrong {axis} dimension passed to {whom}. Expected {wanted}, but got"
                f" {found}."
            )
    if (factor < 0).any():
        raise ValueError(
            f"Negative values in data passed to {whom}: the least is {factor.min():g}."
        )
    if not factor.any():
        raise ValueError(f"Array passed to {whom} is full of zeros.")
    return factor


def check_components(values: Any, rank: int | None, n_features: int) -> NDArray[Any]:
    H = check_factor(values, "H", (rank, n_features))
    if len(H) > MAX_RANK:
        raise ValueError(f"H has {len(H):,} components, but may have at most {MAX_RANK:,}.")
    return H


def check_same_dtype(dtype: np.dtype[Any], **factors: NDArray[Any]) -> None:
    for name, factor in factors.items():
        if factor.dtype != dtype:
            raise TypeError(f"{name} should have the same dtype as X, {dtype}, got {factor.dtype}.")


def with_nan_for_masked(X: Any, missing: str | None) -> Any:
    """Return a masked array's values with NaN at its masked entries, if those count as missing."""
    if missing and is_dask(X) and isinstance(X._meta, np.ma.MaskedArray):
        return X.map_blocks(
            with_nan_for_masked, missing, meta=with_nan_for_masked(X._meta, missing)
        )
    if not missing or not isinstance(X, np.ma.MaskedArray) or X.dtype.kind not in "biuf":
        return X
    return np.asarray(np.ma.filled(X if X.dtype.kind == "f" else X.astype(np.float64), np.nan))
