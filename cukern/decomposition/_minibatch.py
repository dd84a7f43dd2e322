"""The public face of mini-batch NMF as a scikit-learn estimator."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import RandomState
from sklearn.callback import with_callbacks
from sklearn.decomposition import MiniBatchNMF

from .._estimator import MAX_COUNT, MAX_MEMORY, Task, warn
from .._runtime import Origin, ceil_div
from . import _sklearn
from ._estimator import GpuNMF
from ._nmf.fit import Fit, warn_unconverged
from ._nmf.minibatch import History, Schedule, run_batches, take_step
from ._nmf.setup import fit_both, fit_w, needs_own_units, placed_for, stop_of
from ._nmf.stopping import Stop
from ._nmf.units import start_unit
from ._transformer import NMFTransformer

_AS_IN_NMF = (
    *("n_components", "init", "beta_loss", "tol", "max_iter", "random_state", "verbose"),
    *("alpha_W", "alpha_H", "l1_ratio", "max_memory"),
)


class GpuMiniBatchNMF(NMFTransformer):
    """NMF from one batch of rows at a time, as a drop-in for scikit-learn's MiniBatchNMF.

    Each step improves a batch's W, and then H from running sums over the batches so far.
    `partial_fit` takes one step, so it can learn from data that never ends.

    Parameters
    ----------
    n_components, init, beta_loss
        As in `GpuNMF`. The solver is always "mu".
    batch_size : int, default=1024
        The rows in each step of `fit`. A GPU is used best by many thousands.
    tol : float, default=1e-4
        `fit` stops when a step changes H by at most this share of its norm, and finding a W stops
        when an iteration changes that so little. 0 turns both off.
    max_no_improvement : int or None, default=10
        `fit` also stops after this many steps in a row that do not lower the smoothed cost.
    max_iter : int, default=200
        The most passes over X.
    alpha_W, alpha_H, l1_ratio
        As in `GpuNMF`. The penalty on H is multiplied by the rows of a batch.
    forget_factor : float, default=0.7
        The weight that is left of a batch after a whole pass. `partial_fit` takes its first X for
        one pass.
    fresh_restarts : bool, default=False
        Whether each step of `fit` finds its W afresh, as `partial_fit` always does.
    fresh_restarts_max_iter : int, default=30
        The most iterations for that.
    transform_max_iter : int, default=None
        The most iterations in `transform`. None is `max_iter`.
    random_state, verbose, max_memory
        As in `GpuNMF`. One batch must fit in `max_memory`.

    Attributes
    ----------
    components_ : numpy.ndarray of shape (n_components, n_features)
    n_components_ : int
    reconstruction_err_ : float
        As in `GpuNMF`. Only `fit` sets it and `n_iter_`.
    n_iter_ : int
        The passes over X that were begun.
    n_steps_ : int
        The number of batches.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : numpy.ndarray of shape (n_features,)
        Their names, if X had names that are all strings.

    Examples
    --------
    >>> from cukern import GpuMiniBatchNMF
    >>> model = GpuMiniBatchNMF(1, random_state=0)
    >>> for batch in [[1, 2], [2, 4]], [[3, 6]]:
    ...     model = model.partial_fit(batch)
    >>> model.inverse_transform(model.transform([[5, 10]])).round(2)
    array([[ 5., 10.]])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **MiniBatchNMF._parameter_constraints,
        "n_components": GpuNMF._parameter_constraints["n_components"],
        "max_memory": MAX_MEMORY,
    }

    def __init__(
        self,
        n_components: int | str | None = "auto",
        *,
        init: str | None = None,
        batch_size: int = 1024,
        beta_loss: float | str = "frobenius",
        tol: float = 1e-4,
        max_no_improvement: int | None = 10,
        max_iter: int = 200,
        alpha_W: float = 0.0,
        alpha_H: float | str = "same",
        l1_ratio: float = 0.0,
        forget_factor: float = 0.7,
        fresh_restarts: bool = False,
        fresh_restarts_max_iter: int = 30,
        transform_max_iter: int | None = None,
        random_state: int | RandomState | None = None,
        verbose: int = 0,
        max_memory: float | None = None,
    ) -> None:
        self.n_components = n_components
        self.init = init
        self.batch_size = batch_size
        self.beta_loss = beta_loss
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.max_iter = max_iter
        self.alpha_W = alpha_W
        self.alpha_H = alpha_H
        self.l1_ratio = l1_ratio
        self.forget_factor = forget_factor
        self.fresh_restarts = fresh_restarts
        self.fresh_restarts_max_iter = fresh_restarts_max_iter
        self.transform_max_iter = transform_max_iter
        self.random_state = random_state
        self.verbose = verbose
        self.max_memory = max_memory

    def fit(self, X: Any, y: object = None, **params: Any) -> Self:
        """Factorize X. `params` may be the W and H of `fit_transform`.

        Returns
        -------
        self : GpuMiniBatchNMF
            If fitting fails, the estimator is left as it was.
        """
        with self._attempting_fit(X):
            self._fit(X, y, None, **params)
        return self

    def fit_transform(self, X: Any, y: object = None, W: Any = None, H: Any = None) -> Any:
        """Factorize X, and return W. The arguments are those of `GpuNMF.fit_transform`."""
        with self._attempting_fit(X) as origin:
            return self._fit(X, y, origin, W, H)

    def partial_fit(self, X: Any, y: object = None, W: Any = None, H: Any = None) -> Self:
        """Take one step with X as the batch. W and H are the first call's start, if it is custom.

        Returns
        -------
        self : GpuMiniBatchNMF
            If the step fails, the estimator is left as it was.
        """
        is_first = not hasattr(self, "components_")
        with self._attempting_fit(X), self._holding(X, reset=is_first) as matrix:
            model = self._solver()[0]
            if is_first:
                with fit_both(model, matrix, W, H) as start:
                    self.n_steps_ = 0
                    self._keep(start, self._first_history(start))
                del start
            with placed_for(model, matrix, self.n_components_, self.components_) as data:
                fit = fit_w(model, data, self.components_)
                fit.run(self._solving(self.fresh_restarts_max_iter), Task())
                self._keep(fit, take_step(fit, self._history))
            self.n_steps_ += 1
        return self

    def as_sklearn(self) -> Any:
        """Return scikit-learn's MiniBatchNMF with the same state. It can go on learning.

        Raises
        ------
        ValueError
            If its `transform` would differ.
        """
        return _sklearn.minibatch_to_sklearn(self)

    @classmethod
    def from_sklearn(cls, estimator: MiniBatchNMF) -> Self:
        """Return the equivalent of a MiniBatchNMF, fitted or not. This needs no GPU."""
        return _sklearn.minibatch_from_sklearn(cls, estimator)

    def _solver(self) -> tuple[Any, None]:
        return GpuNMF(solver="mu", **{name: getattr(self, name) for name in _AS_IN_NMF}), None

    def _stop(self, model: Any) -> Stop:
        return self._solving(self.transform_max_iter or self.max_iter)

    def _solving(self, max_iter: int) -> Stop:
        return Stop(min(int(max_iter), MAX_COUNT), float(self.tol), by_change=True)

    @with_callbacks
    def _fit(self, X: Any, y: object, origin: Origin | None, W: Any = None, H: Any = None) -> Any:
        """Return W, if there is an origin to deliver it to."""
        model = self._solver()[0]
        with self._holding(X, reset=True) as matrix, fit_both(model, matrix, W, H) as fit:
            fresh = self._solving(self.fresh_restarts_max_iter) if self.fresh_restarts else None
            size, stop = min(int(self.batch_size), matrix.n_rows), stop_of(model)
            schedule = Schedule(size, stop, self.max_no_improvement, fresh)
            batches = ceil_div(matrix.n_rows, size)
            task = self._begin_fit(stop.max_iter * batches, X, y)
            self.n_steps_, history = run_batches(
                model, matrix, fit, schedule, self._first_history(fit), task
            )
            self._keep(fit, history)
            if fresh:
                fit.W = None
                fit = fit_w(model, fit.data, self.components_)
                fit.run(self._stop(model), Task())
            self.n_iter_ = ceil_div(self.n_steps_, batches)
            if self.n_iter_ == stop.max_iter and stop.tol > 0:
                warn_unconverged(stop.max_iter)
            self.reconstruction_err_ = float(fit.errors()[0])
            task.end(dict)
            return origin and fit.usages(origin)

    def _first_history(self, start: Fit) -> History:
        decay = self.forget_factor ** min(self.batch_size / start.data.matrix.n_rows, 1)
        unit = start_unit(start.data.mean, "mu", self.init)
        return History.at_start(start.components()[0].astype(np.float64), decay, start.method, unit)

    @property
    def _history(self) -> History:
        return History(self._components_numerator, self._components_denominator, self._rho)

    def _keep(self, fit: Fit, history: History) -> None:
        """Store the state under scikit-learn's names."""
        if problem := fit.check():
            warn(problem)
        self.components_ = fit.components()[0]
        self.n_components_ = self._n_components = len(self.components_)
        self._components_numerator, self._components_denominator, self._rho = history
        self._needs_own_units = needs_own_units(self._solver()[0], fit.data, self.components_)
