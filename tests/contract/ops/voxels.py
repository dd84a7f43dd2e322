"""The ops of `cukern.sparse`."""

import numpy as np
from contract.op import Op
from sparse_reference import (
    gathered_conv,
    operands,
    reversed_table,
    scattered,
    strided_table,
    table,
    transposed_table,
)

from cukern.sparse import neighbor_map, strided_neighbor_map, submanifold_conv3d

CHANNELS, FILTERS = 19, 12
HALVING = {"kernel_size": 3, "stride": 2, "padding": 1}


def grid(rng, size):
    """Return (batch, x, y, z) from zero, and the shape of the grid."""
    shape = 9, 11, 5 * max(size, 1)
    return scattered(rng, 150 * size, shape, scenes=2) + np.array([0, 4, 7, 2]), shape


def pooled(reduce, features, rows):
    return reduce(np.vstack([features, np.full_like(features[:1], np.nan)])[rows], axis=1)


class Voxelize(Op):
    name, arrays = "sparse.voxelize", ("points", "features", "batch")
    returns, finite = ("coords", "features", "inverse"), ("points",)
    any_shape = scalable = ("features",)

    def make(self, size):
        points, features = self.normal(300 * size, 3), self.normal(300 * size, 5)
        batch = self.rng.integers(2, size=len(points))
        return {"points": points, "voxel_size": 0.7, "features": features, "batch": batch}

    def reference(self, points, voxel_size, features, batch):
        cells = np.column_stack([batch, np.floor(points / voxel_size)])
        coords, inverse = np.unique(cells, axis=0, return_inverse=True)
        sums = np.column_stack([np.bincount(inverse, column) for column in features.T])
        return coords, sums / np.bincount(inverse)[:, None], inverse


class Map(Op):
    name, returns, dtypes = "sparse.neighbor_map", ("rows",), ("float32",)
    arrays = ("coords",)

    def make(self, size):
        return {"coords": grid(self.rng, size)[0].astype(np.int32)}

    def reference(self, coords):
        return (table(coords),)


class StridedMap(Map):
    name, returns = "sparse.strided_neighbor_map", ("out_coords", "rows")
    reference = staticmethod(
        lambda coords, kernel_size, **options: strided_table(coords, kernel_size, **options)
    )

    def make(self, size):
        return super().make(size) | HALVING


class TransposedMap(StridedMap):
    name = "sparse.transposed_neighbor_map"
    reference = staticmethod(
        lambda coords, kernel_size, **options: transposed_table(coords, kernel_size, **options)
    )


class MapFromRows(Map):
    name, arrays = "sparse.NeighborMap.from_rows", ("rows",)

    def make(self, size):
        rows = self.rng.integers(-1, 100, (150 * size, 6))
        return {"rows": rows, "n_inputs": 100, "kernel_size": (1, 2, 3)}

    def reference(self, rows, **sizes):
        return (rows,)


class Submanifold(Op):
    name, capturable = "sparse.submanifold_conv3d", True
    arrays, scalable = ("features", "weight", "bias"), ("features", "bias")

    def make(self, size):
        self.coords = grid(self.rng, size)[0]
        neighbors, count = self.link()
        arrays = operands(self.rng, count, CHANNELS, FILTERS, dtype=self.dtype)
        return {"neighbors": neighbors, **dict(zip(Submanifold.arrays, arrays, strict=True))}

    def link(self):
        """Return the map, and the number of rows that the op reads through it."""
        return neighbor_map(self.coords), len(self.coords)

    def rows(self):
        return table(self.coords)

    def reference(self, features, neighbors, weight, bias):
        return gathered_conv(features, self.rows(), weight, bias)


class SubmanifoldOnCoords(Submanifold):
    name, arrays, capturable = Submanifold.name, (*Submanifold.arrays, "neighbors"), False

    def link(self):
        return self.coords, len(self.coords)


class Strided(Submanifold):
    name = "sparse.conv3d"

    def link(self):
        return strided_neighbor_map(self.coords, **HALVING), len(self.coords)

    def rows(self):
        return strided_table(self.coords, *HALVING.values())[1]


class SharedCells(Strided):
    """Each of the first rows comes again at the end."""

    name = Strided.name

    def link(self):
        twice = np.vstack([self.coords, self.coords[: len(self.coords) // 3]])
        return strided_neighbor_map(twice, **HALVING, duplicates="keep"), len(twice)

    def reference(self, features, neighbors, weight, bias):
        sums, again = np.split(features.copy(), [len(self.coords)])
        sums[: len(again)] += again
        return super().reference(sums, neighbors, weight, bias)


class Inverse(Strided):
    name = "sparse.inverse_conv3d"

    def link(self):
        halving, _ = super().link()
        return halving, halving.n_outputs

    def rows(self):
        return reversed_table(super().rows(), len(self.coords))


class MaxPool(Strided):
    name, reduce = "sparse.max_pool3d", staticmethod(np.nanmax)
    arrays = scalable = ("features",)

    def make(self, size):
        arguments = super().make(size)
        return {name: arguments[name] for name in ("features", "neighbors")}

    def reference(self, features, neighbors):
        return pooled(self.reduce, features, self.rows())


class AvgPool(MaxPool):
    name, reduce = "sparse.avg_pool3d", staticmethod(np.nanmean)


class PackConv3dWeight(Op):
    name, arrays, scalable = "sparse.pack_conv3d_weight", ("weight",), ("weight",)
    on_host, capturable, large = Op.returns, True, 16

    def make(self, size):
        self.coords = grid(self.rng, 1)[0]
        self.neighbors = neighbor_map(self.coords)
        self.x, weight, _ = operands(self.rng, 150, CHANNELS, FILTERS * size, dtype=self.dtype)
        return {"weight": weight}

    def read(self, result):
        return {"result": submanifold_conv3d(self.x, self.neighbors, result)}

    def reference(self, weight):
        return gathered_conv(self.x, table(self.coords), weight)
