"""cukern.sparse against spconv-triton. docs/performance.md gives the method."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from cukern import sparse

from . import sparse_peer
from .report.records import Row
from .sparse_data import CLOUDS, error, grid, layer, points, searched_rows
from .timing import call_ms, device_ms

PEERS = ("spconv-triton", "triton", "torch")

FLOAT32, FLOAT16 = torch.float32, torch.float16
TOLERANCES = {FLOAT32: 2e-6, FLOAT16: 1e-3}
LAYERS = [
    ("sphere256", 256, FLOAT16),
    ("sphere512", 128, FLOAT16),
    ("sphere1024", 64, FLOAT16),
    ("sphere64", 1024, FLOAT16),
    ("sphere512", 32, FLOAT16),
    ("mug", 64, FLOAT16),
    ("lidar", 64, FLOAT16),
    ("sphere256", 256, FLOAT32),
    ("sphere1024", 64, FLOAT32),
]
MAPS = ("sphere512", "sphere1024", "lidar")
VOXELIZED = ("lidar", "mug")
#: On these grids the host's time matters, so it is counted.
WHOLE_CALLS = ("lidar",)


def run() -> Iterator[Row]:
    torch.set_grad_enabled(False)
    names = {name for name, _, _ in LAYERS}
    grids = {name: coords for name in names if (coords := grid(name)) is not None}
    layers = [case for case in LAYERS if case[0] in grids]
    sparse_peer.compile_ahead([(len(grids[name]), *rest) for name, *rest in layers])
    for name, channels, dtype in layers:
        yield convolution(name, grids[name], channels, dtype)
    yield from (neighbor_map(name, grids[name]) for name in MAPS if name in grids)
    yield from (voxelize(name, cloud) for name in VOXELIZED if (cloud := points(name)) is not None)


def convolution(name: str, coords: Tensor, channels: int, dtype: torch.dtype) -> Row:
    x, weight, bias = operands = layer(len(coords), channels, dtype)
    neighbors, packed = sparse.neighbor_map(coords), sparse.pack_conv3d_weight(weight)
    ours = partial(sparse.submanifold_conv3d, x, neighbors, packed, bias)
    theirs = sparse_peer.convolver(sparse_peer.map_builder(coords)(), *operands)
    errors = [error(work(), coords, *operands) for work in (ours, theirs)]
    if not max(errors) <= TOLERANCES[dtype]:
        raise RuntimeError(f"{name} C={channels} has errors of {errors}.")
    ms, peer_ms = (call_ms if name in WHOLE_CALLS else device_ms)(ours, theirs)
    case = f"submanifold {name} C={channels} {str(dtype).removeprefix('torch.')}"
    return {
        "case": case + " whole call" * (name in WHOLE_CALLS),
        "ms": ms,
        "peer": "spconv-triton" + " (TF32 off)" * (dtype == FLOAT32),
        "peer_ms": peer_ms,
        "error": errors[0],
    }


def neighbor_map(name: str, coords: Tensor) -> Row:
    ours = partial(sparse.neighbor_map, coords)
    if not (ours().rows == searched_rows(coords)).all():
        raise RuntimeError(f"The map of {name} is wrong.")
    ms, peer_ms = call_ms(ours, sparse_peer.map_builder(coords))
    return {"case": f"map {name}", "ms": ms, "peer": "spconv-triton", "peer_ms": peer_ms}


def voxelize(name: str, cloud: Tensor) -> Row:
    size = CLOUDS[name][1]
    ours = partial(sparse.voxelize, cloud, size, cloud)

    def theirs() -> tuple[Tensor, Tensor]:
        cells = (cloud.double() / size).floor().int()
        coords, inverse, counts = cells.unique(dim=0, return_inverse=True, return_counts=True)
        return coords, cloud.new_zeros(coords.shape).index_add_(0, inverse, cloud) / counts[:, None]

    torch.testing.assert_close(ours()[:2], theirs())
    ms, peer_ms = call_ms(ours, theirs)
    peer = "torch.unique and index_add"
    return {"case": f"voxelize {name}", "ms": ms, "peer": peer, "peer_ms": peer_ms}
