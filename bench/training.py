"""Training through cukern.torch against spconv-triton. docs/performance.md gives the method."""

from collections.abc import Callable, Iterator
from types import ModuleType

import torch
from torch import Tensor

import cukern.torch

from . import training_peer
from .report.records import Row
from .sparse_data import error, grid, layer, searched_rows
from .timing import call_ms

PEERS = ("spconv-triton", "triton", "torch")

LAYERS = {"sphere256": 256, "sphere1024": 64}
#: A grid with this many rows makes the peer compile the same kernels as a larger one.
_ENOUGH_ROWS = 200_000


def run() -> Iterator[Row]:
    training_peer.compile_ahead(rehearse)
    for name, channels in LAYERS.items():
        yield convolution(name, channels)


def rehearse() -> None:
    for name, channels in LAYERS.items():
        coords = grid(name)
        coords = coords[: _ENOUGH_ROWS + len(coords) % 16]
        passes(training_peer.layers(), coords, *operands(len(coords), channels))()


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
    ours, theirs = (passes(each, coords, *given) for each in (cukern.torch, training_peer.layers()))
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
