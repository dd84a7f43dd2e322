"""Sends small data down the paths of k-means that large data takes, and makes awkward data."""

import numpy as np
from numpy.testing import assert_array_equal
from reference import blobs, near_ties

from cukern.cluster._algorithms import shard, side_by_side
from cukern.cluster._launch import neighbors, skipping


def as_many_rows(monkeypatch):
    """Seed from pools of candidates, and fill empty clusters from the furthest chunks."""
    monkeypatch.setattr(shard, "MOST_COMPARED_ROWS", 0)


def one_run_at_a_time(monkeypatch):
    monkeypatch.setattr(side_by_side, "WORK_PER_RUN", 0)


def always_screening(monkeypatch):
    one_run_at_a_time(monkeypatch)
    monkeypatch.setattr(neighbors, "MOST_FEATURES", 0)


def always_skipping(monkeypatch, *, movers):
    always_screening(monkeypatch)
    monkeypatch.setattr(skipping, "LEAST_WORK", 0)
    monkeypatch.setattr(skipping, "MOST_WASTE", 9)
    monkeypatch.setattr(skipping, "LEAST_CENTERS_FOR_MOVERS", 2 if movers else 2**31)


def assert_same_bits(first, second):
    assert_array_equal(first.labels_, second.labels_)
    assert_array_equal(first.cluster_centers_, second.cluster_centers_)
    assert (first.inertia_, first.n_iter_) == (second.inertia_, second.n_iter_)


def _with_outliers(rng, rows):
    rows[::97] *= 10.0 ** rng.integers(3, 13, size=(len(rows[::97]), 1))
    return rows


#: Each takes a generator and a shape.
AWKWARD = {
    "blobs": lambda rng, n, d: blobs(rng, n, d, 9),
    "tight blobs": lambda rng, n, d: blobs(rng, n, d, 4, spread=300),
    "lattice": lambda rng, n, d: rng.integers(2 + 24 // d, size=(n, d)).astype(float),
    "near ties": lambda rng, n, d: near_ties(rng, rng.normal(size=(12, d)), n),
    "far from the origin": lambda rng, n, d: 1e5 + blobs(rng, n, d, 9),
    "outliers": lambda rng, n, d: _with_outliers(rng, blobs(rng, n, d, 9)),
    "heavy tails": lambda rng, n, d: rng.normal(size=(n, d)) * rng.lognormal(0, 4, size=(n, 1)),
    "mostly zero": lambda rng, n, d: blobs(rng, n, d, 9) * (rng.random((n, 1)) < 0.2),
    "tiny": lambda rng, n, d: np.ldexp(blobs(rng, n, d, 9), -120),
}
