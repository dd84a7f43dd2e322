"""The k-means benchmark's data, and the float64 references that results are checked against."""

import torch
from torch import Tensor

_SCORES_AT_ONCE = 2**27
CHECKED_ROWS = 100_000


def require(condition: object, what: str) -> None:
    if not condition:
        raise AssertionError(f"Wrong result, so no time is reported: {what}.")


def nearest(rows: Tensor, centers: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
    origin = centers.double().mean(0).round()  # Removes any offset, and rounds nothing.
    centers = (centers - origin).to(dtype)
    squares = centers.square().sum(1)
    parts = rows.split(max(_SCORES_AT_ONCE // len(centers), 1))
    scores = (
        torch.addmm(squares, (part - origin).to(dtype), centers.T, alpha=-2) for part in parts
    )
    return torch.cat([part.argmin(1) for part in scores])


def means(rows: Tensor, labels: Tensor, old: Tensor) -> Tensor:
    sums = torch.zeros_like(old, dtype=torch.float64)
    for part, part_labels in zip(rows.split(2**18), labels.long().split(2**18), strict=True):
        sums.index_add_(0, part_labels, part.double())
    counts = torch.bincount(labels, minlength=len(old))[:, None]
    return torch.where(counts > 0, sums / counts, old).to(old.dtype)


def wrong_share(rows: Tensor, centers: Tensor, labels: Tensor) -> float:
    """Return the share of the first rows whose label is further than their nearest center."""
    rows, centers = rows[:CHECKED_ROWS].double(), centers.double()

    def distances(chosen: Tensor) -> Tensor:
        return (rows - centers[chosen.long()]).square().sum(1)

    wrong = distances(labels[:CHECKED_ROWS]) > distances(nearest(rows, centers))
    return float(wrong.double().mean())


def blobs(n_rows: int, n_features: int, n_clusters: int) -> tuple[Tensor, Tensor]:
    """Return centered unit-variance blobs about 6 apart, and starting centers.

    The start is some of the rows, moved by two Lloyd iterations.
    """
    generator = torch.Generator("cuda").manual_seed(n_rows + n_features + n_clusters)
    middles = torch.randn(n_clusters, n_features, device="cuda", generator=generator)
    middles *= 6 / (2 * n_features) ** 0.5
    rows = torch.randn(n_rows, n_features, device="cuda", generator=generator)
    rows += middles[torch.randint(n_clusters, (n_rows,), device="cuda", generator=generator)]
    rows -= rows.mean(0)
    start = rows[-n_clusters:].clone()
    for _ in range(2):
        start = means(rows, nearest(rows, start, torch.float32), start)
    return rows, start
