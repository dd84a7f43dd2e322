"""The figures of consensus NMF. They need Matplotlib."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from ..._plots import new_figure
from .spectra import Spectra


def draw_consensus(model: Any) -> Any:
    """Return a figure with a fitted GpuConsensusNMF's clustergram and its local densities."""
    figure, densities = new_figure(figsize=(11, 5)), model.local_density_
    threshold = model.density_threshold
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    distances, programs = Spectra(model.spectra_).kept_distances(
        densities < threshold, model.components_
    )
    groups = [np.flatnonzero(programs == each) for each in range(len(model.components_))]
    order = np.concatenate([group[_leaves(distances[np.ix_(group, group)])] for group in groups])
    image = left.imshow(distances[np.ix_(order, order)], vmin=0, interpolation="nearest")
    figure.colorbar(image, ax=left, label="Distance between spectra of unit length")
    sizes = np.array([len(group) for group in groups])
    middles, numbers = sizes.cumsum() - (sizes + 1) / 2, np.arange(1, len(groups) + 1)
    left.set_xticks(middles, numbers), left.set_yticks(middles, numbers)
    left.set(xlabel="Program", ylabel="Program", title="Kept spectra")

    finite = densities[np.isfinite(densities)]
    right.hist(finite, bins=50, range=(0, max(finite.max(), min(threshold, 1))))
    if threshold <= max(finite.max(), 1):
        right.axvline(threshold, color="black", linestyle="--", label="density_threshold")
        right.legend()
    right.set(
        xlabel="Local density", ylabel="Spectra", title=f"{len(order)} of {densities.size} are kept"
    )
    return figure


def _leaves(distances: NDArray[Any]) -> NDArray[Any]:
    """Order a cluster's members by average linkage."""
    if len(distances) < 2:
        return np.arange(len(distances))
    return np.asarray(
        hierarchy.leaves_list(hierarchy.linkage(squareform(distances, checks=False), "average"))
    )
