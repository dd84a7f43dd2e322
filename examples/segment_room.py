"""Trains a sparse U-Net to tell a room's floor and walls from the rest of a point cloud.

Usage: python examples/segment_room.py [CLOUD] [--voxel-size 0.05] [--steps 200] [--width 32]

CLOUD is a .npy, .npz or text file whose first three columns are x, y and z in meters, with z up.
Without one, the example makes a room. The labels come from two rules of geometry. The network sees
the voxels and their heights, learns the labels of every other square meter, and is scored on the
rest.
"""

import argparse
import itertools
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

import cukern.torch as spconv
from cukern.sparse import voxelize

CLASSES = FLOOR, WALL, REST = "floor", "wall", "rest"


class UNet(nn.Module):
    """`layers` may be ``spconv.pytorch`` too."""

    def __init__(self, inputs: int, widths: list[int], layers: ModuleType = spconv) -> None:
        super().__init__()

        def block(convolution: nn.Module) -> nn.Module:
            return layers.SparseSequential(
                convolution, nn.BatchNorm1d(convolution.out_channels), nn.ReLU()
            )

        def same(channels: int, level: int) -> nn.Module:
            return block(
                layers.SubMConv3d(
                    channels, widths[level], 3, bias=False, indice_key=f"level{level}"
                )
            )

        self.stem = layers.SparseSequential(same(inputs, 0), same(widths[0], 0))
        self.downs, self.ups, self.merges = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for level, (fine, coarse) in enumerate(itertools.pairwise(widths)):
            key = f"halving{level}"
            down = layers.SparseConv3d(fine, coarse, 3, 2, 1, bias=False, indice_key=key)
            self.downs.append(layers.SparseSequential(block(down), same(coarse, level + 1)))
            self.ups.append(block(layers.SparseInverseConv3d(coarse, fine, 3, key, bias=False)))
            self.merges.append(same(2 * fine, level))
        self.head = layers.SubMConv3d(widths[0], len(CLASSES), 1)

    def forward(self, x: spconv.SparseConvTensor) -> torch.Tensor:
        x, skips = self.stem(x), []
        for down in self.downs:
            skips.append(x.features)
            x = down(x)
        for up, merge in zip(self.ups[::-1], self.merges[::-1], strict=True):
            x = up(x)
            x = merge(x.replace_feature(torch.cat([x.features, skips.pop()], dim=1)))
        return self.head(x).features


def read_cloud(path: Path) -> NDArray:
    stored = np.load(path) if path.suffix in (".npy", ".npz") else np.loadtxt(path, ndmin=2)
    points = (next(iter(stored.values())) if path.suffix == ".npz" else stored)[:, :3]
    return points[np.isfinite(points).all(axis=1)]


def make_room(count: int = 30_000) -> NDArray:
    """Return points on the inside of a box, and on some smaller ones that stand in it."""
    rng, size = np.random.default_rng(0), np.array([6, 4, 2.6])

    def surface(corner: NDArray, sides: NDArray, count: int) -> NDArray:
        places = rng.random((count, 3))
        places[np.arange(count), rng.integers(3, size=count)] = rng.integers(2, size=count)
        return corner + places * sides

    corners = rng.random((8, 3)) * (size - 1) * [1, 1, 0]
    furniture = [surface(corner, rng.uniform(0.4, 1, 3), count // 16) for corner in corners]
    return np.vstack([surface(np.zeros(3), size, 4 * count), *furniture])


def label(coords: NDArray, voxel_size: float) -> tuple[NDArray, NDArray]:
    """Return each voxel's class, and its height above the floor in meters.

    The floor is the fullest layer in the lower half. A wall is a column about 20 cm wide that has
    voxels along over half of the room's height.
    """
    z = coords[:, 2]
    middle = (np.quantile(z, 0.01) + np.quantile(z, 0.99)) / 2
    height = (z - np.bincount(z[z <= middle]).argmax()) * voxel_size
    top = np.quantile(height, 0.99)
    is_between = (height > 0.1) & (height < top - 0.1)
    side = max(round(0.2 / voxel_size), 1)
    cells = coords // side
    filled = np.zeros(cells.max(axis=0) + 1, bool)
    filled[tuple(cells[is_between].T)] = True
    is_upright = filled.sum(axis=2)[cells[:, 0], cells[:, 1]] * side * voxel_size > top / 2
    names = np.select([np.abs(height) <= 0.1, is_between & is_upright], [FLOOR, WALL], REST)
    return np.argmax(names[:, None] == CLASSES, axis=1), height


def prepare(points: NDArray, voxel_size: float, device: str) -> tuple[tuple, torch.Tensor]:
    """Return the arguments of a SparseConvTensor, and the labels."""
    coords = voxelize(points, voxel_size).coords
    coords -= coords.min(axis=0)
    labels, height = label(coords, voxel_size)
    features = np.column_stack([np.ones(len(coords)), height]).astype(np.float32)
    arrays = features, np.pad(coords, ((0, 0), (1, 0))), labels
    features, indices, labels = (torch.from_numpy(each).to(device) for each in arrays)
    return (features, indices, coords.max(axis=0) + 1, 1), labels


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cloud", nargs="?", type=Path)
    parser.add_argument("--voxel-size", type=float, default=0.05)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--width", type=int, default=32)
    arguments = parser.parse_args(argv)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    points = read_cloud(arguments.cloud) if arguments.cloud else make_room()
    grid, labels = prepare(points, arguments.voxel_size, device)
    x = spconv.SparseConvTensor(*grid)
    is_seen = (x.indices[:, 1:3] * arguments.voxel_size).floor().sum(dim=1) % 2 == 0

    torch.manual_seed(0)
    model = UNet(2, [arguments.width * times for times in (1, 2, 4)]).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(arguments.steps):
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = nn.functional.cross_entropy(model(x)[is_seen], labels[is_seen])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    with torch.no_grad():  # Batch normalization goes on with this one scene's own statistics.
        is_right = model(x).argmax(dim=1) == labels
    for number, name in enumerate(CLASSES):
        scored = is_right[~is_seen & (labels == number)].float()
        print(f"{name}: {scored.mean():.1%} of {len(scored):,} unseen voxels are right")


if __name__ == "__main__":
    main(sys.argv[1:])
