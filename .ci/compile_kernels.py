"""Compiles the kernels with NVRTC, which needs no GPU, and checks what ptxas says of them.

For Hopper it compiles enough variants of each kernel to take each template argument once. For the
other cards it compiles one variant of each kernel that is hot or whose tiles depend on the card.
"""

import argparse
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

from cuda.bindings import nvrtc
from sampling import cover, declared_kernels, limits_of

from cukern._runtime import Kernel
from cukern._runtime.cuda.nvrtc import nvrtc_options
from cukern._runtime.device import SHARED_BYTES
from cukern._runtime.kernel import Specialization

#: ptxas says that it serialized wgmma, injected a wait, or ignored setmaxnreg.
SLOWED = re.compile(r"C75\d\d")
#: The bytes of local memory that a thread of a hot kernel may take on cards without setmaxnreg.
#: ptxas spills a few registers there so as to load further ahead, even where the rest would fit.
TOLERATED_SPILL = 128


def dynamic_shared(kernel: Specialization, capability: int) -> int | None:
    """Return None if this card never runs the kernel."""
    return kernel.shared_bytes(limits_of(capability))


def compile_kernel(kernel: Specialization, capability: int) -> tuple[bytes, str]:
    """Return the binary, which is empty on failure, and the log."""
    options = [*nvrtc_options(capability), "--ptxas-options=-v"]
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

    shared = most(r"(\d+) bytes smem") + (dynamic_shared(kernel, capability) or 0)
    spilled = most(r"(\d+) bytes stack")
    faults = {
        "does not compile": not binary,
        "needs too much shared memory": shared > SHARED_BYTES[capability],
        "spills": kernel.kernel.hot and spilled > (0 if capability == 90 else TOLERATED_SPILL),
        "is slowed down by ptxas": SLOWED.search(log),
    }
    found = [fault for fault, present in faults.items() if present]
    registers = most(r"Used (\d+) registers")
    line = (
        f"sm_{capability:<4}{kernel.program.expression:48}{registers:4} registers{shared:7} shared"
    )
    print(f"{line}  {', '.join(found).upper()}\n{log}" if found else line, flush=True)
    return not found


def jobs_for(kernel: Kernel, *, full: bool) -> list[tuple[Specialization, int]]:
    variants = list(kernel.specializations.values())
    jobs = [(each, 90) for each in (variants if full else cover(variants, lambda it: it.variant))]
    if full or kernel.shared or kernel.hot:
        for capability in SHARED_BYTES.keys() - {90}:
            used = [each for each in variants if dynamic_shared(each, capability) is not None]
            jobs += [(each, capability) for each in (used if full and kernel.hot else used[-1:])]
    return jobs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="every variant, and every card")
    parser.add_argument("names", nargs="*", help="compile only these kernels, in full")
    asked = parser.parse_args()
    kernels = {kernel.name: kernel for kernel in declared_kernels()}
    if unknown := set(asked.names) - kernels.keys():
        parser.error(f"no kernel is named {', '.join(unknown)}")
    full = asked.full or bool(asked.names)
    jobs = [job for name in asked.names or kernels for job in jobs_for(kernels[name], full=full)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda job: check(*job), jobs))
    print(f"kernels: {sum(results)} passed, {results.count(False)} failed")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
