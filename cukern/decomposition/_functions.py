"""The public face of NMF as a function."""

from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.random import RandomState

from .._estimator import Task
from .._runtime import origin_of
from .._shards import holding
from ._estimator import GpuNMF
from ._nmf.setup import check_fixed, fit_both, fit_w, placed_for, stop_of


def non_negative_factorization(
    X: Any,
    W: Any = None,
    H: Any = None,
    n_components: int | str | None = "auto",
    *,
    init: str | None = None,
    update_H: bool = True,
    solver: str = "cd",
    beta_loss: float | str = "frobenius",
    tol: float = 1e-4,
    max_iter: int = 200,
    alpha_W: float = 0.0,
    alpha_H: float | str = "same",
    l1_ratio: float = 0.0,
    random_state: int | RandomState | None = None,
    verbose: int = 0,
    shuffle: bool = False,
) -> tuple[Any, Any, int]:
    """Factorize X as W H, as scikit-learn's function of this name does.

    Parameters
    ----------
    X : array-like, sparse matrix, CuPy array, torch tensor or Dask array
        Of shape (n_samples, n_features). It must be finite and not negative.
    W : array of shape (n_samples, n_components), optional
    H : array of shape (n_components, n_features), optional
        The start, for ``init="custom"``. They are left as they are.
    update_H : bool, default=True
        If False, H is given and fixed, and only W is found.
    n_components, init, solver, beta_loss, tol, max_iter, alpha_W, alpha_H, l1_ratio
    random_state, verbose, shuffle
        As in `GpuNMF`.

    Returns
    -------
    W : array of shape (n_samples, n_components)
        Of the same kind as X, but dense.
    H : numpy.ndarray of shape (n_components, n_features)
    n_iter : int

    Examples
    --------
    >>> from cukern.decomposition import non_negative_factorization
    >>> H = [[1.0, 0.0, 1.0], [0.0, 1.0, 0.0]]
    >>> non_negative_factorization([[2.0, 3.0, 2.0]], H=H, update_H=False)[0]
    array([[2., 3.]])
    """
    model = GpuNMF(
        n_components,
        init=init,
        solver=solver,
        beta_loss=beta_loss,
        tol=tol,
        max_iter=max_iter,
        random_state=random_state,
        alpha_W=alpha_W,
        alpha_H=alpha_H,
        l1_ratio=l1_ratio,
        verbose=verbose,
        shuffle=shuffle,
    )
    model._validate_params()
    if not isinstance(update_H, bool | np.bool_):
        raise TypeError(f"update_H must be True or False, got {update_H!r}.")
    with (origin := origin_of(X)).running(), holding(X, "X") as matrix, ExitStack() as stack:
        if update_H:
            fit = stack.enter_context(fit_both(model, matrix, W, H))
        else:
            H = check_fixed(model, matrix, W, H)
            fit = fit_w(model, stack.enter_context(placed_for(model, matrix, len(H), H)), H)
        fit.run(stop_of(model), Task())
        return fit.usages(origin), fit.components()[0], fit.n_iter
