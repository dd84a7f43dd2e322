"""Runs each op that needs no torch, and prints a digest of its results and what has been loaded.

The ops run in eight threads, which therefore set the device and the compiler up together.

Usage: python -m contract.digests
"""

import hashlib
import importlib.util
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def digest(results):
    from contract.op import on_host

    return hashlib.sha256(
        b"".join(each.tobytes() for each in on_host(results).values())
    ).hexdigest()


def hide_cutensor():
    """Importing CuPy looks for it, and loads cuBLASLt for it first if that is installed."""
    if importlib.util.find_spec("cupy"):
        from cuda import pathfinder

        def load(name, usual=pathfinder.load_nvidia_dynamic_lib):
            if name == "cutensor":
                raise pathfinder.DynamicLibNotFoundError(name)
            return usual(name)

        pathfinder.load_nvidia_dynamic_lib = load


def main():
    hide_cutensor()
    import public_api

    public_api.HAS_TORCH = False
    from contract.ops import OPS

    with ThreadPoolExecutor(8) as pool:
        digests = dict(pool.map(lambda kind: (repr(kind), digest(kind().results())), reversed(OPS)))
    mapped = {
        Path(line.split()[-1]).name for line in Path("/proc/self/maps").read_text().splitlines()
    }
    print(json.dumps({"digests": digests, "modules": list(sys.modules), "mapped": list(mapped)}))


if __name__ == "__main__":
    main()
