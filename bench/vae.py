"""cukern.vae against diffusers. docs/performance.md gives the method."""

import copy
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from diffusers import AutoencoderKLFlux2, AutoencoderKLQwenImage, AutoencoderKLWan
from torch import Tensor

from cukern.torch import accelerate_vae
from cukern.vae import VaeDecoder, VaeEncoder

from .report.limits import DECODER_WIDTHS, VIDEO_CONFIGS
from .report.records import Row
from .timing import call_ms

PEERS = ("diffusers", "torch")

FLOAT32, FLOAT16, BFLOAT16 = torch.float32, torch.float16, torch.bfloat16

_FIRST_DECODE = """
import sys, time
import numpy as np
from cukern.vae import VaeDecoder
start = time.perf_counter()
VaeDecoder.from_pretrained(sys.argv[1]).decode(np.ones((1, 32, 128, 128), np.float32))
print(1e3 * (time.perf_counter() - start))
"""


def run() -> Iterator[Row]:
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    standard, small = map(model, DECODER_WIDTHS)
    yield compare("decode", "standard", standard, 1024, compiled=True)
    yield compare("decode", "standard", standard, 1024, patched=True)
    yield compare("decode", "small", small, 1024)
    yield compare("decode", "standard", standard, 512)
    yield compare("decode", "standard", standard, 2048)
    yield compare("decode", "standard", standard, 1024, FLOAT16)
    yield compare("decode", "standard", standard, 1024, FLOAT32)
    yield compare("encode", "standard", standard, 1024, compiled=True)
    qwen, wan21, wan22 = map(model, VIDEO_CONFIGS)
    for work in "decode", "encode":
        yield compare(work, "Qwen-Image", qwen, 1024)
        yield compare(work, "Wan 2.1", wan21, (81, 480, 832))
    yield compare("decode", "Wan 2.1", wan21, (81, 480, 832), patched=True)
    yield compare("decode", "Wan 2.2", wan22, (121, 704, 1280))
    yield first_decode(standard)


