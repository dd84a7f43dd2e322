"""NMF with missing values, one row at a time through scikit-learn's complete-data solvers."""

import numpy as np
from sklearn.decomposition._cdnmf_fast import _update_cdnmf_fast
from sklearn.decomposition._nmf import _beta_divergence, _multiplicative_update_w


def improved(X, W, H, solver, beta, l1=0.0, l2=0.0, order=None):
    W = W.copy()
    for row, values in zip(W[:, None], X, strict=True):
        seen = ~np.isnan(values)
        x, own = values[None, seen], H[:, seen]
        if not seen.any():
            row[:] = 0
        elif solver == "cd":
            visits = np.arange(len(H)) if order is None else order
            _update_cdnmf_fast(row, own @ own.T + l2 * np.eye(len(H)), x @ own.T - l1, visits)
        else:
            power = 1 / (2 - beta) if beta < 1 else 1 / (beta - 1) if beta > 2 else 1
            _multiplicative_update_w(x, row, own, beta, l1, l2, power)
    return W


def factorize(X, W, H, n_iter, solver="cd", beta=2, alpha=0.0, random=None):
    """Half of the penalty is L1."""
    for _ in range(n_iter):
        for is_w in True, False:
            penalty = alpha * X.shape[is_w] / 2
            options = solver, beta, penalty, penalty, random and random.permutation(len(H))
            W, H = (
                (improved(X, W, H, *options), H)
                if is_w
                else (W, improved(X.T, H.T, W.T, *options).T)
            )
    return W, H


def error(X, W, H, beta=2):
    rows = (
        (x[None, seen], w[None], H[:, seen]) for x, w in zip(X, W, strict=True) for seen in [x == x]
    )
    return np.sqrt(2 * sum(_beta_divergence(*row, beta) for row in rows if row[0].size))
