"""Odd and small shapes, which fit no tile well, by the methods of their families' benchmarks."""

import warnings
from collections.abc import Iterator
from typing import Any

import torch
from sklearn.exceptions import ConvergenceWarning

from . import functional, kmeans, nmf, sparse, sparse_peer, vae
from .kmeans_data import blobs
from .nmf_data import planted
from .report.records import Row
from .sparse_data import grid

PEERS = ("flashlib", "spconv-triton", "diffusers", "triton", "torch")
FLOAT32, FLOAT16, BFLOAT16 = torch.float32, torch.float16, torch.bfloat16

#: Rows, features and clusters.
KMEANS = (
    (999_983, 3, 17),
    (999_983, 65, 129),
    (999_983, 131, 1001),
    (200_003, 1001, 257),
    (20_011, 37, 11),
    (2003, 257, 33),
)
#: Rows, features, density and rank.
NMF = (
    *((50_021, 1999, 1.0, rank) for rank in (3, 33, 101, 257)),
    (1_000_003, 51, 1.0, 7),
    (3001, 301, 1.0, 5),
    *((50_021, 9973, 0.01, rank) for rank in (5, 33)),
)
#: Input channels, output channels, the side of the image and that of the kernel.
CONVOLUTIONS = (
    (3, 64, 511, 3),
    (3, 64, 511, 7),
    (19, 37, 509, 3),
    (67, 131, 253, 3),
    (64, 64, 255, 5),
    (100, 50, 511, 1),
    (256, 256, 14, 3),
    (512, 512, 7, 3),
)
#: Heads, tokens and width.
HEADS = ((8, 1001, 40), (12, 197, 64))
LAYERS = (("sphere256", 19, FLOAT16), ("sphere256", 100, FLOAT16), ("sphere64", 48, FLOAT16))
SIDES = (1000, 136)


def run() -> Iterator[Row]:
    """Go on past a case that fails, as a peer may on a shape that it was not written for."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    failures = []
    for measure, *case in cases():
        try:
            yield measure(*case)
        except Exception as error:
            error.add_note(f"In {measure.__name__}{tuple(case)}.")
            failures.append(error)
    if failures:
        raise ExceptionGroup("Some shapes were not measured.", failures)


def cases() -> Iterator[tuple[Any, ...]]:
    """Yield each case's function, followed by its arguments."""
    yield from ((kmeans_iteration, *shape) for shape in KMEANS)
    yield from ((nmf_iteration, *case) for case in NMF)
    for dtype in FLOAT32, BFLOAT16:
        yield from ((functional.convolution, *shape, dtype) for shape in CONVOLUTIONS)
        yield functional.group_norm, 96, 333, dtype
    yield from ((functional.many_heads, *shape) for shape in HEADS)
    sparse_peer.compile_ahead([(len(grid(name)), *rest) for name, *rest in LAYERS])
    yield from ((submanifold, *layer) for layer in LAYERS)
    yield from ((decode, side) for side in SIDES)


def kmeans_iteration(n_rows: int, n_features: int, n_clusters: int) -> Row:
    return kmeans.iteration(*blobs(n_rows, n_features, n_clusters), FLOAT32)


def nmf_iteration(n_rows: int, n_features: int, density: float, rank: int) -> Row:
    shape = n_rows, n_features, density
    (row,) = nmf.sparse(shape, [rank]) if density < 1 else nmf.dense(planted(*shape), [rank])
    return row


def submanifold(name: str, channels: int, dtype: torch.dtype) -> Row:
    return sparse.convolution(name, grid(name), channels, dtype)


def decode(side: int) -> Row:
    return vae.compare("decode", "standard", vae.model("standard"), side)
