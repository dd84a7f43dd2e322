"""Other cards' code, forced on Hopper, against Hopper's. docs/performance.md gives the method."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cukern import sparse
from cukern._runtime.device import Setting
from cukern._runtime.scope import imitating
from cukern.cluster import assign_clusters
from cukern.functional import conv2d, pack_conv2d_weight
from cukern.vae import VaeDecoder

from . import functional, kmeans_data, sparse_data, vae
from .report.records import Row
from .timing import call_ms

PEERS = ("torch",)

#: The compute capability whose instructions, tiles and shared memory each body keeps to.
BODIES = {"Hopper": 90, "Blackwell": 120, "Ampere": 86, "Turing": 75}

Work = Callable[[], Tensor]


class Case(NamedTuple):
    name: str
    #: Packs what depends on the card, and returns the call to time.
    prepare: Callable[[], Work]
    error: Callable[[Tensor], float]
    tolerance: float


def run() -> Iterator[Row]:
    if torch.cuda.get_device_capability() != (9, 0):
        raise RuntimeError("This benchmark compares with Hopper's body, so it needs a Hopper card.")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    for make in (
        partial(decode, torch.float16),
        partial(decode, torch.bfloat16),
        convolution,
        assignment,
        submanifold,
    ):
        yield from compare(make())


def compare(case: Case) -> Iterator[Row]:
    works = [forced(case, Setting(capability)) for capability in BODIES.values()]
    errors = [case.error(work()) for work in works]
    if not all(error <= case.tolerance for error in errors):
        raise RuntimeError(f"{case.name} has errors of {dict(zip(BODIES, errors, strict=True))}.")
    times = call_ms(*works, rounds=5, calls=3)
    for body, ms, error in list(zip(BODIES, times, errors, strict=True))[1:]:
        peer = {"peer": "Hopper's body", "peer_ms": times[0]}
        yield {"case": f"{body} body {case.name}", "ms": ms, **peer, "error": error}


def forced(case: Case, setting: Setting) -> Work:
    with imitating(setting):
        work = case.prepare()

    def run_forced() -> Tensor:
        with imitating(setting):
            return work()

    return run_forced


def decode(dtype: torch.dtype) -> Case:
    model, z = vae.model("standard"), functional.randn(1, 32, 128, 128, dtype=dtype)
    return Case(
        f"decode 1024 {functional.name(dtype)}",
        lambda: partial(VaeDecoder.from_state_dict(model.state_dict(), dtype=dtype).decode, z),
        partial(functional.error, exact=model.decode(z.float(), return_dict=False)[0].double()),
        4e-3 if dtype == torch.float16 else 3e-2,
    )


def convolution() -> Case:
    x, weight = functional.randn(1, 128, 512, 512), functional.randn(128, 128, 3, 3, scale=0.03)
    return Case(
        "conv3x3 128>128 at 512 float32",
        lambda: partial(conv2d, x, pack_conv2d_weight(weight), padding=1),
        partial(functional.error, exact=F.conv2d(x.double(), weight.double(), padding=1)),
        functional.TOLERANCES[torch.float32],
    )


def assignment() -> Case:
    rows, centers = kmeans_data.blobs(1_000_000, 128, 1024)
    return Case(
        "assign 1000000x128 k=1024 float32",
        lambda: partial(assign_clusters, rows, centers),
        partial(kmeans_data.wrong_share, rows, centers),
        0,
    )


def submanifold() -> Case:
    coords = sparse_data.grid("sphere512")
    x, weight, bias = sparse_data.layer(len(coords), 128, torch.float16)

    def prepare() -> Work:
        neighbors, packed = sparse.neighbor_map(coords), sparse.pack_conv3d_weight(weight)
        return partial(sparse.submanifold_conv3d, x, neighbors, packed, bias)

    return Case(
        "submanifold sphere512 C=128 float16",
        prepare,
        lambda y: sparse_data.error(y, coords, x, weight, bias),
        1e-3,
    )
