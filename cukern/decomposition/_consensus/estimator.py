"""The public face of consensus NMF as a scikit-learn estimator."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray
from sklearn.callback import with_callbacks
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from ..._estimator import INPUT_ATTRIBUTES, MAX_RUNS, SETTINGS, Task, copy_attributes
from ..._runtime import Origin
from .._checks import MAX_RANK
from .._estimator import GpuNMF
from .._nmf.checkpoint import Checkpoint
from .._nmf.fit import Fit
from .._nmf.setup import needs_own_units, rounded_up
from .._sklearn import check_units
from .._transformer import NMFTransformer
from .checks import check_spectra, too_few
from .job import SOLVER_OPTIONS, Job, shares_of, solver_of
from .spectra import Spectra


class GpuConsensusNMF(NMFTransformer):
    """The programs on which many restarts of NMF agree, by the method of cNMF.

    Each restart gives `n_components` spectra. Those that few others resemble are dropped, the rest
    are clustered, and each cluster's median is a program. `transform` gives the programs' usages.

    Parameters
    ----------
    n_components : int, default=8
        The number of programs. `survey_ranks` helps to choose it.
    n_restarts : int, default=100
    density_threshold : float, default=0.5
        Only spectra whose `local_density_` is under this are kept. 2 keeps all but zero spectra.
    local_neighborhood_size : float, default=0.3
        How many neighbors a local density takes in, as a share of the restarts.
    init : {"random", "nndsvd", "nndsvda", "nndsvdar"} or None, default="random"
        As in `GpuNMF`. The other starts differ little between seeds, so their restarts agree more.
    solver, beta_loss, max_iter, tol, alpha_W, alpha_H, l1_ratio, floor
        As in `GpuNMF`, for the restarts and for the usages. The programs are raised to the floor
        after they have been scaled.
    random_state : int, RandomState instance or None, default=None
        Draws the restarts' seeds. An integer draws those that cNMF does for a single rank.
    verbose : int, default=0
        Whether to show a progress bar from the start. Otherwise it appears after a few seconds, in
        a terminal or a notebook.
    max_memory : int, default=None
        The bytes of device memory that a call may allocate, its copy of X included. The restarts
        run in batches that keep to that, and to half of the free memory. No fit depends on it.

    Attributes
    ----------
    components_ : numpy.ndarray of shape (n_components, n_features)
        The programs, from the most used to the least. Each sums to 1.
    spectra_ : numpy.ndarray of shape (n_restarts, n_components, n_features)
        Each restart's components.
    local_density_ : numpy.ndarray of shape (n_restarts, n_components)
        Each spectrum's mean distance to its nearest neighbors, with all at unit length. It is
        infinite for a spectrum of zeros.
    stability_ : float
        The mean silhouette of the spectra's clusters, with none dropped. It is NaN for a single
        component or restart.
    reconstruction_err_ : float
        As in `GpuNMF`, for the programs and their usages.
    n_iter_ : numpy.ndarray of shape (n_restarts,)
        Each restart's iterations, which are 0 if `fit` was given the spectra.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : numpy.ndarray of shape (n_features,)
        Their names, if X had names that are all strings.

    Examples
    --------
    >>> from cukern import GpuConsensusNMF
    >>> X = [[1, 3, 0], [2, 6, 0], [3, 9, 0], [0, 0, 5]]
    >>> GpuConsensusNMF(2, n_restarts=10, random_state=0).fit(X).components_.round(2)
    array([[0.25, 0.75, 0.  ],
           [0.  , 0.  , 1.  ]])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **{
            name: GpuNMF._parameter_constraints[name]
            for name in (*SOLVER_OPTIONS, "random_state", "verbose")
        },
        "init": [StrOptions({"random", "nndsvd", "nndsvda", "nndsvdar"}), None],
        "n_components": [Interval(Integral, 1, MAX_RANK, closed="both")],
        "n_restarts": [Interval(Integral, 1, MAX_RUNS, closed="both")],
        "density_threshold": [Interval(Real, 0, np.inf, closed="right")],
        "local_neighborhood_size": [Interval(Real, 0, 1, closed="right")],
    }
    _gained: ClassVar[dict[str, Any]] = {
        **NMFTransformer._gained,
        "init": "random",
        "alpha_W": 0.0,
        "alpha_H": "same",
        "l1_ratio": 0.0,
        "floor": 0.0,
    }

    def __init__(
        self,
        n_components: int = 8,
        *,
        n_restarts: int = 100,
        density_threshold: float = 0.5,
        local_neighborhood_size: float = 0.3,
        init: str | None = "random",
        solver: str = "cd",
        beta_loss: float | str = "frobenius",
        max_iter: int = 1000,
        tol: float = 1e-4,
        alpha_W: float = 0.0,
        alpha_H: float | str = "same",
        l1_ratio: float = 0.0,
        floor: float = 0.0,
        random_state: int | RandomState | None = None,
        verbose: int = 0,
        max_memory: float | None = None,
    ) -> None:
        self.n_components = n_components
        self.n_restarts = n_restarts
        self.density_threshold = density_threshold
        self.local_neighborhood_size = local_neighborhood_size
        self.init = init
        self.solver = solver
        self.beta_loss = beta_loss
        self.max_iter = max_iter
        self.tol = tol
        self.alpha_W = alpha_W
        self.alpha_H = alpha_H
        self.l1_ratio = l1_ratio
        self.floor = floor
        self.random_state = random_state
        self.verbose = verbose
        self.max_memory = max_memory

    def fit(self, X: Any, y: object = None, spectra: Any = None) -> Self:
        """Find the programs of X.

        Parameters
        ----------
        X : array-like, sparse matrix, CuPy array or torch tensor of shape (n_samples, n_features)
            It must be finite and not negative.
        y : ignored
        spectra : array of shape (any, n_components, n_features) or Checkpoint, optional
            Those of an earlier fit or survey of X. Then no restarts are run. Whatever ends a fit
            early, Ctrl-C too, has a `checkpoint`, with which only the unfinished ones are.

        Returns
        -------
        self : GpuConsensusNMF
            If fitting fails, the estimator is left as it was.

        Raises
        ------
        ValueError
            If `density_threshold` leaves too few spectra. Then the error has the attributes
            `spectra` and `local_density`, with which to try again.
        """
        with self._attempting_fit(X):
            self._fit(X, y, spectra)
        return self

    def fit_transform(self, X: Any, y: object = None, spectra: Any = None) -> Any:
        """Do as `fit` does, and return the usages that `transform` would."""
        with self._attempting_fit(X) as origin:
            return self._fit(X, y, spectra).usages(origin)

    def as_sklearn(self) -> Any:
        """Return scikit-learn's NMF with the programs as its components. It transforms alike.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            If there are no programs yet, since scikit-learn's `fit` takes no consensus.
        ValueError
            If its `transform` would differ.
        """
        check_is_fitted(self)
        check_units(self)
        theirs = solver_of(self, len(self.components_)).as_sklearn()
        names = (*INPUT_ATTRIBUTES, *SETTINGS, "components_", "reconstruction_err_")
        copy_attributes(self, theirs, names)
        theirs.n_components_, theirs.n_iter_ = len(self.components_), int(self.n_iter_.max())
        return theirs

    def _solver(self) -> tuple[Any, None]:
        return solver_of(self, len(self.components_)), None

    @with_callbacks
    def _fit(self, X: Any, y: object, spectra: Any) -> Fit:
        with ExitStack() as stack:
            return self._run(X, spectra, partial(self._begin_fit, X=X, y=y), stack)

    def _run(self, X: Any, spectra: Any, begin: Callable[[int], Task], stack: ExitStack) -> Fit:
        """Until `stack` is left, an error gets the restarts that have finished."""
        matrix, rank = self._check_input(X, reset=True), int(self.n_components)
        is_given = not isinstance(spectra, Checkpoint | None)
        spectra = check_spectra(spectra, rank, matrix.n_features) if is_given else spectra
        job, task = Job(self, matrix), begin(0 if is_given else self.n_restarts)
        if is_given:
            job.reserve(rank, len(spectra))
            self.spectra_, self.n_iter_ = spectra, np.zeros(len(spectra), np.int64)
        else:
            restarts = job.restarts([rank], spectra, task, stack).restarts[rank]
            self.spectra_, self.n_iter_ = restarts.components, restarts.n_iter
        dtype = matrix.result_dtype
        programs = np.maximum(
            self._take_consensus(job).astype(dtype), rounded_up(self.floor, dtype)
        )
        self.components_ = programs[_by_usage(job.usages(programs))]
        # Coordinate descent visits the programs in order, so new usages differ within `tol`.
        usages = job.usages(self.components_)
        self.reconstruction_err_ = float(usages.errors()[0])
        self._needs_own_units = needs_own_units(self, job.data, self.components_)
        task.end(dict)
        return usages

    def _take_consensus(self, job: Job) -> NDArray[Any]:
        spectra = Spectra(self.spectra_)
        self.stability_, self.local_density_ = spectra.agreement(job.neighbors(self.spectra_))
        programs = spectra.programs(self.local_density_ < self.density_threshold)
        if programs is None:
            raise too_few(self.spectra_, self.local_density_, self.density_threshold)
        return programs


def _by_usage(fit: Fit) -> NDArray[Any]:
    """Order the programs by their total share of the samples, from the greatest."""
    shares = shares_of(fit.usages(Origin("numpy")))
    return np.argsort(-shares.sum(axis=0, dtype=np.float64), kind="stable")
