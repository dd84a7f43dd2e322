"""cukern.vae against diffusers. docs/performance.md gives the method."""

import copy
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial

import torch
from diffusers import AutoencoderKLFlux2
from torch import Tensor

from cukern.torch import accelerate_vae
from cukern.vae import VaeDecoder

from .report.limits import DECODER_WIDTHS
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
    yield decode("standard", standard, 1024, BFLOAT16, compiled=True)
    yield decode("standard", standard, 1024, BFLOAT16, patched=True)
    yield decode("small", small, 1024, BFLOAT16)
    yield decode("standard", standard, 512, BFLOAT16)
    yield decode("standard", standard, 2048, BFLOAT16)
    yield decode("standard", standard, 1024, FLOAT16)
    yield decode("standard", standard, 1024, FLOAT32)
    yield first_decode(standard)


def model(kind: str) -> AutoencoderKLFlux2:
    torch.manual_seed(0)
    with torch.device("cuda"):
        vae = (
            AutoencoderKLFlux2(decoder_block_out_channels=DECODER_WIDTHS[kind])
            .eval()
            .requires_grad_(False)
        )
    for name, parameter in vae.named_parameters():
        if "norm" in name:
            parameter += 0.3 * torch.randn_like(parameter)
        elif name.endswith(("to_q.weight", "to_k.weight")):
            parameter *= 3
    return vae


def decode(
    kind: str,
    vae: AutoencoderKLFlux2,
    side: int,
    dtype: torch.dtype,
    *,
    compiled: bool = False,
    patched: bool = False,
) -> Row:
    def converted(
        to: torch.dtype, layout: torch.memory_format = torch.contiguous_format
    ) -> AutoencoderKLFlux2:
        return torch.nn.Module.to(copy.deepcopy(vae), dtype=to, memory_format=layout)

    def decoding(module: AutoencoderKLFlux2, latents: Tensor) -> Tensor:
        return module.decode(latents, return_dict=False)[0]

    z = torch.randn(1, 32, side // 8, side // 8, device="cuda").to(dtype)
    if patched:
        ours = partial(decoding, accelerate_vae(converted(dtype)), z)
    else:
        ours = partial(VaeDecoder.from_state_dict(vae.state_dict(), dtype=dtype).decode, z)
    layouts = [torch.channels_last] * (dtype != FLOAT32) + [torch.contiguous_format] * (
        not compiled
    )
    peer = torch.compile(decoding) if compiled else decoding
    theirs = [
        partial(peer, converted(dtype, each), z.contiguous(memory_format=each)) for each in layouts
    ]

    wider = torch.float64 if dtype == FLOAT32 else FLOAT32
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        exact = decoding(converted(wider), z.to(wider))
    error, peer_error = (
        float((work() - exact).norm() / exact.norm()) for work in (ours, theirs[0])
    )
    if not error <= peer_error * (8 if dtype == FLOAT32 else 1):
        raise RuntimeError(f"{kind} at {side} has an error of {error}, and diffusers {peer_error}.")

    ms, *peer_times = call_ms(
        ours, *theirs, rounds=3, calls=3 if side <= 1024 and dtype != FLOAT32 else 1
    )
    case = f"decode {kind} {side} {str(dtype).removeprefix('torch.')}"
    return {
        "case": case + ", through accelerate_vae" * patched,
        "ms": ms,
        "peer": "diffusers" + " with torch.compile" * compiled + " (TF32 off)" * (dtype == FLOAT32),
        "peer_ms": min(peer_times),
        "error": error,
        "peer_error": peer_error,
        "gib": peak_gib(ours),
        "peer_gib": min(map(peak_gib, theirs)),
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
