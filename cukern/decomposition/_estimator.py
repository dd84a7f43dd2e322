"""The public face of NMF as a scikit-learn estimator. Pickles of format 1 name this module."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

from numpy.random import RandomState
from numpy.typing import NDArray
from sklearn.callback import with_callbacks
from sklearn.decomposition import NMF
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions

from .._estimator import MAX_MEMORY
from .._runtime import Origin
from . import _sklearn
from ._checks import MAX_RANK, with_nan_for_masked
from ._nmf.setup import fit_both, needs_own_units, stop_of
from ._transformer import NMFTransformer


class GpuNMF(NMFTransformer):
    """Non-negative matrix factorization, X ≈ W H, as a drop-in for scikit-learn's NMF.

    Parameters
    ----------
    n_components : int, "auto" or None, default="auto"
        The rank, up to 16,384. None is the number of features, and so is "auto" unless H is given.
    init : {"random", "nndsvd", "nndsvda", "nndsvdar", "custom"}, default=None
        None is "nndsvda" if the rank is at most the shorter side of X, and else "random". "custom"
        starts from the W and H given to `fit`.
    solver : {"cd", "mu"}, default="cd"
        Coordinate descent (HALS), or multiplicative updates.
    beta_loss : float or {"frobenius", "kullback-leibler", "itakura-saito"}, default="frobenius"
        The beta divergence to minimize; the names stand for 2, 1 and 0. "cd" takes only 2. For 0
        or less, X must have no zeros.
    tol : float, default=1e-4
        "cd" stops when the projected gradient is this share of the first iteration's. "mu" stops
        when ten iterations lower the error by less than this share of the start's.
    max_iter : int, default=200
    random_state : int, RandomState instance or None, default=None
        For the start and for `shuffle`. A seed draws what it does in scikit-learn.
    alpha_W : float, default=0.0
        The strength of the penalty on W, which is multiplied by the number of features.
    alpha_H : float or "same", default="same"
        The strength of the penalty on H, which is multiplied by the number of samples.
    l1_ratio : float, default=0.0
        The share of each penalty that is L1. The rest is L2.
    verbose : int, default=0
        Whether to print the progress.
    shuffle : bool, default=False
        Whether "cd" visits the components in a new random order each time.
    floor : float, default=0.0
        The least value in W and H, so that their logarithms can be taken.
    normalize : bool, default=False
        Whether to end by giving the columns of W unit length, and scaling H to keep the product.
    missing : {"nan"}, default=None
        With "nan", NaN and masked entries of X are left out of the loss, in `fit` and `transform`.
        `inverse_transform` then fills them in. "cd" takes a rank of up to 128.
    max_memory : int, default=None
        The bytes of device memory that a call may allocate, on each Dask worker if there are any.
        Rows that do not fit in that, or in the free memory, are streamed from the host.

    Attributes
    ----------
    components_ : numpy.ndarray of shape (n_components, n_features)
        H. It is float32 for input of 32 or 16 bits, and float64 for all other input.
    n_components_ : int
        The rank.
    reconstruction_err_ : float
        The root of twice the beta divergence of W H from X: by default, their Frobenius distance.
    n_iter_ : int
        The number of iterations.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : numpy.ndarray of shape (n_features,)
        Their names, if X had names that are all strings.

    Examples
    --------
    >>> from cukern import GpuNMF
    >>> X = [[1, 0, 2], [2, 0, 4], [0, 3, 3]]
    >>> model = GpuNMF(n_components=2, random_state=0, tol=1e-6)
    >>> W = model.fit_transform(X)
    >>> model.inverse_transform(W).round(2)
    array([[1., 0., 2.],
           [2., 0., 4.],
           [0., 3., 3.]])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **NMF._parameter_constraints,
        "n_components": [
            Interval(Integral, 1, MAX_RANK, closed="both"),
            None,
            StrOptions({"auto"}),
        ],
        "floor": [Interval(Real, 0, None, closed="left")],
        "normalize": ["boolean"],
        "missing": [StrOptions({"nan"}), None],
        "max_memory": MAX_MEMORY,
    }

    _gained: ClassVar[dict[str, Any]] = {**NMFTransformer._gained, "missing": None}

    def __init__(
        self,
        n_components: int | str | None = "auto",
        *,
        init: str | None = None,
        solver: str = "cd",
        beta_loss: float | str = "frobenius",
        tol: float = 1e-4,
        max_iter: int = 200,
        random_state: int | RandomState | None = None,
        alpha_W: float = 0.0,
        alpha_H: float | str = "same",
        l1_ratio: float = 0.0,
        verbose: int = 0,
        shuffle: bool = False,
        floor: float = 0.0,
        normalize: bool = False,
        missing: str | None = None,
        max_memory: float | None = None,
    ) -> None:
        self.n_components = n_components
        self.init = init
        self.solver = solver
        self.beta_loss = beta_loss
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.alpha_W = alpha_W
        self.alpha_H = alpha_H
        self.l1_ratio = l1_ratio
        self.verbose = verbose
        self.shuffle = shuffle
        self.floor = floor
        self.normalize = normalize
        self.missing = missing
        self.max_memory = max_memory

    def fit(self, X: Any, y: object = None, **params: Any) -> Self:
        """Factorize X. `params` may be the W and H of `fit_transform`.

        Returns
        -------
        self : GpuNMF
            If fitting fails, the estimator is left as it was.
        """
        with self._attempting_fit(X):
            self._fit(X, y, None, **params)
        return self

    def fit_transform(self, X: Any, y: object = None, W: Any = None, H: Any = None) -> Any:
        """Factorize X, and return W.

        Parameters
        ----------
        X : array-like, sparse matrix, CuPy array, torch tensor or Dask array
            Of shape (n_samples, n_features). It must not be negative, and must be finite unless
            `missing` is set.
        y : ignored
        W : array of shape (n_samples, n_components), optional
        H : array of shape (n_components, n_features), optional
            The start, for ``init="custom"``. They are left as they are.

        Returns
        -------
        W : array of shape (n_samples, n_components)
            Of the same kind as X, but dense.
        """
        with self._attempting_fit(X) as origin:
            return self._fit(X, y, origin, W, H)

    def as_sklearn(self) -> Any:
        """Return scikit-learn's NMF with the same state, which needs neither cukern nor a GPU.

        Raises
        ------
        ValueError
            If its `transform` would differ.
        """
        return _sklearn.to_sklearn(self)

    @classmethod
    def from_sklearn(cls, estimator: NMF) -> Self:
        """Return the equivalent of an NMF, fitted or not. This needs no GPU."""
        return _sklearn.from_sklearn(cls, estimator)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing is not None
        return tags

    def _holding(self, X: Any, *, reset: bool) -> Any:
        return super()._holding(with_nan_for_masked(X, self.missing), reset=reset)

    def _solver(self) -> tuple[Any, NDArray[Any] | None]:
        # Only a penalty makes the answer depend on the scale at which it is found.
        return self, getattr(self, "_lengths", None) if self.alpha_W else None

    @with_callbacks
    def _fit(self, X: Any, y: object, origin: Origin | None, W: Any = None, H: Any = None) -> Any:
        """Return W, if there is an origin to deliver it to."""
        with self._holding(X, reset=True) as matrix, fit_both(self, matrix, W, H) as fit:
            task = self._begin_fit(self.max_iter, X, y)
            fit.run(stop_of(self), task)
            self._lengths = fit.normalize()[0] if self.normalize else None
            self.components_ = fit.components()[0]
            self.n_components_ = self._n_components = fit.method.stack.rank
            self.n_iter_ = fit.n_iter
            self.reconstruction_err_ = float(fit.errors()[0])
            self._needs_own_units = needs_own_units(self, fit.data, self.components_)
            task.end(dict)
            return origin and fit.usages(origin)
