"""A whole sparse U-Net against spconv. docs/performance.md gives the method."""

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import spconv.pytorch
import torch
from torch import Tensor

import cukern.torch
from examples.segment_room import UNet, prepare

from .report.records import Row
from .sparse_data import points
from .timing import call_ms

PEERS = ("spconv-cu126", "torch")

WIDTHS = [32, 64, 128, 256]
#: The size of a voxel, and the number of scenes.
SIZES = {"small": (0.05, 1), "large": (0.02, 8)}
#: Both libraries get grids with so many spare cells on each axis.
_SLACK = 16


class Batch(NamedTuple):
    features: Tensor
    indices: Tensor
    shape: list[int]
    scenes: int
    labels: Tensor


def run() -> Iterator[Row]:
    if (cloud := points("room")) is None:
        raise SystemExit("This needs room_scan.npz in the folder that CUKERN_POINT_CLOUDS names.")
    for size, (voxel_size, scenes) in SIZES.items():
        given = batch(cloud, voxel_size, scenes)
        for job, tolerance in (inference, 1e-2), (training, 5e-2):
            yield compare(f"U-Net {job.__name__} {size} float16", job, given, tolerance)


def batch(cloud: Tensor, voxel_size: float, scenes: int) -> Batch:
    (features, indices, shape, _), labels = prepare(cloud.cpu().numpy(), voxel_size, cloud.device)
    features, indices = (each.repeat(scenes, 1) for each in (features, indices.int()))
    indices[:, 0] = torch.arange(scenes).repeat_interleave(len(labels))
    return Batch(features, indices, (shape + _SLACK).tolist(), scenes, labels.repeat(scenes))


def compare(case: str, job: Callable[..., Any], given: Batch, tolerance: float) -> Row:
    torch.manual_seed(0)
    models = {layers: UNet(2, WIDTHS, layers) for layers in (cukern.torch, spconv.pytorch)}
    models[cukern.torch].load_state_dict(models[spconv.pytorch].state_dict())
    works = [job(layers, model.to(given.features), given) for layers, model in models.items()]
    ours, theirs = (torch.cat([each.double().flatten() for each in work()]) for work in works)
    difference = float((ours - theirs).norm() / theirs.norm())
    if not difference < tolerance:
        raise RuntimeError(f"{case} differs from spconv by {difference:.1e}.")
    ms, peer_ms = call_ms(*works, rounds=15, calls=3)
    return {"case": case, "ms": ms, "peer": "spconv", "peer_ms": peer_ms, "difference": difference}


def inference(layers: ModuleType, model: UNet, given: Batch) -> Callable[[], list[Tensor]]:
    model.half().eval()
    features = given.features.half()

    @torch.no_grad()
    def run() -> list[Tensor]:
        return [model(layers.SparseConvTensor(features, *given[1:4]))]

    return run


def training(layers: ModuleType, model: UNet, given: Batch) -> Callable[[], tuple[Tensor, ...]]:
    def run() -> tuple[Tensor, ...]:
        with torch.autocast(given.features.device.type, torch.float16):
            scores = model(layers.SparseConvTensor(*given[:4]))
            loss = torch.nn.functional.cross_entropy(scores, given.labels)
        # Unscaled, the gradients of a mean over so many voxels would underflow in float16.
        return torch.autograd.grad(loss * 1024, list(model.parameters()))

    return run
