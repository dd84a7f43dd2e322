"""Each feature's mean and variance, and its products with weights, a block of rows at a time."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._linalg import CsrRows, Dense, DenseRows, Operator, Sparse, magnitudes, map_columns
from ..._runtime import FLOAT64, Array, Kernel, ceil_div, current_device
from ..._shards import Matrix, for_one_pass
from .._nmf.memory import SingleFitFootprint
from .._nmf.storage import Form, operator_of

_DENSE_DEVIATIONS = Kernel("nmf/deviations.cu", "dense_deviations")
_CSR_DEVIATIONS = Kernel("nmf/deviations.cu", "csr_deviations")

#: Beyond these magnitudes, squares leave the range of float64.
_GREATEST = 2.0**400
_ENOUGH_THREADS = 2**18


class Moments(NamedTuple):
    means: NDArray[np.float64]
    #: The population's, or 0 for a feature that is constant to rounding.
    deviations: NDArray[np.float64]
    #: ``weights.T @ X``.
    products: NDArray[np.float64]


def feature_moments(
    matrix: Matrix, weights: NDArray[Any] | None = None, max_memory: float | None = None
) -> Moments:
    """The sums are taken in float64."""
    matrix, n_rows = replace(matrix, dtype=FLOAT64), matrix.n_rows
    weights = np.empty((n_rows, 0)) if weights is None else weights
    rank = weights.shape[1]
    footprint = SingleFitFootprint.of(matrix, Form.CSR, rank + 1, has_svd=False)
    blocks = for_one_pass(matrix, footprint, max_memory, result_bytes=16 * rank)
    arguments = (
        blocks.rows,
        blocks.split(np.column_stack([weights, np.ones(n_rows)]), FLOAT64),
        blocks.own_spans,
    )
    products = np.zeros((matrix.n_features, rank))
    means, squares, greatest = np.zeros(matrix.n_features), np.zeros(matrix.n_features), 0.0
    for span, magnitude, sums, deviations in blocks.visit(_moments, arguments, None):
        if (greatest := max(greatest, magnitude)) > _GREATEST:
            break
        products += sums[:, :rank]
        # Chan, Golub and LeVeque's rule merges the block's moments with those before.
        count = span.stop - span.start
        step = sums[:, rank] / count - means
        squares += deviations + step**2 * (span.start * count / span.stop)
        means += step * (count / span.stop)
    if greatest and not 1 / _GREATEST <= greatest <= _GREATEST:
        raise ValueError(
            f"The greatest magnitude in X is {greatest:g}, but it must be between"
            f" {1 / _GREATEST:.0e} and {_GREATEST:.0e}. Rescale X."
        )
    deviations = np.sqrt(squares / n_rows)
    # Rounding the mean is enough to give a constant feature this much.
    varies = deviations > n_rows * np.finfo(FLOAT64).eps * np.abs(means)
    return Moments(means, np.where(varies, deviations, 0), products.T)


def _moments(rows: DenseRows | CsrRows, weights: Array, span: slice) -> tuple[Any, ...]:
    """Return a block's weighted sums, of which the last are plain, and its squared deviations."""
    greatest, features = magnitudes(rows.values, "X").greatest, operator_of(rows).T
    sums = current_device().download(features @ map_columns(weights))[:, : weights.shape[1]]
    return span, greatest, sums, _deviations(features, sums[:, -1] / rows.n_rows)


def _deviations(features: Operator, means: NDArray[Any]) -> NDArray[Any]:
    """Return the sum of each feature's squared deviations. `features` is the transpose of X."""
    device, n_features, n_rows = current_device(), features.n_rows, features.n_columns
    if isinstance(features, Sparse):
        parts = device.empty((1, n_features), FLOAT64)
        blocks = device.limits.blocks(n_features, 8)
        _CSR_DEVIATIONS(blocks, 256, features.rows, device.upload(means), parts)
    else:
        assert isinstance(features, Dense)
        ranges = min(ceil_div(n_rows, 64), ceil_div(_ENOUGH_THREADS, n_features))
        parts = device.empty((ranges, n_features), FLOAT64)
        arguments = features.values, device.upload(means), parts, n_rows, n_features, ranges
        _DENSE_DEVIATIONS(device.limits.blocks(parts.size, 256), 256, *arguments)
    return np.asarray(device.download(parts).sum(axis=0))
