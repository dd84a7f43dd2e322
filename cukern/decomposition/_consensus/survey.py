"""The public face of choosing a rank for consensus NMF."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_scalar

from ..._estimator import Task, check_integers
from ..._linalg import Stack, map_columns, to_factor
from ..._plots import draw_curves
from ..._runtime import DType, Origin, origin_of
from ..._shards import Matrix, check_matrix, each, for_one_pass, total
from .._checks import MAX_RANK
from .._nmf.checkpoint import Checkpoint
from .._nmf.divergence import divergences
from .._nmf.memory import SingleFitFootprint
from .._nmf.storage import Form, operator_of
from .counts import Counts, read_counts, scaled, split
from .estimator import GpuConsensusNMF
from .job import Job, draw_seeds
from .spectra import Spectra


@dataclass(frozen=True, eq=False)
class RankSurvey:
    """The result of `survey_ranks`, which describes its attributes."""

    ranks: NDArray[np.int64]
    stability: NDArray[np.float64]
    error: NDArray[np.float64]
    spectra: dict[int, NDArray[Any]] = field(repr=False)
    heldout_error: NDArray[np.float64] | None = None

    def plot(self, ax: Any = None) -> Any:
        """Draw the stability and the errors against the rank. This needs Matplotlib.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.

        Returns
        -------
        ax : matplotlib.axes.Axes
            With the stability. Each error is on a twin of them, whose scale is on the right.
        """
        curves = {"Stability": self.stability, "Error": self.error}
        if self.heldout_error is not None:
            curves["Held-out error"] = self.heldout_error
        return draw_curves(ax, "Rank", self.ranks, curves)


def survey_ranks(
    X: Any,
    ranks: Iterable[int],
    *,
    holdout: float = 0.0,
    spectra: Checkpoint | None = None,
    **consensus_options: Any,
) -> RankSurvey:
    """Run consensus NMF at each rank, and measure how stable and how close its programs are.

    Parameters
    ----------
    X : array-like, sparse matrix, CuPy array or torch tensor of shape (n_samples, n_features)
        It must be finite and not negative.
    ranks : iterable of int
    holdout : float, default=0.0
        The chance, such as 0.2, with which each unit of each count is held out of the fits. X must
        then be whole numbers. The survey is that of the other counts.
    spectra : Checkpoint, optional
        The `checkpoint` of the exception that ended an earlier survey, which this one continues.
    **consensus_options
        Other parameters of `GpuConsensusNMF`. No spectra are dropped, whatever `density_threshold`
        is. Every rank has the same seeds.

    Returns
    -------
    survey : object
        `ranks` is a NumPy array, in the given order. For each, `stability` has the `stability_` of
        `GpuConsensusNMF`, and `error` the Frobenius distance of the consensus from X, or NaN if the
        spectra make too few programs. ``spectra[rank]`` can be passed to `GpuConsensusNMF.fit`, and
        ``plot(ax=None)`` draws the curves. With `holdout`, `heldout_error` is the Frobenius
        distance of the held-out counts from what the consensus predicts for them. The best rank has
        the least.

    Examples
    --------
    >>> from cukern.decomposition import survey_ranks
    >>> X = [[1, 3, 0], [2, 6, 0], [3, 9, 0], [0, 0, 5]]
    >>> survey_ranks(X, [1, 2], n_restarts=10, random_state=0).error.round(1)
    array([5., 0.])
    """
    if "n_components" in consensus_options:
        raise TypeError("survey_ranks takes no n_components. Each of its ranks is one.")
    options = GpuConsensusNMF(**consensus_options)
    with origin_of(X).running():
        survey = Survey(options, ranks, holdout, spectra)
        matrix = check_matrix(X, "X")
        if not holdout or not matrix.n_rows:
            return survey.run(matrix)
        counts, ones = read_counts(matrix, None, options.max_memory), np.ones(matrix.n_features)
        return survey.run_split(counts, ones, matrix.result_dtype)


class Survey:
    """Checks a survey's arguments, and then runs it. `options` is a GpuConsensusNMF."""

    def __init__(self, options: Any, ranks: Iterable[int], holdout: float, earlier: Any) -> None:
        options._validate_params()
        self._ranks = check_integers(ranks, "ranks", least=1, most=MAX_RANK)
        if len(set(self._ranks)) < len(self._ranks):
            raise ValueError(f"ranks must not repeat, got {self._ranks}.")
        if not 0 <= check_scalar(holdout, "holdout", Real) < 1:
            raise ValueError(f"holdout must be at least 0 and under 1, got {holdout}.")
        if not isinstance(earlier, Checkpoint | None):
            raise TypeError(f"spectra must be an error's checkpoint, got {type(earlier).__name__}.")
        self._options, self._holdout, self._earlier = options, float(holdout), earlier

    def run_split(self, counts: Counts, scales: NDArray[Any], dtype: DType) -> RankSurvey:
        """Split the counts, and then multiply each feature by its scale."""
        options = self._options
        seeds = draw_seeds(options) if self._earlier is None else self._earlier.seeds
        # The restarts' seeds decide the split, so that a checkpoint repeats it.
        halves = split(counts, self._holdout, np.random.default_rng(seeds), options.max_memory)
        train, test = (
            check_matrix(scaled(half, scales, dtype, options.max_memory), "X") for half in halves
        )
        return self.run(train, test, seeds)

    def run(
        self, matrix: Matrix, test: Matrix | None = None, seeds: NDArray[Any] | None = None
    ) -> RankSurvey:
        job = Job(self._options, matrix)
        with ExitStack() as stack:
            saved = job.restarts(self._ranks, self._earlier, Task(), stack, seeds)
            spectra = {rank: saved.restarts[rank].components for rank in self._ranks}
            measures = [self._measure(job, values, test) for values in spectra.values()]
        stability, error, heldout = np.transpose(measures)
        return RankSurvey(
            np.array(self._ranks), stability, error, spectra, heldout if test else None
        )

    def _measure(
        self, job: Job, values: NDArray[Any], test: Matrix | None
    ) -> tuple[float, float, float]:
        spectra = Spectra(values)
        stability = spectra.agreement(job.neighbors(values)).stability
        programs = spectra.programs(spectra.present)
        del spectra
        if programs is None:
            return stability, np.nan, np.nan
        fit = job.usages(programs.astype(values.dtype))
        error = float(fit.errors(beta=2)[0])
        if test is None:
            return stability, error, np.nan
        W, odds = fit.usages(Origin("numpy")), self._holdout / (1 - self._holdout)
        del fit
        return stability, error, _distance(test, W, odds * programs, job.spare_memory)


def _distance(matrix: Matrix, W: NDArray[Any], H: NDArray[Any], max_memory: float | None) -> float:
    """Return the Frobenius distance of W H from the matrix."""
    footprint = SingleFitFootprint.of(matrix, Form.CSR, len(H), has_svd=False)
    blocks = for_one_pass(matrix, footprint, max_memory)
    factors = each(map_columns, blocks.split(W, matrix.dtype)), to_factor(H.T, matrix.dtype)
    halved = total(
        divergences, blocks.derived(operator_of, blocks.rows), *factors, Stack(len(H)), 2.0, 1.0
    )
    return float(np.sqrt(2 * max(halved[0], 0)))
