"""cukern.functional against PyTorch and cuDNN. docs/performance.md gives the method."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cupy
import numpy as np
import scipy.signal
import torch
import torch.nn.functional as F
from torch import Tensor

from cukern import functional

from .report.records import Row
from .timing import device_ms, host_us, median_ms

PEERS = ("torch", "scipy")

FLOAT32, BFLOAT16 = torch.float32, torch.bfloat16
TOLERANCES = {FLOAT32: 2e-6, BFLOAT16: 8e-3}
#: Our layout for each dtype. The peer runs in both, and its better time counts.
LAYOUTS = {FLOAT32: "NCHW", BFLOAT16: "NHWC"}
FORMATS = torch.contiguous_format, torch.channels_last
#: Input channels, output channels, the side of the image and that of the kernel.
CONVOLUTIONS = {
    FLOAT32: [
        (192, 192, 512, 3),
        (96, 96, 512, 3),
        (384, 384, 64, 3),
        (128, 128, 1024, 3),
        (256, 128, 1024, 1),
    ],
    BFLOAT16: [
        (192, 192, 512, 3),
        (512, 512, 256, 3),
        (128, 128, 1024, 3),
        (128, 3, 1024, 3),
        (256, 128, 1024, 1),
    ],
}


def run() -> Iterator[Row]:
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    for dtype, shapes in CONVOLUTIONS.items():
        for shape in shapes:
            yield convolution(*shape, dtype)
    yield depthwise(128, 512, 7)
    yield from image_filter(4096, 15)
    for dtype in LAYOUTS:
        yield group_norm(128, 1024, dtype)
    yield silu(128, 1024)
    yield upsample(128, 1024)
    for dtype in reversed(LAYOUTS):
        yield attention(16384, 512, dtype)
    yield many_heads(32, 4096, 128)
    yield from small_calls()


def randn(*shape: int, dtype: torch.dtype = FLOAT32, scale: float = 1.0) -> Tensor:
    return (scale * torch.randn(shape, device="cuda")).to(dtype)


def name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def in_layout(x: Tensor) -> Tensor:
    return x if LAYOUTS[x.dtype] == "NCHW" else x.movedim(1, -1).contiguous()


def in_both_formats(
    function: Callable[..., Tensor], *tensors: Tensor
) -> list[Callable[[], Tensor]]:
    return [
        partial(function, *(tensor.contiguous(memory_format=each) for tensor in tensors))
        for each in FORMATS
    ]


def error(result: Tensor, exact: Tensor) -> float:
    return float((result.double() - exact).norm() / exact.norm())


def compare(
    case: str,
    ours: Callable[[], Tensor],
    exact: Tensor,
    peer: str,
    ways: list[Callable[[], Tensor]],
) -> Row:
    """Check our result, then time it in turn with each way of running the peer."""
    result = ours()
    found = error(result.movedim(-1, 1) if result.shape != exact.shape else result, exact)
    if not found <= TOLERANCES[result.dtype]:
        raise AssertionError(f"{case} has an error of {found:.1e}.")
    ms, *others = device_ms(ours, *ways)
    return {"case": case, "ms": ms, "peer": peer, "peer_ms": min(others), "error": found}


def convolution(channels: int, filters: int, side: int, taps: int, dtype: torch.dtype) -> Row:
    x, bias = randn(1, channels, side, side, dtype=dtype), randn(filters, dtype=dtype)
    weight = randn(filters, channels, taps, taps, dtype=dtype, scale=channels**-0.5 / taps)
    exact = F.conv2d(x.double(), weight.double(), bias.double(), padding="same")
    laid_out, options = in_layout(x), {"padding": taps // 2, "layout": LAYOUTS[dtype]}
    ours = partial(
        functional.conv2d, laid_out, functional.pack_conv2d_weight(weight), bias, **options
    )
    # PyTorch adds a bias in a second kernel, which would be much of a 16-bit convolution's time.
    peer, peer_bias = (
        ("torch (TF32 off)", bias) if dtype == FLOAT32 else ("cuDNN without the bias", None)
    )
    ways = in_both_formats(partial(F.conv2d, bias=peer_bias, padding=taps // 2), x, weight)
    row = compare(
        f"conv{taps}x{taps} {channels}>{filters} at {side} {name(dtype)}", ours, exact, peer, ways
    )

    matrix = weight.movedim(1, -1).reshape(filters, -1).contiguous()
    (row["im2col_ms"],) = device_ms(
        lambda: functional.linear(functional.im2col(laid_out, taps, **options), matrix, bias)
    )
    if dtype == FLOAT32:
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=True):
            row |= {"tf32_ms": min(device_ms(*ways)), "tf32_error": error(ways[1](), exact)}
    return row


def depthwise(channels: int, side: int, taps: int) -> Row:
    x, weight = randn(1, channels, side, side), randn(channels, 1, taps, taps)
    peer = partial(F.conv2d, padding=taps // 2, groups=channels)
    packed = functional.pack_conv2d_weight(weight, groups=channels)
    return compare(
        f"depthwise {taps}x{taps} {channels} at {side} float32",
        partial(functional.conv2d, x, packed, padding="same"),
        peer(x.double(), weight.double()),
        "torch (TF32 off)",
        in_both_formats(peer, x, weight),
    )


def image_filter(side: int, taps: int) -> Iterator[Row]:
    x, weight = randn(1, 1, side, side), randn(1, 1, taps, taps)
    ours, peer = (partial(each.conv2d, padding=taps // 2) for each in (functional, F))
    case, exact = f"filter {taps}x{taps} at {side} float32", peer(x.double(), weight.double())
    ways = in_both_formats(peer, x, weight)
    yield compare(case, partial(ours, x, weight), exact, "torch (TF32 off)", ways)

    image, kernel = x.cpu().numpy(), weight.cpu().numpy()
    yield {
        "case": f"{case}, from and to NumPy",
        "ms": median_ms(partial(ours, image, kernel)),
        "peer": "scipy.signal.oaconvolve",
        "peer_ms": median_ms(partial(scipy.signal.oaconvolve, image[0, 0], kernel[0, 0], "same")),
        "error": error(torch.from_numpy(ours(image, kernel)), exact.cpu()),
    }


def group_norm(channels: int, side: int, dtype: torch.dtype) -> Row:
    def peer(x: Tensor) -> Tensor:
        return F.silu(F.group_norm(x, 32, weight.to(x.dtype), bias.to(x.dtype), 1e-6))

    x = randn(1, channels, side, side, dtype=dtype)
    weight, bias = randn(channels, dtype=dtype), randn(channels, dtype=dtype)
    options = {"activation": "silu", "layout": LAYOUTS[dtype]}
    ours = partial(functional.group_norm, in_layout(x), 32, weight, bias, 1e-6, **options)
    case = f"group_norm+silu {channels} at {side} {name(dtype)}"
    return compare(case, ours, peer(x.double()), "torch", in_both_formats(peer, x))


def silu(channels: int, side: int) -> Row:
    x, case = randn(1, channels, side, side), f"silu {channels} at {side} float32"
    ways = in_both_formats(F.silu, x)
    return compare(case, partial(functional.silu, x), F.silu(x.double()), "torch", ways)


def upsample(channels: int, side: int) -> Row:
    x, case = randn(1, channels, side, side), f"upsample {channels} at {side} float32"
    ours, peer = partial(functional.upsample_nearest, x), partial(F.interpolate, scale_factor=2.0)
    return compare(case, ours, peer(x.double()), "torch", in_both_formats(peer, x))


def plain_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return ((query * query.shape[-1] ** -0.5) @ key.mT).softmax(-1) @ value


def attention(tokens: int, width: int, dtype: torch.dtype) -> Row:
    arrays = randn(3, 1, 1, tokens, width, dtype=dtype)
    return compare(
        f"attention {tokens}x{width} {name(dtype)}",
        partial(functional.attention, *arrays),
        plain_attention(*arrays.double()),
        "torch matmul + softmax + matmul",
        [partial(plain_attention, *arrays)],
    )


def many_heads(heads: int, tokens: int, width: int) -> Row:
    arrays = randn(3, 1, heads, tokens, width, dtype=BFLOAT16)
    return compare(
        f"attention {heads} heads of {tokens}x{width} bfloat16",
        partial(functional.attention, *arrays),
        plain_attention(*arrays.double()),
        "scaled_dot_product_attention",
        [partial(F.scaled_dot_product_attention, *arrays)],
    )


def small_calls() -> Iterator[Row]:
    def calls(x: Any, weight: Any, matrix: Any, bias: Any) -> dict[str, Callable[[], object]]:
        packed = functional.pack_conv2d_weight(weight)
        return {
            "conv2d, packed": lambda: functional.conv2d(x, packed, bias, padding=1),
            "conv2d": lambda: functional.conv2d(x, weight, bias, padding=1),
            "group_norm": lambda: functional.group_norm(x, 4, bias, bias),
            "silu": lambda: functional.silu(x),
            "upsample_nearest": lambda: functional.upsample_nearest(x),
            "im2col": lambda: functional.im2col(x, 3),
            "linear": lambda: functional.linear(x, matrix, bias),
            "attention": lambda: functional.attention(x, x, x),
        }

    tensors = randn(1, 16, 16, 16), randn(16, 16, 3, 3), randn(16, 16), randn(16)
    on_torch, on_cupy = calls(*tensors), calls(*map(cupy.from_dlpack, tensors))
    samples = np.reshape(host_us(*on_torch.values(), *on_cupy.values()), (2, len(on_torch), -1))
    for case, (torch_us, cupy_us) in zip(on_torch, samples.swapaxes(0, 1), strict=True):
        yield {
            "case": case,
            "ms": np.median(torch_us) / 1e3,
            "torch_us": np.median(torch_us),
            "best_torch_us": torch_us.min(),
            "cupy_us": np.median(cupy_us),
            "best_cupy_us": cupy_us.min(),
        }
