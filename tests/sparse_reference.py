"""Grids to test `cukern.sparse` on, and float64 references from SciPy."""

import numpy as np
from dense_reference import normal, wide
from scipy import signal, spatial


def scattered(rng, count, box=(9, 11, 13), scenes=None):
    """Return distinct coordinates of both signs, in no order."""
    box = box if scenes is None else (scenes, *box)
    places = rng.choice(np.prod(box), count, replace=False)
    coords = np.stack(np.unravel_index(places, box), axis=1)
    coords[:, -3:] -= (4, 7, 2)
    return coords


def mixed(rng, count):
    """Return a clump, a sheet and lone voxels, so that tiles differ in the taps that they have."""
    side = int(np.ceil((count / 3) ** 0.5)) + 1
    parts = (
        scattered(rng, count // 3, (side // 2 + 1, side // 2 + 1, 7)),
        scattered(rng, count // 3, (side, 1, side)) + np.array([0, 100, 0]),
        10 * scattered(rng, count - count // 3 * 2, (side, side, 2)) + np.array([0, 0, 1000]),
    )
    return rng.permutation(np.concatenate(parts))


def operands(rng, count, channels, filters, kernel=(3, 3, 3), dtype="float32", groups=1):
    """Return features, a weight and a bias."""
    shape = (filters, *kernel, channels // groups)
    weight = normal(rng, shape, dtype, scale=max(np.prod(shape[1:]), 1) ** -0.5)
    return normal(rng, (count, channels), dtype), weight, normal(rng, filters, dtype, scale=0.3)


def with_batch(coords):
    coords = np.asarray(coords)
    return np.pad(coords, ((0, 0), (4 - coords.shape[1], 0)))


def table(coords, kernel=(3, 3, 3), dilation=1, axis_order=(0, 1, 2), axis_sign=1):
    """Return a map's rows, by searching a k-d tree."""
    coords = with_batch(coords)
    taps = np.array(list(np.ndindex(*kernel))) - np.array(kernel) // 2
    offsets = np.zeros((len(taps), 4), np.int64)
    offsets[:, 1 + np.array(axis_order)] = taps * dilation * axis_sign
    distance, rows = spatial.KDTree(coords).query(
        coords[:, None] + offsets, distance_upper_bound=0.5
    )
    return np.where(distance == 0, rows, -1).astype(np.int32)


def dense_conv(x, coords, weight, bias=None, dilation=(1, 1, 1), groups=1):
    """Fill a dense grid, correlate it with SciPy, and read it at the voxels."""
    x, weight, bias = wide(x, weight, bias)
    cells = with_batch(coords) - with_batch(coords).min(axis=0)
    grid = np.zeros((*cells.max(axis=0) + 1, x.shape[1]))
    grid[tuple(cells.T)] = x
    kernel, dilation = np.array(weight.shape[1:4]), np.broadcast_to(dilation, 3)
    reach, before = (kernel - 1) * dilation, kernel // 2 * dilation
    grid = np.pad(grid, ((0, 0), *zip(before, reach - before, strict=True), (0, 0)))
    spread = np.zeros((len(weight), 1, *reach + 1, weight.shape[-1]))
    spread[:, 0, :: dilation[0], :: dilation[1], :: dilation[2]] = weight
    columns = [
        signal.correlate(part, taps, mode="valid")[tuple(cells.T)]
        for part, filters in zip(np.split(grid, groups, -1), np.split(spread, groups), strict=True)
        for taps in filters
    ]
    return np.concatenate(columns, axis=1) + (0 if bias is None else bias)


def gathered_conv(x, rows, weight, bias=None, groups=1):
    """The same from a table of rows, for grids too large to fill."""
    x, weight, bias = wide(x, weight, bias)
    patches = np.vstack([x, np.zeros_like(x[:1])])[rows]
    parts = zip(np.split(patches, groups, -1), np.split(weight, groups), strict=True)
    products = [part.reshape(len(rows), -1) @ own.reshape(len(own), -1).T for part, own in parts]
    return np.concatenate(products, axis=1) + (0 if bias is None else bias)


def strided_table(coords, kernel, stride, padding=0, dilation=1, spatial_shape=None):
    """Return a strided map's outputs and rows, by trying every tap of every voxel."""
    cells, taps = with_batch(coords), np.array(list(np.ndindex(*np.broadcast_to(kernel, 3))))
    offsets = np.pad(taps * dilation - padding, ((0, 0), (1, 0)))
    steps = np.append(1, np.broadcast_to(stride, 3))
    starts = (cells[:, None] - offsets).reshape(-1, 4)
    outputs = np.unique(starts[(starts % steps == 0).all(axis=1)] // steps, axis=0)
    if spatial_shape is not None:
        last_read = outputs[:, 1:] * stride + offsets[-1, 1:]
        fits = (outputs[:, 1:] >= 0) & (last_read < np.add(spatial_shape, padding))
        outputs = outputs[fits.all(axis=1)]
    distance, rows = spatial.KDTree(cells).query(
        (outputs * steps)[:, None] + offsets, distance_upper_bound=0.5
    )
    return outputs[:, -np.shape(coords)[1] :], np.where(distance == 0, rows, -1)


def transposed_table(coords, kernel, stride, padding, spatial_shape=None):
    """The same for a transposed map, by listing the cells that each voxel reaches."""
    taps = np.pad(list(np.ndindex(*[kernel] * 3)), ((0, 0), (1, 0)))
    reached = (coords * [1, *[stride] * 3] - [0, *[padding] * 3])[:, None] + taps
    outputs, places = np.unique(reached.reshape(-1, 4), axis=0, return_inverse=True)
    rows = reversed_table(places.reshape(len(coords), len(taps)), len(outputs))
    if spatial_shape is None:
        return outputs, rows
    ends = (np.array(spatial_shape) - 1) * stride - 2 * padding + kernel
    inside = ((outputs[:, 1:] >= 0) & (outputs[:, 1:] < ends)).all(axis=1)
    return outputs[inside], rows[inside]


def reversed_table(rows, n_inputs):
    turned, (outputs, taps) = np.full((n_inputs, rows.shape[1]), -1), np.nonzero(rows >= 0)
    turned[rows[outputs, taps], taps] = outputs
    return turned


def gathered_gradients(dy, x, rows, weight, groups=1):
    """Return those of the features, the weight and the bias of `gathered_conv`."""
    dy, x, weight = wide(dy, x, weight)
    grouped = dy.reshape(len(dy), groups, -1)
    filters = weight.reshape(groups, grouped.shape[2], rows.shape[1], -1)
    patches = np.vstack([x, np.zeros_like(x[:1])])[rows].reshape(*rows.shape, groups, -1)
    dx = np.zeros((len(x) + 1, x.shape[1]))
    np.add.at(
        dx,
        rows,
        np.einsum("ngf,gftc->ntgc", grouped, filters, optimize=True).reshape(*rows.shape, -1),
    )
    dw = np.einsum("ngf,ntgc->gftc", grouped, patches, optimize=True)
    return dx[:-1], dw.reshape(weight.shape), dy.sum(axis=0)
