"""Grids and layers for the sparse benchmark, and a float64 check of a result."""

import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

#: The voxel size for each point cloud that the folder CUKERN_POINT_CLOUDS may hold.
CLOUDS = {
    "lidar": ("lidar_sweep.npz", 0.05),
    "mug": ("table_mug.npz", 0.002),
    "room": ("room_scan.npz", 0.05),
}


def points(name: str) -> Tensor | None:
    path = Path(os.environ.get("CUKERN_POINT_CLOUDS", "")) / CLOUDS[name][0]
    return torch.from_numpy(np.load(path)["xyz"]).cuda() if path.exists() else None


def grid(name: str) -> Tensor | None:
    """Return int32 (0, x, y, z) from zero, as the peer needs, or None if the cloud is missing."""
    if name.startswith("sphere"):
        cells = shell(int(name.removeprefix("sphere")))
    elif (cloud := points(name)) is not None:
        cells = (cloud.double() / CLOUDS[name][1]).floor().long().unique(dim=0)
    else:
        return None
    return torch.nn.functional.pad(cells - cells.amin(0), (1, 0)).int().contiguous()


def shell(side: int) -> Tensor:
    """The voxels of a hollow ball that is 1.25 thick, in sorted order."""
    squares = (torch.arange(side, device="cuda") - (side - 1) / 2).square()
    plane, layers = squares[:, None] + squares, []
    for x, square in enumerate(squares):
        inside = (plane + square <= (side / 2) ** 2) & (plane + square >= (side / 2 - 1.25) ** 2)
        layers.append(torch.nn.functional.pad(inside.nonzero(), (1, 0), value=x))
    return torch.cat(layers)


def layer(count: int, channels: int, dtype: torch.dtype) -> list[Tensor]:
    """Return features, a 3x3x3 weight and a bias."""
    torch.manual_seed(0)
    x = torch.randn(count, channels, device="cuda")
    weight = torch.randn(channels, 3, 3, 3, channels, device="cuda") / (27 * channels) ** 0.5
    return [array.to(dtype) for array in (x, weight, torch.randn(channels, device="cuda"))]


def searched_rows(coords: Tensor, outputs: Tensor | slice = slice(None)) -> Tensor:
    """Return the 3x3x3 neighbors of some voxels of a sorted grid, by binary search."""
    places = torch.tensor([1 << 40, 1 << 20, 1], device="cuda")
    keys = ((coords[:, 1:] + 1) * places).sum(1)
    offsets = torch.cartesian_prod(*[torch.arange(-1, 2, device="cuda")] * 3)
    wanted = keys[outputs, None] + (offsets * places).sum(1)
    rows = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
    return torch.where(keys[rows] == wanted, rows, -1)


def error(y: Tensor, coords: Tensor, x: Tensor, weight: Tensor, bias: Tensor) -> float:
    """Return the relative L2 error of 4,096 random rows."""
    outputs = torch.randint(len(y), (4096,), device="cuda")
    rows = searched_rows(coords, outputs)
    patches = x[rows].double() * (rows >= 0)[..., None]
    exact = patches.flatten(1) @ weight.double().flatten(1).T + bias
    return float((y[outputs] - exact).norm() / exact.norm())
