"""Takes a photograph's colors as a point cloud and smooths it, beside scipy.ndimage."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..sparse import submanifold_conv3d, voxelize
from .timing import print_error, timed

CAPTION = "its colors as a cloud of voxels, and the photograph lit where its colors are rare"

_VOXEL = 2


def run(photograph: NDArray[Any]) -> NDArray[Any]:
    """Print a table, and return a picture as wide as two photographs."""
    print(f"\n{'submanifold_conv3d':26}{'relative error':>27}{'cukern':>11}{'SciPy, dense':>14}")
    colors = photograph.reshape(-1, 3)
    coords, counts, inverse = voxelize(colors, _VOXEL, np.ones((len(colors), 1)), reduce="sum")
    taps = np.exp(-np.square(np.mgrid[-2:3, -2:3, -2:3]).sum(axis=0) / 4)
    ours, our_ms = timed(lambda: submanifold_conv3d(counts, coords, taps[None, ..., None])[:, 0])

    grid = np.zeros((256 // _VOXEL,) * 3)
    grid[tuple(coords.T)] = counts[:, 0]
    theirs, their_ms = timed(
        lambda: ndimage.correlate(grid, taps, mode="constant")[tuple(coords.T)]
    )
    case = f"colors {len(coords):,} by 5x5x5"
    print_error(case, ours, theirs, our_ms, their_ms)

    rarity = 1 - np.log(ours) / np.log(ours.max())
    lit = colors * (2 * rarity[inverse, None]) ** 2
    return np.hstack([_draw(_VOXEL * coords, photograph.shape), lit.reshape(photograph.shape)])


def _draw(colors: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Show the cube of colors from the side: dark to light across, and blue to red upwards."""
    red, _, blue = colors.T / 256
    rows = ((1 + blue - red) / 2 * (shape[0] - 2)).astype(int)
    columns = (colors.mean(axis=1) / 256 * (shape[1] - 2)).astype(int)
    picture = np.full(shape, 255)
    for down, across in np.ndindex(3, 2):
        picture[rows + down, columns + across] = colors
    return picture
