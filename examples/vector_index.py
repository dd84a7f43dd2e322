"""Builds an inverted-file index of vectors, and prints its recall against exact search.

Usage: python examples/vector_index.py [VECTORS.npy] [--lists 256] [--queries 200]

The last rows are the queries. Without a file it makes up clustered vectors.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import make_blobs

from cukern import GpuKMeans
from cukern.cluster import group_by_label, nearest_centers, pack_centers

NEIGHBORS = 10


class InvertedFile:
    def __init__(self, vectors: Any, n_lists: int) -> None:
        options = {"max_samples": 256 * n_lists, "min_cluster_share": 0.25, "max_iter": 25}
        model = GpuKMeans(n_lists, random_state=0, **options).fit(vectors)
        self.vectors, self.centers = vectors, pack_centers(model.cluster_centers_)
        self.offsets, self.order = group_by_label(model.labels_, n_lists)

    def search(self, queries: Any, n_probes: int) -> list[Any]:
        """Return each query's nearest rows among those of its `n_probes` nearest lists."""
        found = []
        for query, lists in zip(
            queries, nearest_centers(queries, self.centers, n_probes), strict=True
        ):
            rows = np.concatenate(
                [self.order[self.offsets[j] : self.offsets[j + 1]] for j in lists]
            )
            distances = np.linalg.norm(self.vectors[rows] - query.astype(np.float64), axis=1)
            found.append(rows[np.lexsort((rows, distances))[:NEIGHBORS]])
        return found


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("vectors", type=Path, nargs="?", help="a matrix, from numpy.save")
    parser.add_argument("--lists", type=int, help="by default, the square root of the rows")
    parser.add_argument("--queries", type=int, default=200)
    arguments = parser.parse_args(argv)
    if arguments.vectors:
        every = np.load(arguments.vectors, mmap_mode="r")
    else:
        every = make_blobs(20_000, 32, centers=50, cluster_std=6, random_state=0)[0]
    if not 0 < arguments.queries <= len(every) - NEIGHBORS:
        parser.error(f"--queries must leave at least {NEIGHBORS} of the {len(every):,} rows.")
    vectors, queries = every[: -arguments.queries], np.array(every[-arguments.queries :])

    index = InvertedFile(vectors, n_lists := arguments.lists or math.isqrt(len(vectors)))
    sizes = np.diff(index.offsets)
    print(f"{n_lists:,} lists of {sizes.min():,} to {sizes.max():,} rows")
    exact = nearest_centers(queries, vectors, NEIGHBORS)
    for n_probes in sorted({min(4**power, n_lists) for power in range(4)}):
        hits = map(np.isin, exact, index.search(queries, n_probes))
        print(f"{n_probes:3} probes: recall@{NEIGHBORS} is {np.mean(list(hits)):.3f}")


if __name__ == "__main__":
    main()
