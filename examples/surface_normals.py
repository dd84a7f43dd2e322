"""Colors a point cloud by the direction that its surfaces face, and saves a picture of it.

Usage: python examples/surface_normals.py [CLOUD] [--voxel-size 0.05] [--output normals.png]

CLOUD is a .npy, .npz or text file whose first three columns are x, y and z. Without one, the
example makes a knotted tube. One convolution sums the moments of each voxel's neighbors, and a
surface's normal is the direction in which they spread the least.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cukern.sparse import submanifold_conv3d, voxelize

REACH, SIDE = 3, 900


def read_cloud(path: Path) -> NDArray:
    stored = np.load(path) if path.suffix in (".npy", ".npz") else np.loadtxt(path, ndmin=2)
    points = (next(iter(stored.values())) if path.suffix == ".npz" else stored)[:, :3]
    return points[np.isfinite(points).all(axis=1)]


def knot(count: int = 150_000) -> NDArray:
    along, around = np.random.default_rng(0).uniform(0, 2 * np.pi, (2, count))
    waves = np.sin(along) + 2 * np.sin(2 * along), np.cos(along) - 2 * np.cos(2 * along)
    slopes = np.cos(along) + 4 * np.cos(2 * along), 4 * np.sin(2 * along) - np.sin(along)
    tangent = np.column_stack([*slopes, -3 * np.cos(3 * along)])
    sideways = np.cross(tangent, [0, 0, 1])
    upward = np.cross(tangent, sideways)
    ring = sum(
        turn(around)[:, None] * axis / np.linalg.norm(axis, axis=1, keepdims=True)
        for turn, axis in ((np.cos, sideways), (np.sin, upward))
    )
    return np.column_stack([*waves, -np.sin(3 * along)]) + 0.4 * ring


def find_normals(coords: NDArray) -> NDArray:
    x, y, z = np.mgrid[-REACH : REACH + 1, -REACH : REACH + 1, -REACH : REACH + 1]
    terms = np.stack([np.ones_like(x), x, y, z]).astype(np.float32)
    weight = (terms[:, None] * terms).reshape(16, *x.shape, 1)
    occupied = np.ones((len(coords), 1), np.float32)
    moments = submanifold_conv3d(occupied, coords, weight).reshape(-1, 4, 4)
    moments /= moments[:, :1, :1].copy()
    covariance = moments[:, 1:, 1:] - moments[:, 1:, :1] * moments[:, :1, 1:]
    return np.linalg.eigh(covariance).eigenvectors[:, :, 0]


def draw(coords: NDArray, colors: NDArray) -> Image.Image:
    """Look down at an angle, and paint the nearest voxels last."""
    view = np.array([[-0.42, -0.73, -0.54], [0.87, -0.5, 0], [-0.27, -0.47, 0.84]])
    *plane, height = view @ coords.T
    low, high = np.quantile(plane, [0.002, 0.998], axis=1)
    scale = 0.9 * SIDE / max((high - low).max(), 1)
    pixels = (np.transpose(plane) - (low + high) / 2) * scale + SIDE / 2
    dot = np.array(list(np.ndindex(*[min(int(1.5 * scale) + 1, 40)] * 2)))
    order = np.argsort(height)
    rows, columns = (pixels[order, None] + dot).astype(int).clip(-1, SIDE).transpose(2, 0, 1)
    picture = np.full((SIDE + 1, SIDE + 1, 3), 255, np.uint8)
    picture[rows, columns] = colors[order, None]
    return Image.fromarray(picture[:SIDE, :SIDE])


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cloud", nargs="?", type=Path)
    parser.add_argument("--voxel-size", type=float, default=0.05)
    parser.add_argument("--output", type=Path, default=Path("normals.png"))
    arguments = parser.parse_args(argv)

    points = read_cloud(arguments.cloud) if arguments.cloud else knot()
    coords = voxelize(points, arguments.voxel_size).coords
    draw(coords, 30 + 210 * np.abs(find_normals(coords))).save(arguments.output)
    print(f"{len(points):,} points in {len(coords):,} voxels. Saved {arguments.output}.")


if __name__ == "__main__":
    main(sys.argv[1:])
