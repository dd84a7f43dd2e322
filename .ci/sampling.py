"""Lists the kernels, and picks a few of many cases for the checks that cannot afford them all."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable
from typing import TypeVar

import cukern
from cukern._runtime import Kernel, Limits
from cukern._runtime.device import SHARED_BYTES
from cukern._runtime.source import KERNEL_ROOT

Case = TypeVar("Case")


def declared_kernels() -> list[Kernel]:
    """Return every kernel. `import cukern` alone leaves out those that only torch's layers use."""
    for module in pkgutil.walk_packages(cukern.sparse.__path__, "cukern.sparse."):
        importlib.import_module(module.name)
    if undeclared := set(KERNEL_ROOT.rglob("*.cu")) - {kernel.path for kernel in Kernel.declared}:
        raise SystemExit(f"No Kernel declares {sorted(map(str, undeclared))}.")
    return Kernel.declared


def limits_of(capability: int) -> Limits:
    return Limits(1, SHARED_BYTES[capability], capability == 90)


def cover(cases: Iterable[Case], values: Callable[[Case], Iterable[object]]) -> list[Case]:
    """Return some cases, among which each position takes every value that it takes in any."""
    missing = {case: set(enumerate(map(repr, values(case)))) or {None} for case in cases}
    picked = []
    while any(missing.values()):
        picked.append(best := max(missing, key=lambda case: len(missing[case])))
        missing = {case: own - missing[best] for case, own in missing.items()}
    return picked
