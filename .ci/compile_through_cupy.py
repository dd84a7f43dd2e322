"""Compiles kernels as the product does, through CuPy, with whichever NVRTC that has loaded.

Early versions refuse options and code that later ones take. One kernel of each folder is compiled
for each card that the version knows, and with --full every kernel. This needs no GPU.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

from cupy.cuda import nvrtc
from sampling import declared_kernels, limits_of

from cukern._runtime.cuda.nvrtc import compile_cubin, nvrtc_options
from cukern._runtime.cuda.setup import card_problem
from cukern._runtime.device import SHARED_BYTES
from cukern._runtime.kernel import Specialization


def compile_for(kernel: Specialization, capability: int) -> None:
    compile_cubin(kernel.program, nvrtc_options(capability))


def main() -> None:
    kernels = [next(iter(kernel.specializations.values())) for kernel in declared_kernels()]
    kernels.sort(key=lambda kernel: len(kernel.program.source))  # The longest has the most in it.
    jobs = []
    for card in (card for card in SHARED_BYTES if not card_problem(card)):
        used = [kernel for kernel in kernels if kernel.shared_bytes(limits_of(card)) is not None]
        longest = {kernel.path.parent: kernel for kernel in used}.values()
        jobs += [(each, card) for each in (used if "--full" in sys.argv else longest)]
    compile_for(*jobs[0])  # Alone, because NVRTC sets itself up on first use.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda job: compile_for(*job), jobs[1:]))
    print("NVRTC {}.{} compiled {} kernels".format(*nvrtc.getVersion(), len(jobs)))


if __name__ == "__main__":
    main()
