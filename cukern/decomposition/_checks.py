"""Checks the factors that a user gives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._runtime.interop import to_host
from .._shards import check_matrix

BETAS = {"frobenius": 2.0, "kullback-leibler": 1.0, "itakura-saito": 0.0}


def check_factor(values: Any, name: str, shape: tuple[int | None, int | None]) -> NDArray[Any]:
    """Return it as a NumPy array. A side of None may be any length."""
    whom = f"NMF (input {name})"
    if values is None:
        raise ValueError(f"{name} is None, but {whom} needs an array to start from.")
    matrix = check_matrix(values, name)
    factor: NDArray[Any] = matrix.values.toarray() if matrix.is_sparse else to_host(matrix.values)
    factor = factor.astype(matrix.result_dtype, copy=False)
    for axis, found, wanted in zip(("first", "second"), factor.shape, shape, strict=True):
        if wanted not in (None, found):
            raise ValueError(
                f"Array with wrong {axis} dimension passed to {whom}. Expected {wanted}, but got"
                f" {found}."
            )
    if not np.isfinite(factor).all():
        bad = "NaN" if np.isnan(factor).any() else "infinity"
        raise ValueError(f"Input {name} contains {bad}, but all its values must be finite.")
    if (factor < 0).any():
        raise ValueError(
            f"Negative values in data passed to {whom}: the least is {factor.min():g}."
        )
    if not factor.any():
        raise ValueError(f"Array passed to {whom} is full of zeros.")
    return factor


def check_same_dtype(dtype: np.dtype[Any], **factors: NDArray[Any]) -> None:
    for name, factor in factors.items():
        if factor.dtype != dtype:
            raise TypeError(f"{name} should have the same dtype as X, {dtype}, got {factor.dtype}.")
