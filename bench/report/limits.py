"""The least time in which a card could do a case's work. docs/performance.md gives the method."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from cukern.vae._architecture import ImageArchitecture, VideoArchitecture
from cukern.vae._network import POINT, UPSAMPLING, Attention, Conv

from .records import Row


class Work(NamedTuple):
    """What a case cannot avoid, or what a card does in a second."""

    memory_bytes: float = 0
    link_bytes: float = 0
    #: Operations on 16-bit tensor cores, and those in float32 or float64.
    narrow: float = 0
    wide: float = 0


#: The nominal rates of the SXM cards, on PCIe 5. Products are dense.
CARDS = {
    "NVIDIA H200": Work(4.8e12, 64e9, 989e12, 67e12),
    "NVIDIA H100 80GB HBM3": Work(3.35e12, 64e9, 989e12, 67e12),
}
BOUNDS = ("memory", "link", "tensor cores", "arithmetic")
#: Each grid's voxels, and the taps of a 3x3x3 kernel that find one.
GRIDS = {
    "sphere64": (15_192, 191_208),
    "sphere256": (252_392, 3_203_048),
    "sphere512": (1_026_536, 13_155_032),
    "sphere1024": (4_113_056, 52_663_424),
    "lidar": (28_464, 121_918),
    "mug": (120_154, 1_003_654),
}
DECODER_WIDTHS = {"standard": (128, 256, 512, 512), "small": (96, 192, 384, 384)}
_WAN = {
    "base_dim": 96,
    "z_dim": 16,
    "dim_mult": [1, 2, 4, 4],
    "num_res_blocks": 2,
    "temperal_downsample": [False, True, True],
}
#: The published configs of the VAEs with a time axis.
VIDEO_CONFIGS = {
    "Qwen-Image": _WAN,
    "Wan 2.1": _WAN,
    "Wan 2.2": _WAN
    | {"base_dim": 160, "decoder_base_dim": 256, "z_dim": 48, "is_residual": True}
    | {"in_channels": 12, "out_channels": 12, "patch_size": 2},
}

_BYTES = {"float64": 8, "float32": 4, "float16": 2, "bfloat16": 2}
_CASES: dict[str, Callable[..., Work]] = {}


def share_of_limit(row: Row) -> tuple[float, str] | None:
    """Return the least time over the time taken, and what sets it, if that is known."""
    work, card = work_of(row["case"]), CARDS.get(row["device"])
    if work is None or card is None:
        return None
    times = (amount / rate for amount, rate in zip(work, card, strict=True))
    seconds, bound = max(zip(times, BOUNDS, strict=True))
    return 1e3 * seconds / row["ms"], bound


def work_of(case: str) -> Work | None:
    for pattern, count in _CASES.items():
        if found := re.fullmatch(pattern, case):
            return count(*(int(x) if x.isdigit() else x for x in found.groups(default="float32")))
    return None


def _case(pattern: str) -> Callable[[Callable[..., Work]], Callable[..., Work]]:
    return lambda count: _CASES.setdefault(pattern, count)


def _product(terms: float, values: float, dtype: str) -> Work:
    """Count so many multiply-adds, over so many values in memory. float32 takes three products."""
    if dtype == "float64":
        return Work(8 * values, wide=2 * terms)
    return Work(_BYTES[dtype] * values, narrow=2 * terms * (3 if dtype == "float32" else 1))


@_case(r"iteration (\d+)x(\d+) k=(\d+) float\d+(?: from random rows)?")
def _lloyd(rows: int, features: int, clusters: int) -> Work:
    return _product(rows * features * clusters, rows * features, "float16")


@_case(r"k-means\+\+ (\d+)x(\d+) k=(\d+) float32")
def _seeding(rows: int, features: int, clusters: int) -> Work:
    trials = (2 + int(math.log(clusters))) * clusters
    return _product(rows * features * trials, rows * features, "float16")


@_case(r"batched iteration (\d+) problems (\d+)x(\d+) k=(\d+) float32")
def _batched(problems: int, rows: int, features: int, clusters: int) -> Work:
    values = problems * rows * features
    return _product(values * clusters, values, "float32")


@_case(r"streamed iteration (\d+)x(\d+) k=\d+ float32")
def _streamed(rows: int, features: int) -> Work:
    return Work(link_bytes=4 * rows * features)


@_case(r"iteration dense (\d+)x(\d+) k=(\d+)")
def _hals(rows: int, features: int, rank: int, dtype: str = "float32") -> Work:
    return _product(2 * rows * features * rank, rows * features, dtype)


@_case(r"iteration (\d+)x(\d+) k=(\d+) (\d+) restarts(?: (\w+))?")
def _restarts(rows: int, features: int, rank: int, restarts: int, dtype: str) -> Work:
    return _hals(rows, features, rank * restarts, dtype)


@_case(r"KL iteration dense (\d+)x(\d+) k=(\d+)")
def _kullback_leibler(rows: int, features: int, rank: int) -> Work:
    return _product(4 * rows * features * rank, rows * features, "float32")


@_case(r"iteration csr (\d+)x(\d+) (\d+)% k=(\d+)")
def _sparse_hals(rows: int, features: int, percent: int, rank: int) -> Work:
    entries = rows * features * percent / 100
    return Work(8 * entries, wide=4 * entries * rank)


@_case(r"conv(\d+)x\d+ (\d+)>(\d+) at (\d+) (\w+)")
def _conv2d(taps: int, channels: int, filters: int, side: int, dtype: str) -> Work:
    return _product((taps * side) ** 2 * channels * filters, side**2 * (channels + filters), dtype)


@_case(r"depthwise (\d+)x\d+ (\d+) at (\d+) float32")
def _depthwise(taps: int, channels: int, side: int) -> Work:
    return Work(8 * channels * side**2, wide=2 * channels * (taps * side) ** 2)


@_case(r"filter (\d+)x\d+ at (\d+) float32")
def _filter(taps: int, side: int) -> Work:
    return _depthwise(taps, 1, side)


@_case(r"(group_norm\+silu|silu|upsample) (\d+) at (\d+) (\w+)")
def _pixels(function: str, channels: int, side: int, dtype: str) -> Work:
    passes = {"group_norm+silu": 3, "silu": 2, "upsample": 5}[function]
    return Work(passes * channels * side**2 * _BYTES[dtype])


@_case(r"attention (\d+) heads of (\d+)x(\d+) (\w+)")
def _heads(heads: int, tokens: int, width: int, dtype: str) -> Work:
    return _product(2 * heads * tokens**2 * width, 4 * heads * tokens * width, dtype)


@_case(r"attention (\d+)x(\d+) (\w+)")
def _attention(tokens: int, width: int, dtype: str) -> Work:
    return _heads(1, tokens, width, dtype)


@_case(r"(submanifold|forward\+backward) (\w+) C=(\d+) (\w+)")
def _sparse_conv(kind: str, grid: str, channels: int, dtype: str) -> Work:
    (voxels, pairs), products = GRIDS[grid], 1 if kind == "submanifold" else 3
    return _product(products * pairs * channels**2, products * 2 * voxels * channels, dtype)


@_case(r"map (sphere\d+)")
def _map(grid: str) -> Work:
    return Work(4 * (4 + 27) * GRIDS[grid][0])


@_case(r"(encode|decode) (.+) ([\dx]+) (\w+)(?:, through accelerate_vae)?")
def _vae(work: str, kind: str, size: int | str, dtype: str) -> Work:
    """Taps that meet only the zeros before a clip do not count."""
    frames, height, width = (1, size, size) if isinstance(size, int) else map(int, size.split("x"))
    if kind in VIDEO_CONFIGS:
        architecture = VideoArchitecture.of(VIDEO_CONFIGS[kind], f"{work}r")
    else:
        sizes = {"latent_channels": 32, "widths": DECODER_WIDTHS[kind]}
        architecture = ImageArchitecture(half=f"{work}r", depth=2 + (work == "decode"), **sizes)
    zoom = architecture.patch if architecture.is_encoder else architecture.magnification
    terms = 0
    for step in architecture.network.steps:
        pixels = step.scaled(height // zoom) * step.scaled(width // zoom)
        count = 1 + (frames - 1) // step.period
        if isinstance(step, Conv):
            first = step.period != step.inputs[0].period
            depth_taps = sum(min(frame + 1, step.reach) for frame in range(first, count))
            taps = depth_taps * {POINT: 1, UPSAMPLING: 4}.get(step.window, 9)
            terms += pixels * taps * step.inputs[0].channels * step.channels
        elif isinstance(step, Attention):
            terms += 2 * count * pixels**2 * step.channels
    return _product(terms, 0, dtype)
