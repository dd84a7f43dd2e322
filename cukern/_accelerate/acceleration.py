"""The public face of accelerating scikit-learn."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

from joblib.parallel import BatchedCalls

from .._runtime import fork_safe_lock
from .patching import Function, replace_body

_lock = fork_safe_lock()
#: The accelerations that are in force, and what undoes the patches that they share.
_active: list["Acceleration"] = []
_undoers: list[Callable[[], None]] = []


class Acceleration:
    """The result of :func:`accelerate`. It lasts until `restore`, or the end of its ``with``."""

    def __init__(self, *, verbose: bool) -> None:
        self._verbose = verbose
        with _lock:
            if not _active:
                _patch()
            _active.append(self)

    def restore(self) -> None:
        """End this acceleration. scikit-learn is as it was once no other is in force."""
        with _lock:
            if self in _active:
                _active.remove(self)
            while _undoers and not _active:
                _undoers.pop()()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.restore()


def accelerate(*, verbose: bool = False) -> Acceleration:
    """Run scikit-learn's own k-means, NMF and silhouettes on the GPU, in all of this process.

    That covers `KMeans`, `MiniBatchKMeans`, `NMF`, `MiniBatchNMF` and their functions, however they
    were imported, and in joblib's workers too. The objects stay scikit-learn's. A call that cukern
    cannot make, or that is too small to gain, runs on scikit-learn as before.

    Parameters
    ----------
    verbose : bool, default=False
        Whether each call says on standard error where it ran, and why if on scikit-learn.

    Returns
    -------
    acceleration : object
        Its `restore` ends it. It is a context manager too.

    Examples
    --------
    >>> import cukern
    >>> from sklearn.cluster import KMeans
    >>> with cukern.accelerate():
    ...     KMeans(2, random_state=0).fit_predict([[0.0], [1.0], [8.0]])
    array([0, 0, 1], dtype=int32)
    """
    return Acceleration(verbose=bool(verbose))


def _patch() -> None:
    from .stand_ins import STAND_INS

    for each in STAND_INS:
        around = partial(each.around, is_verbose=_is_verbose)
        _undoers.append(replace_body(each.owner, each.name, around))
    _undoers.append(replace_body(BatchedCalls, "__reduce__", _for_workers))


def _is_verbose() -> bool:
    return any(each._verbose for each in _active)


def _for_workers(reduce: Function) -> Function:
    """Make the batches that joblib sends to other processes run accelerated there."""

    def reduce_accelerated(batch: BatchedCalls) -> tuple[Any, ...]:
        return partial(_AcceleratedCalls, verbose=_is_verbose()), reduce(batch)[1]

    return reduce_accelerated


class _AcceleratedCalls(BatchedCalls):
    """joblib keeps its workers for later calls, so each batch restores scikit-learn."""

    def __init__(self, *arguments: Any, verbose: bool) -> None:
        super().__init__(*arguments)
        self._verbose = verbose

    def __call__(self) -> Any:
        with accelerate(verbose=self._verbose):
            return super().__call__()
