"""The public face of choosing a rank for consensus NMF."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._estimator import Task
from ..._runtime import origin_of
from ..._shards import check_matrix
from .._checks import MAX_RANK, check_integers
from .estimator import GpuConsensusNMF
from .job import Job
from .spectra import Spectra


@dataclass(frozen=True, eq=False)
class RankSurvey:
    """The result of `survey_ranks`, which describes its attributes."""

    ranks: NDArray[np.int64]
    stability: NDArray[np.float64]
    error: NDArray[np.float64]
    spectra: dict[int, NDArray[Any]] = field(repr=False)

    def plot(self, ax: Any = None) -> Any:
        """Draw the stability and the error against the rank. This needs Matplotlib.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.

        Returns
        -------
        ax : matplotlib.axes.Axes
            With the stability. The error is on their twin, whose scale is on the right.
        """
        if ax is None:
            try:
                from matplotlib import pyplot
            except ImportError as error:
                raise ImportError(
                    "plot needs matplotlib, which is in the extra plot: pip install matplotlib"
                ) from error
            ax = pyplot.subplots(layout="constrained")[1]
        order = np.argsort(self.ranks)
        for axes, values, label, style in (
            (ax, self.stability, "Stability", "C0o-"),
            (ax.twinx(), self.error, "Error", "C1s--"),
        ):
            (line,) = axes.plot(self.ranks[order], values[order], style, label=label)
            axes.set_ylabel(label, color=line.get_color())
        ax.set_xlabel("Rank")
        ax.locator_params(axis="x", integer=True)
        return ax


def survey_ranks(X: Any, ranks: Iterable[int], **consensus_options: Any) -> RankSurvey:
    """Run consensus NMF at each rank, and measure how stable and how close its programs are.

    Parameters
    ----------
    X : array-like, sparse matrix, CuPy array or torch tensor of shape (n_samples, n_features)
        It must be finite and not negative.
    ranks : iterable of int
    **consensus_options
        Other parameters of `GpuConsensusNMF`. No spectra are dropped, whatever `density_threshold`
        is. Every rank has the same seeds.

    Returns
    -------
    survey : object
        `ranks` is a NumPy array, in the given order. For each, `stability` has the `stability_` of
        `GpuConsensusNMF`, and `error` the Frobenius distance of the consensus from X, or NaN if the
        spectra make too few programs. ``spectra[rank]`` can be passed to `GpuConsensusNMF.fit`, and
        ``plot(ax=None)`` draws the two curves.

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
    options._validate_params()
    listed = check_integers(ranks, "ranks", least=1, most=MAX_RANK)
    if len(set(listed)) < len(listed):
        raise ValueError(f"ranks must not repeat, got {listed}.")
    with origin_of(X).running():
        job = Job(options, check_matrix(X, "X"))
        spectra = [each.components for each in job.restarts(listed, Task())]
        stability, error = np.transpose([_measure(job, each) for each in spectra])
    return RankSurvey(np.array(listed), stability, error, dict(zip(listed, spectra, strict=True)))


def _measure(job: Job, values: NDArray[Any]) -> tuple[float, float]:
    spectra = Spectra(values)
    stability = spectra.agreement(job.neighbors(values)).stability
    programs = spectra.programs(spectra.present)
    del spectra
    if programs is None:
        return stability, np.nan
    return stability, float(job.usages(programs.astype(values.dtype)).errors(beta=2)[0])