def model(kind: str) -> Any:
    torch.manual_seed(0)
    with torch.device("cuda"):
        if kind in DECODER_WIDTHS:
            vae = AutoencoderKLFlux2(decoder_block_out_channels=DECODER_WIDTHS[kind])
        else:
            family = AutoencoderKLQwenImage if kind == "Qwen-Image" else AutoencoderKLWan
            vae = family(**VIDEO_CONFIGS[kind])
    for name, parameter in vae.eval().requires_grad_(False).named_parameters():
        if "norm" in name:
            parameter += 0.3 * torch.randn_like(parameter)
        elif name.endswith(("to_q.weight", "to_k.weight")):
            parameter *= 3
        elif name.endswith("to_qkv.weight"):
            parameter[: 2 * len(parameter) // 3] *= 3
    return vae


def decoding(vae: Any, z: Tensor) -> Tensor:
    return vae.decode(z, return_dict=False)[0]


def encoding(vae: Any, images: Tensor) -> Tensor:
    return vae.encode(images, return_dict=False)[0].mean


def through_cukern(work: str, vae: Any, x: Tensor) -> Callable[[], Tensor]:
    if work == "decode":
        return partial(VaeDecoder.from_state_dict(vae.state_dict(), dtype=x.dtype).decode, x)
    encoder = VaeEncoder.from_state_dict(vae.state_dict(), dtype=x.dtype)
    return lambda: encoder.encode(x).mean


def make_input(work: str, vae: Any, size: int | tuple[int, int, int]) -> Tensor:
    frames, height, width = (1, size, size) if isinstance(size, int) else size
    is_video = "z_dim" in vae.config
    if work == "encode":
        return 2 * torch.rand(1, 3, *[frames] * is_video, height, width, device="cuda") - 1
    zoom = 16 if vae.config.get("is_residual") else 8
    leading = (vae.config.z_dim, 1 + (frames - 1) // 4) if is_video else (32,)
    return torch.randn(1, *leading, height // zoom, width // zoom, device="cuda")


def converted(vae: Any, dtype: torch.dtype, channels_last: bool = False) -> Any:
    """A VAE for video has both 2-D and 3-D weights, so no one memory format suits `to`."""
    other = torch.nn.Module.to(copy.deepcopy(vae), dtype=dtype)
    for name, parameter in other.named_parameters():
        if channels_last and name.endswith("weight"):
            parameter.data = with_channels_last(parameter.data)
    return other


def with_channels_last(x: Tensor) -> Tensor:
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    return x.to(memory_format=layouts.get(x.ndim, torch.contiguous_format))


def in_format(
    call: Callable[[Any, Tensor], Tensor], vae: Any, channels_last: bool, x: Tensor
) -> Callable[[], Tensor]:
    return partial(call, vae, with_channels_last(x) if channels_last else x)


def compare(
    work: str,
    kind: str,
    vae: Any,
    size: int | tuple[int, int, int],
    dtype: torch.dtype = BFLOAT16,
    *,
    compiled: bool = False,
    patched: bool = False,
) -> Row:
    name = size if isinstance(size, int) else "x".join(map(str, size))
    case = f"{work} {kind} {name} {str(dtype).removeprefix('torch.')}"
    x, call = make_input(work, vae, size).to(dtype), decoding if work == "decode" else encoding
    if patched:
        ours = partial(call, accelerate_vae(converted(vae, dtype)), x)
    else:
        ours = through_cukern(work, vae, x)
    peer = torch.compile(call) if compiled else call

    # A clip is causal, so its start is checked without the time that all of it takes in float32.
    start = x[:, :, : 4 if work == "decode" else 13] if x.ndim == 5 else x
    formats = [True] * (dtype != FLOAT32) + [False] * (not compiled)
    ways = [partial(in_format, peer, converted(vae, dtype, last), last) for last in formats]
    times = call_ms(*(way(start) for way in ways), rounds=1, calls=1)
    fastest = ways[times.index(min(times))]
    wider = torch.float64 if dtype == FLOAT32 else FLOAT32
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        exact = call(converted(vae, wider), start.to(wider))
    error, peer_error = (
        float((each()[:, :, : exact.shape[2]] - exact).norm() / exact.norm())
        for each in (ours, fastest(start))
    )
    if not error <= peer_error * (8 if dtype == FLOAT32 else 1):
        raise RuntimeError(f"{case} has an error of {error}, and diffusers {peer_error}.")

    is_brief = isinstance(size, int) and size <= 1024 and dtype != FLOAT32
    theirs = fastest(x)
    ms, peer_ms = call_ms(ours, theirs, rounds=3, calls=3 if is_brief else 1)
    return {
        "case": case + ", through accelerate_vae" * patched,
        "ms": ms,
        "peer": "diffusers" + " with torch.compile" * compiled + " (TF32 off)" * (dtype == FLOAT32),
        "peer_ms": peer_ms,
        "error": error,
        "peer_error": peer_error,
        "gib": peak_gib(ours),
        "peer_gib": peak_gib(theirs),
    }


def peak_gib(work: Callable[[], object]) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return (torch.cuda.max_memory_allocated() - before) / 2**30


def first_decode(vae: AutoencoderKLFlux2) -> Row:
    """Load and decode in a new process, with nothing in CuPy's cache or the driver's."""
    with tempfile.TemporaryDirectory() as folder:
        vae.save_pretrained(folder)
        environment = os.environ | {"CUPY_CACHE_DIR": f"{folder}/cache", "CUDA_CACHE_DISABLE": "1"}
        command = [sys.executable, "-c", _FIRST_DECODE, folder]
        ms = float(subprocess.check_output(command, env=environment))
    return {"case": "load and first decode, compiling every kernel", "ms": ms}
