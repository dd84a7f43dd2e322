"""Training through cukern.torch against spconv-triton. docs/performance.md gives the method."""

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import cupy
import torch
from torch import Tensor

import cukern.torch
from examples.segment_room import UNet, prepare

from . import training_peer
from .report.records import Row
from .sparse_data import CLOUDS, error, grid, layer, points, searched_rows
from .timing import call_ms

PEERS = ("spconv-triton", "triton", "torch")

LAYERS = {"sphere256": 256, "sphere1024": 64}
WIDTHS = [32, 64, 128]
#: A grid with this many rows makes the peer compile the same kernels as a larger one.
_ENOUGH_ROWS = 200_000


def run() -> Iterator[Row]:
    training_peer.compile_ahead(rehearse)
    for name, channels in LAYERS.items():
        yield convolution(name, channels)
    if (cloud := points("room")) is not None:
        yield network(cloud)


def rehearse() -> None:
    for name, channels in LAYERS.items():
        coords = grid(name)
        coords = coords[: _ENOUGH_ROWS + len(coords) % 16]
        passes(training_peer.layers(thorough=True), coords, *operands(len(coords), channels))()
    if (cloud := points("room")) is not None:
        step(training_peer.layers(thorough=False), cloud)()


def operands(count: int, channels: int) -> list[Tensor]:
    """Return features, a weight, a bias, and the result's gradient."""
    x, weight, bias = layer(count, channels, torch.float16)
    return [x, weight, bias, torch.randn_like(x) / 16]


def passes(
    layers: ModuleType, coords: Tensor, x: Tensor, weight: Tensor, bias: Tensor, dy: Tensor
) -> Callable[[], tuple[Tensor, ...]]:
    """Return what runs a layer forward and backward, on a map that is built already."""
    module = layers.SubMConv3d(x.shape[1], len(weight), 3, indice_key="same").to(x)
    module.load_state_dict({"weight": weight, "bias": bias})
    x, shape = x.detach().requires_grad_(), (coords[:, 1:].amax(0) + 1).tolist()
    mapped = module(layers.SparseConvTensor(x, coords, shape, 1)).replace_feature(x)

    def run() -> tuple[Tensor, ...]:
        y = module(mapped).features
        return y.detach(), *torch.autograd.grad(y, [x, module.weight, module.bias], dy)

    return run


def convolution(name: str, channels: int) -> Row:
    coords = grid(name)
    given = operands(len(coords), channels)
    ours, theirs = (
        passes(each, coords, *given) for each in (cukern.torch, training_peer.layers(thorough=True))
    )
    errors = [worst_error(work(), coords, *given) for work in (ours, theirs)]
    if not max(errors) <= 1e-3:
        raise RuntimeError(f"{name} C={channels} has errors of {errors}.")
    ms, peer_ms = call_ms(ours, theirs, rounds=11, calls=3)
    case = f"forward+backward {name} C={channels} float16"
    return {"case": case, "ms": ms, "peer": "spconv-triton", "peer_ms": peer_ms, "error": errors[0]}


def worst_error(
    results: tuple[Tensor, ...], coords: Tensor, x: Tensor, weight: Tensor, bias: Tensor, dy: Tensor
) -> float:
    y, dx, dw, db = results
    taps = (x[rows].double() * (rows >= 0)[:, None] for rows in searched_rows(coords).T)
    exact_dw, exact_db = torch.stack([dy.double().T @ tap for tap in taps], 1), dy.double().sum(0)
    return max(
        error(y, coords, x, weight, bias),
        error(dx, coords, dy, weight.flip(1, 2, 3).transpose(0, 4), torch.zeros_like(bias)),
        float((dw.flatten(1, 3) - exact_dw).norm() / exact_dw.norm()),
        float((db - exact_db).norm() / exact_db.norm()),
    )


def step(layers: ModuleType, cloud: Tensor) -> Callable[[], Tensor]:
    """Return what builds the U-Net's maps, and takes one step of training."""
    arguments, labels = prepare(cloud.cpu().numpy(), CLOUDS["room"][1], "cuda")
    torch.manual_seed(0)
    model = UNet(2, WIDTHS, layers).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-2)

    def run() -> Tensor:
        with torch.autocast("cuda", torch.float16):
            scores = model(layers.SparseConvTensor(*arguments))
            loss = torch.nn.functional.cross_entropy(scores, labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return run


def network(cloud: Tensor) -> Row:
    ours, theirs = (
        step(each, cloud) for each in (cukern.torch, training_peer.layers(thorough=False))
    )
    for _ in range(5):
        torch.testing.assert_close(ours(), theirs(), rtol=1e-2, atol=0)
    ms, peer_ms = call_ms(ours, theirs, rounds=15, calls=3)
    return {
        "case": "U-Net step room float16",
        "ms": ms,
        "peer": "spconv-triton",
        "peer_ms": peer_ms,
        "gib": peak_gib(ours),
        "peer_gib": peak_gib(theirs),
    }


def peak_gib(work: Callable[[], Any]) -> float:
    """Return the most that a call adds to torch's tensors, plus all that it takes from CuPy."""
    torch.cuda.reset_peak_memory_stats()
    before, pool = torch.cuda.memory_allocated(), cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        work()
    return (torch.cuda.max_memory_allocated() - before + pool.total_bytes()) / 2**30
