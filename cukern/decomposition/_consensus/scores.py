"""The public face of ranking a program's features."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._linalg import CsrRows, Dense, DenseRows, Operator, Sparse, magnitudes, map_columns
from ..._runtime import FLOAT64, Array, Kernel, ceil_div, current_device, origin_of
from ..._shards import Matrix, check_matrix, finite_on_host, for_one_pass
from .._nmf.storage import operator_of

_DENSE_DEVIATIONS = Kernel("nmf/deviations.cu", "dense_deviations")
_CSR_DEVIATIONS = Kernel("nmf/deviations.cu", "csr_deviations")

#: Beyond these magnitudes, squares leave the range of float64.
_GREATEST = 2.0**400
_ENOUGH_THREADS = 2**18


def feature_scores(X: Any, usages: Any) -> Any:
    """Regress each feature's z-scores on the usages, by least squares with no intercept.

    A high score marks a feature that is high where a program is used, however common it is. The
    sums are taken in float64, a block of rows at a time, and a sparse X stays sparse.

    Parameters
    ----------
    X : array-like, sparse matrix, CuPy array or torch tensor of shape (n_samples, n_features)
        It may have other features than the programs were fitted to, such as all the genes.
    usages : array-like of shape (n_samples, n_programs)
        As `GpuConsensusNMF.transform` returns them.

    Returns
    -------
    scores : array of shape (n_programs, n_features)
        Of the same kind as X, but dense. A constant feature and an unused program score 0.

    Examples
    --------
    >>> from cukern.decomposition import feature_scores
    >>> feature_scores([[5, 0, 1], [0, 2, 1]], usages=[[1, 0], [0, 1]])
    array([[ 1., -1.,  0.],
           [-1.,  1.,  0.]])
    """
    with (origin := origin_of(X)).running():
        matrix = check_matrix(X, "X")
        usages = np.ascontiguousarray(finite_on_host(usages, "usages"), np.float64)
        if len(usages) != matrix.n_rows or not len(usages):
            raise ValueError(
                f"X has {matrix.n_rows} samples and usages has {len(usages)}, but they need the"
                " same, and at least 1."
            )
        # Programs may differ widely in scale, which the normal equations would square.
        greatest = np.abs(usages).max(axis=0)
        scales = np.where(greatest > 0, greatest, 1)
        usages = usages / scales
        solution = np.linalg.lstsq(usages.T @ usages, _times_z_scores(usages, matrix))[0]
        scores = np.where(greatest[:, None] > 0, solution / scales[:, None], 0)
        return origin.deliver(scores.astype(matrix.result_dtype))


def _times_z_scores(usages: NDArray[Any], matrix: Matrix) -> NDArray[Any]:
    """Return ``usages.T @ Z``. Centering the usages does for centering X."""
    n_rows, rank = usages.shape
    weights = np.column_stack([usages - usages.mean(axis=0), np.ones(n_rows)])
    blocks = for_one_pass(
        replace(matrix, dtype=FLOAT64), lambda *_: 0, None, result_bytes=16 * rank
    )
    arguments = blocks.rows, blocks.split(weights, FLOAT64), blocks.own_spans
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
    centered = products.T - np.outer(weights[:, :rank].sum(axis=0), means)
    return np.asarray(np.divide(centered, deviations, out=np.zeros_like(centered), where=varies))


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
