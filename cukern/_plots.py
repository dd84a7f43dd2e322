"""What the `plot` methods share. They need Matplotlib."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_STYLES = ("C0o-", "C1s--", "C2^-.")


def new_figure(**options: Any) -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "plot needs matplotlib, which is in the extra plot: pip install matplotlib"
        ) from error
    return pyplot.figure(layout="constrained", **options)


def draw_curves(ax: Any, name: str, counts: NDArray[Any], curves: Mapping[str, Any]) -> Any:
    """Draw up to three curves against counts, each on its own scale. Return the first axes."""
    ax, order = new_figure().subplots() if ax is None else ax, np.argsort(counts)
    for number, (label, values) in enumerate(curves.items()):
        axes = ax.twinx() if number else ax
        if number > 1:
            axes.spines.right.set_position(("outward", 60))
        (line,) = axes.plot(counts[order], values[order], _STYLES[number], label=label)
        axes.set_ylabel(label, color=line.get_color())
    ax.set_xlabel(name)
    ax.locator_params(axis="x", integer=True)
    return ax
