"""Finds gene programs that were planted in simulated counts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..decomposition import GpuGenePrograms

_CELLS, _GENES, _PROGRAMS, _RESTARTS = 160, 60, 3, 12

CAPTION = "simulated cells, colored by the gene programs that were planted and by those found"


def run(photograph: NDArray[Any]) -> NDArray[Any]:
    """Print a table, and return a picture as wide as two photographs."""
    rng = np.random.default_rng(0)
    planted = rng.dirichlet([0.3] * _PROGRAMS, _CELLS)
    planted = planted[np.argsort(planted @ np.arange(_PROGRAMS))]
    counts = rng.poisson(planted @ rng.gamma(0.5, 8, (_PROGRAMS, _GENES)))
    usages = GpuGenePrograms(_PROGRAMS, n_restarts=_RESTARTS, random_state=0).fit(counts).usages_

    correlations = np.corrcoef(planted.T, usages.T)[:_PROGRAMS, _PROGRAMS:]
    case = f"{_CELLS} cells, {_GENES} genes"
    print(f"\n{'gene programs':26}{'least correlation with the planted usages':>52}")
    print(f"{case:26}{correlations.max(axis=1).min():52.3f}")
    bands = 255 * np.stack([planted, usages[:, correlations.argmax(axis=1)]])
    return np.kron(bands, np.ones((32, 2 * photograph.shape[1] // _CELLS, 1)))
