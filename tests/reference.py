"""Float64 references from SciPy, and data to try them on."""

import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist


def dense(rows):
    return np.asarray(rows.toarray() if scipy.sparse.issparse(rows) else rows, np.float64)


def distances(rows, centers, metric="euclidean"):
    return cdist(dense(rows), dense(centers), metric)


def nearest(rows, centers, metric="sqeuclidean"):
    return distances(rows, centers, metric).argmin(axis=1)


def blobs(rng, n_rows, n_features, n_blobs, spread=2.0):
    """Overlapping blobs of unequal widths, off the origin."""
    middles = spread * rng.normal(size=(n_blobs, n_features)) + rng.normal(size=n_features)
    which = rng.integers(n_blobs, size=n_rows)
    return middles[which] + rng.normal(size=(n_rows, n_features)) * (1 + which[:, None] % 3) / 2


def near_ties(rng, centers, n_rows):
    """Rows almost halfway between two centers, by margins from 1e-1 down to 1e-9."""
    first, second = centers[rng.integers(len(centers), size=(2, n_rows))]
    tilt = rng.choice([-1, 1], size=(n_rows, 1)) * 10 ** rng.uniform(-9, -1, size=(n_rows, 1))
    return (first + second) / 2 + tilt * (first - second)


def thinned(rng, rows, density=0.3):
    return scipy.sparse.csr_array(rows * (rng.random(rows.shape) < density))


def planted(rng, n_rows, n_features, rank=6, density=1.0):
    """A non-negative matrix of about this rank, with noise, and thinned to `density`."""
    rows = rng.random((n_rows, rank)) ** 3 @ rng.random((rank, n_features)) ** 3
    rows += 0.05 * rng.random(rows.shape)
    return rows * (rng.random(rows.shape) < density)
