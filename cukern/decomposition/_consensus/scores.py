"""The public face of ranking a program's features."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._runtime import origin_of
from ..._shards import Matrix, check_matrix, finite_on_host
from .moments import feature_moments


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
        return origin.deliver(scores_of(matrix, usages).astype(matrix.result_dtype))


def scores_of(
    matrix: Matrix, usages: NDArray[np.float64], max_memory: float | None = None
) -> NDArray[Any]:
    # Programs may differ widely in scale, which the normal equations would square.
    greatest = np.abs(usages).max(axis=0)
    scales = np.where(greatest > 0, greatest, 1)
    usages = usages / scales
    # Centering the usages does for centering X.
    weights = usages - usages.mean(axis=0)
    means, deviations, products = feature_moments(matrix, weights, max_memory)
    centered = products - np.outer(weights.sum(axis=0), means)
    times_z_scores = np.divide(
        centered, deviations, out=np.zeros_like(centered), where=deviations > 0
    )
    solution = np.linalg.lstsq(usages.T @ usages, times_z_scores)[0]
    return np.where(greatest[:, None] > 0, solution / scales[:, None], 0)
