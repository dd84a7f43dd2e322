"""The restarts that a call has finished so far, which an interrupted call hands back."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..._estimator import Task
from ..._shards import Matrix
from .data import Data
from .progress import Progress
from .restarts import Restarts, run_restarts
from .setup import beta_of, stop_of
from .workers import Workers

#: The parameters of GpuNMF, besides its rank and loss, on which a restart's result depends.
_DECISIVE = (
    *("init", "solver", "tol", "max_iter", "alpha_W", "alpha_H", "l1_ratio"),
    *("shuffle", "floor", "normalize"),
)


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """The restarts that an interrupted or failed call had finished. It can be pickled.

    That call's exception has it as `checkpoint`. Pass it to the same call, as `spectra` or as the
    `checkpoint` of `nmf_restarts`. That then runs only the other restarts, and gives what it would
    have given without the interruption.

    Attributes
    ----------
    seeds : numpy.ndarray of shape (n_restarts,)
    restarts : dict
        For each rank, a result like that of `nmf_restarts`. `n_iter` is 0 where one is unfinished.
    settings : dict
        What the restarts depend on. A call with other options, or whose X has another shape or
        mean, refuses the checkpoint.
    """

    seeds: NDArray[np.int64] = field(repr=False)
    restarts: dict[int, Restarts] = field(repr=False)
    settings: dict[str, Any]

    @property
    def spectra(self) -> dict[int, NDArray[Any]]:
        """For each rank, the components of the restarts that have finished."""
        return {rank: each.components[each.n_iter > 0] for rank, each in self.restarts.items()}

    @classmethod
    def _begin(
        cls, model: Any, data: Data, ranks: Sequence[int], seeds: NDArray[Any], earlier: Self | None
    ) -> Self:
        """An `earlier` one brings its seeds, and is left as it is."""
        matrix = data.matrix
        settings = {name: getattr(model, name) for name in _DECISIVE} | {
            "beta_loss": beta_of(model),
            "n_restarts": len(seeds),
            "shape of X": (matrix.n_rows, matrix.n_columns),
            "dtype of X": data.result_dtype.name,
            "mean of X": data.mean,
        }
        known = {}
        if earlier is not None:
            earlier._require(settings)
            seeds, known = earlier.seeds, copy.deepcopy(earlier.restarts)
        sizes = matrix.n_columns, data.result_dtype
        new = (rank for rank in ranks if rank not in known)
        return cls(
            seeds,
            known | {rank: Restarts._unfinished(len(seeds), rank, *sizes) for rank in new},
            settings,
        )

    def _require(self, settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            stored = self.settings[name]
            # Another kind of device sums in another order.
            if not (np.isclose(stored, value, 1e-5, 0) if name == "mean of X" else stored == value):
                raise ValueError(
                    f"The checkpoint is of a call whose {name} was {stored!r}, but this one's is"
                    f" {value!r}."
                )

    def _finish(
        self, models: Sequence[Any], sizes: dict[int, int], matrix: Matrix, data: Data, task: Task
    ) -> bool:
        """Run each GpuNMF's unfinished restarts. Say whether any reached `max_iter`."""
        jobs = [(model, self.restarts[model.n_components]) for model in models]
        count = sum(int(np.count_nonzero(results.n_iter == 0)) for _, results in jobs)
        workers = Workers(matrix)
        with Progress(count, stop_of(models[0]), task) as progress:
            for model, results in jobs:
                workers.run(model, self.seeds, results, progress)
                run_restarts(model, data, self.seeds, results, sizes[model.n_components], progress)
        return bool(progress.unfinished)

    @contextmanager
    def _handed_back(self, argument: str) -> Iterator[None]:
        """Give this to whatever is raised inside, with a note that says how to go on."""
        try:
            yield
        except BaseException as error:
            finished = np.concatenate([each.n_iter for each in self.restarts.values()]) > 0
            if not hasattr(error, "checkpoint"):
                vars(error)["checkpoint"] = self
                error.add_note(
                    f"{finished.sum()} of {len(finished)} restarts had finished. To go on from"
                    f" them, repeat the call with {argument}=error.checkpoint. In a notebook or a"
                    " shell, the error is sys.last_value."
                )
            raise
