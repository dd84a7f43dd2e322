"""The public face of many NMF fits that differ only in their seeds."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from .._estimator import Task, check_integers, check_max_memory
from .._runtime import origin_of
from .._shards import check_matrix
from ._checks import MAX_RANK
from ._estimator import GpuNMF
from ._nmf.checkpoint import Checkpoint
from ._nmf.memory import Budget
from ._nmf.restarts import Restarts
from ._nmf.setup import beta_of, check_init, load_whole


def nmf_restarts(
    X: Any,
    n_components: int,
    *,
    seeds: Iterable[int],
    max_memory: float | None = None,
    checkpoint: Checkpoint | None = None,
    **nmf_options: Any,
) -> Restarts:
    """Fit `GpuNMF` once for each seed. The fits share each pass over X.

    Each equals ``GpuNMF(n_components, init="random", random_state=seed).fit(X)`` to rounding, and
    its bits depend neither on the other seeds nor on `max_memory`. With a Dask client, they
    are spread over its workers.

    Parameters
    ----------
    X : array-like, sparse matrix, CuPy array or torch tensor of shape (n_samples, n_features)
        It must be finite and not negative.
    n_components : int
        The rank.
    seeds : iterable of int
        The `random_state` of each fit.
    max_memory : int, default=None
        The bytes of device memory that the call may allocate, its copy of X included. The fits run
        in batches that keep to that, and to half of the free memory.
    checkpoint : Checkpoint, optional
        That of the exception which ended an earlier call. Only the other restarts are run.
    **nmf_options
        Other parameters of `GpuNMF`. Here `init` defaults to "random" and cannot be "custom", and
        `verbose` shows the progress bar from the start.

    Returns
    -------
    restarts : object
        With the NumPy arrays `components`, of shape (n_seeds, n_components, n_features), and
        `n_iter` and `reconstruction_err`, of shape (n_seeds,).

    Examples
    --------
    >>> from cukern.decomposition import nmf_restarts
    >>> restarts = nmf_restarts([[1, 0, 2], [2, 0, 4], [0, 3, 3]], 2, seeds=range(5), tol=1e-3)
    >>> restarts.components.shape
    (5, 2, 3)
    """
    check_scalar(n_components, "n_components", Integral, min_val=1, max_val=MAX_RANK)
    check_max_memory(max_memory)
    if "random_state" in nmf_options:
        raise TypeError("nmf_restarts takes no random_state. Each of its seeds is one.")
    model = GpuNMF(int(n_components), max_memory=max_memory, **{"init": "random", **nmf_options})
    model._validate_params()
    if model.init == "custom":
        raise ValueError("init='custom' would give every restart the same start. Use GpuNMF.")
    if model.missing:
        raise ValueError("Restarts take no missing values. Fit GpuNMF with each seed instead.")
    check_init(model)
    checked = np.array(check_integers(seeds, "seeds", least=0, most=2**32 - 1))
    if checkpoint is not None and not isinstance(checkpoint, Checkpoint):
        raise TypeError(
            f"checkpoint must be an error's checkpoint, got {type(checkpoint).__name__}."
        )
    if checkpoint is not None and not np.array_equal(checkpoint.seeds, checked):
        raise ValueError("The checkpoint is of a call with other seeds.")
    with origin_of(X).running():
        data = load_whole(model, matrix := check_matrix(X, "X"))
        size = Budget(matrix, data, max_memory).batch_size(n_components, beta_of(model), model.init)
        saved = Checkpoint._begin(model, data, [rank := int(n_components)], checked, checkpoint)
        with saved._handed_back("checkpoint"):
            saved._finish([model], {rank: size}, matrix, data, Task())
        return saved.restarts[rank]
