"""Odd and small shapes that nothing was tuned for, by the methods of their families' benchmarks."""

import warnings
from collections.abc import Iterator

import torch
from sklearn.exceptions import ConvergenceWarning

from cukern._runtime import origin_of

from . import functional, kmeans, nmf, sparse, sparse_peer, vae
from .kmeans_data import blobs
from .nmf_data import planted
from .records import Row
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
#: Rows and features, with their ranks.
NMF = {(50_021, 1999): (3, 33, 101, 257), (1_000_003, 51): (7,), (3001, 301): (5,)}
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
    warnings.simplefilter("ignore", ConvergenceWarning)
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    for shape in KMEANS:
        yield kmeans.iteration(*blobs(*shape), FLOAT32)
    with origin_of(torch.empty(0, device="cuda")).running():
        for shape, ranks in NMF.items():
            yield from nmf.dense(planted(*shape), ranks)
        yield from nmf.sparse((50_021, 9973, 0.01), (5, 33))
    for dtype in FLOAT32, BFLOAT16:
        yield from (functional.convolution(*shape, dtype) for shape in CONVOLUTIONS)
        yield functional.group_norm(96, 333, dtype)
    yield from (functional.many_heads(*shape) for shape in HEADS)
    grids = {name: grid(name) for name, _, _ in LAYERS}
    sparse_peer.compile_ahead([(len(grids[name]), *rest) for name, *rest in LAYERS])
    yield from (sparse.convolution(name, grids[name], *rest) for name, *rest in LAYERS)
    model = vae.model("standard")
    yield from (vae.decode("standard", model, side, BFLOAT16) for side in SIDES)
