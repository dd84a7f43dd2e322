"""The public face of NMF as functions."""

from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from .._estimator import Task
from .._runtime import Origin, origin_of
from .._shards import Matrix, holding
from ._checks import MAX_RANK, check_factor, with_nan_for_masked
from ._estimator import GpuNMF
from ._nmf.setup import check_fixed, fit_both, fit_h, fit_w, placed_for, stop_of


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
    floor: float = 0.0,
    missing: str | None = None,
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
    random_state, verbose, shuffle, floor, missing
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
        floor=floor,
        missing=missing,
    )
    model._validate_params()
    if not isinstance(update_H, bool | np.bool_):
        raise TypeError(f"update_H must be True or False, got {update_H!r}.")
    X = with_nan_for_masked(X, missing)
    with (origin := origin_of(X)).running(), holding(X, "X") as matrix, ExitStack() as stack:
        if update_H:
            fit = stack.enter_context(fit_both(model, matrix, W, H))
        else:
            H = check_fixed(model, matrix, W, H)
            fit = fit_w(model, stack.enter_context(placed_for(model, matrix, len(H), H)), H)
        fit.run(stop_of(model), Task())
        return fit.usages(origin), fit.components()[0], fit.n_iter


def refit_components(X: Any, W: Any, **nmf_options: Any) -> NDArray[Any]:
    """Return the H that best fits X to a fixed W. With the defaults, by non-negative least squares.

    That extends components to features which they were not fitted to. A sparse X stays sparse.

    Parameters
    ----------
    X : array-like, sparse matrix, CuPy array, torch tensor or Dask array
        Of shape (n_samples, n_features). It must be finite and not negative.
    W : array of shape (n_samples, n_components)
    **nmf_options
        Parameters of `GpuNMF`, except for `n_components`, `init`, `alpha_W` and `normalize`.

    Returns
    -------
    H : numpy.ndarray of shape (n_components, n_features)

    Examples
    --------
    >>> from cukern.decomposition import refit_components
    >>> refit_components([[2.0, 0.0], [4.0, 3.0]], W=[[1.0, 0.0], [2.0, 1.0]], tol=1e-9).round(3)
    array([[2., 0.],
           [0., 3.]])
    """
    for name in {"n_components", "init", "alpha_W", "normalize"} & nmf_options.keys():
        raise TypeError(f"refit_components takes no {name}, because W is given and stays fixed.")
    model = GpuNMF(**nmf_options)
    model._validate_params()
    X = with_nan_for_masked(X, model.missing)
    with origin_of(X).running(), holding(X, "X") as matrix:
        if not matrix.n_rows:
            raise ValueError("X has no samples, but needs at least one.")
        return components_for(model, matrix, check_factor(W, "W", (matrix.n_rows, None)))


def components_for(model: GpuNMF, matrix: Matrix, W: NDArray[Any]) -> NDArray[Any]:
    if (rank := W.shape[1]) > MAX_RANK:
        raise ValueError(f"W has {rank:,} components, but may have at most {MAX_RANK:,}.")
    with placed_for(model, matrix, rank, W) as data:
        fit = fit_h(model, data, W)
        fit.run(stop_of(model), Task())
        return np.asarray(fit.components()[0])


def usages_for(model: GpuNMF, matrix: Matrix, H: NDArray[Any]) -> NDArray[Any]:
    with placed_for(model, matrix, len(H), H) as data:
        fit = fit_w(model, data, H)
        fit.run(stop_of(model), Task())
        return np.asarray(fit.usages(Origin("numpy")))
