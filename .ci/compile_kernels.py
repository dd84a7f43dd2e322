"""Compiles the kernels with NVRTC, which needs no GPU, and checks what ptxas says of them.

Every specialization is compiled for Hopper, and one of each file for the other cards.
"""

import math
import os
import re
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from cuda.bindings import nvrtc

import cukern  # noqa: F401  (declares the kernels)
from cukern._linalg.tiling import tile_block, tile_bytes
from cukern._runtime import Kernel, Limits
from cukern._runtime.cuda.nvrtc import best_level, nvrtc_options
from cukern._runtime.device import SHARED_BYTES
from cukern._runtime.kernel import Specialization, Variant
from cukern._runtime.source import KERNEL_ROOT
from cukern.cluster._launch.tiling import choose_tiling
from cukern.functional._attention.launch import (
    Heads,
    choose_stages,
    choose_width,
    narrow_stages,
    narrow_width,
)
from cukern.functional._conv.tiling import ConvTile
from cukern.sparse._conv.parameter_gradients import GradientTile
from cukern.sparse._conv.tiling import SparseTile
from cukern.vae._graph.launch import tile_for

#: On Hopper these must keep everything in registers.
HOT = {
    "screen",
    "flag_trials",
    "recheck",
    "move_rows",
    "pack",
    "conv",
    "chunk_moments",
    "normalize",
    "narrow_attention",
    "tiled_product",
    "float64_product",
    "hals_sweep",
    "gather_conv",
    "weight_gradient",
    "decoder_conv",
    "find_neighbors",
    "tile_table",
    "assign_problems",
}
#: ptxas says that it serialized wgmma, injected a wait, or ignored setmaxnreg.
SLOWED = re.compile(r"C75\d\d")


def screen_bytes(variant: Variant, limits: Limits, counts: tuple[int, ...]) -> list[int]:
    chosen = (choose_tiling(steps, count, limits) for steps in range(1, 800) for count in counts)
    return [tiling.shared_bytes for tiling in chosen if tiling.variant == variant]


def conv_bytes(variant: Variant, limits: Limits, kind: Callable = ConvTile) -> list[int]:
    tile = kind(*variant[1:])
    return [tile.shared_bytes(limits)] if tile.stages(limits) > 1 else []


def attention_bytes(variant: Variant, limits: Limits) -> list[int]:
    _, width, segmented = variant
    if choose_width(width, segmented, limits) != width:
        return []
    return [
        choose_stages(head_dim, width, np.dtype("f4"), limits).nbytes for head_dim in range(800)
    ]


def narrow_attention_bytes(variant: Variant, limits: Limits) -> list[int]:
    _, width = variant
    is_used = narrow_width(Heads(0, 1, 1, 1, 1, width, width), np.dtype("f2"), limits)
    return [narrow_stages(width, limits).nbytes] if is_used else []


def gradient_bytes(variant: Variant, limits: Limits) -> list[int]:
    tile = GradientTile(*variant[1:])
    is_used = tile == GradientTile.choose(tile.width, limits)
    return [tile.shared_bytes(4 if variant[0] == "float" else 2, limits)] if is_used else []


def product_bytes(variant: Variant, limits: Limits, dtype: np.dtype) -> list[int]:
    width = math.prod(variant)
    return [tile_bytes(width, dtype)] if tile_block(width, dtype, limits).columns == width else []


#: For kernels whose tiles depend on the card, the dynamic shared memory of each possible launch.
LAUNCHES = {
    "screen": partial(screen_bytes, counts=(16, 64, 128, 1000)),
    "flag_trials": partial(screen_bytes, counts=(16,)),
    "conv": conv_bytes,
    "gather_conv": partial(conv_bytes, kind=SparseTile),
    "decoder_conv": partial(conv_bytes, kind=tile_for),
    "attention": attention_bytes,
    "narrow_attention": narrow_attention_bytes,
    "tiled_product": partial(product_bytes, dtype=np.dtype("f4")),
    "float64_product": partial(product_bytes, dtype=np.dtype("f8")),
    "weight_gradient": gradient_bytes,
}


def launches(kernel: Specialization, capability: int) -> list[int]:
    """Return each launch's dynamic shared memory. A card never runs a kernel that has none."""
    limits = Limits(1, SHARED_BYTES[capability], has_setmaxnreg=capability == 90)
    return LAUNCHES[kernel.name](kernel.variant, limits) if kernel.name in LAUNCHES else [0]


def compile_kernel(kernel: Specialization, capability: int) -> tuple[bytes, str]:
    """Return the binary, which is empty on failure, and the log."""
    options = [*nvrtc_options(capability, best_level(capability)), "--ptxas-options=-v"]
    source, name = kernel.program.source.encode(), kernel.path.name.encode()
    _, program = nvrtc.nvrtcCreateProgram(source, name, 0, [], [])
    nvrtc.nvrtcAddNameExpression(program, kernel.program.expression.encode())
    (status,) = nvrtc.nvrtcCompileProgram(
        program, len(options), [item.encode() for item in options]
    )
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    binary = bytearray(0 if status else nvrtc.nvrtcGetCUBINSize(program)[1])
    if binary:
        nvrtc.nvrtcGetCUBIN(program, binary)
    nvrtc.nvrtcDestroyProgram(program)
    return bytes(binary), log.decode().rstrip("\0")


def check(kernel: Specialization, capability: int) -> bool:
    binary, log = compile_kernel(kernel, capability)

    def most(pattern: str) -> int:
        return max(map(int, re.findall(pattern, log)), default=0)

    shared = most(r"(\d+) bytes smem") + max(launches(kernel, capability), default=0)
    spilled = most(r"(\d+) bytes (?:spill|stack)")
    faults = {
        "does not compile": not binary,
        "needs too much shared memory": shared > SHARED_BYTES[capability],
        "spills": capability == 90 and kernel.name in HOT and spilled,
        "is slowed down by ptxas": SLOWED.search(log),
    }
    found = [fault for fault, present in faults.items() if present]
    registers = most(r"Used (\d+) registers")
    line = (
        f"sm_{capability:<4}{kernel.program.expression:48}{registers:4} registers{shared:7} shared"
    )
    print(f"{line}  {', '.join(found).upper()}\n{log}" if found else line, flush=True)
    return not found


def main() -> int:
    kernels = [each for kernel in Kernel.declared for each in kernel.specializations.values()]
    if undeclared := set(KERNEL_ROOT.rglob("*.cu")) - {kernel.path for kernel in kernels}:
        print(f"No Kernel declares {sorted(undeclared)}.")
        return 1
    jobs = [(kernel, 90) for kernel in kernels]
    for capability in SHARED_BYTES.keys() - {90}:
        by_file = {kernel.path: kernel for kernel in kernels if launches(kernel, capability)}
        jobs += [(kernel, capability) for kernel in by_file.values()]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda job: check(*job), jobs))
    print(f"kernels: {sum(results)} passed, {results.count(False)} failed")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
