"""Several nearest centers and silhouettes against torch. docs/performance.md gives the method."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from cukern.cluster import nearest_centers
from cukern.metrics import silhouette_samples

from .kmeans_data import require
from .report.records import Row
from .timing import median_ms

PEERS = ("torch",)

#: The peer gets the fastest of these numbers of scores in a block.
BLOCK_VALUES = (2**23, 2**26, 2**29)
CHECKED_ROWS = 1024


def run() -> Iterator[Row]:
    torch.backends.cuda.matmul.allow_tf32 = False
    yield nearest(blobs(1_000_000, 128, 1024)[0].half(), 16_384, 8)
    yield silhouettes(*blobs(200_000, 50, 30))


def blobs(n_rows: int, n_features: int, count: int) -> tuple[Tensor, Tensor]:
    torch.manual_seed(0)
    labels = torch.randint(count, (n_rows,), device="cuda")
    middles = 2 * torch.randn(count, n_features, device="cuda")
    return middles[labels] + torch.randn(n_rows, n_features, device="cuda"), labels


def nearest(X: Tensor, k: int, n: int) -> Row:
    centers = X[torch.randperm(len(X), device="cuda")[:k]]
    exact = torch_nearest(X[:CHECKED_ROWS].double(), centers.double(), n, BLOCK_VALUES[0])
    ours = partial(nearest_centers, X, centers, n)
    require(bool((ours()[:CHECKED_ROWS] == exact).all()), "the nearest centers differ")
    theirs = torch_nearest(X[:CHECKED_ROWS], centers, n, BLOCK_VALUES[0])
    return {
        "case": f"nearest {n} of {len(X)}x{X.shape[1]} k={k} float16",
        "ms": median_ms(ours),
        "error": 0.0,
        "peer": "torch addmm and topk in blocks",
        "peer_ms": min(
            median_ms(partial(torch_nearest, X, centers, n, each)) for each in BLOCK_VALUES
        ),
        "peer_error": float((theirs != exact).double().mean()),
    }


def silhouettes(X: Tensor, labels: Tensor) -> Row:
    exact = torch_silhouettes(X.double(), labels, BLOCK_VALUES[-1])
    ours, theirs = partial(silhouette_samples, X, labels), partial(torch_silhouettes, X, labels)
    require((error := float((ours() - exact).abs().max())) < 1e-5, "the silhouettes differ")
    return {
        "case": f"silhouette {len(X)}x{X.shape[1]} k={int(labels.max()) + 1} float32",
        "ms": median_ms(ours),
        "error": error,
        "peer": "torch.cdist in blocks",
        "peer_ms": min(median_ms(partial(theirs, each)) for each in BLOCK_VALUES),
        "peer_error": float((theirs(BLOCK_VALUES[-1]) - exact).abs().max()),
    }


def torch_nearest(X: Tensor, centers: Tensor, n: int, block_values: int) -> Tensor:
    bias = centers.square().sum(dim=1) / -2
    blocks = X.split(block_values // len(centers))
    return torch.cat([torch.addmm(bias, rows, centers.T).topk(n).indices for rows in blocks])


def torch_silhouettes(X: Tensor, labels: Tensor, block_values: int) -> Tensor:
    members = torch.nn.functional.one_hot(labels).to(X.dtype)
    sums = torch.cat([torch.cdist(rows, X) @ members for rows in X.split(block_values // len(X))])
    sizes = members.sum(dim=0)
    within = (sums * members).sum(dim=1) / (sizes[labels] - 1)
    between = (sums / sizes).masked_fill(members > 0, torch.inf).amin(dim=1)
    return (between - within) / torch.maximum(within, between)
