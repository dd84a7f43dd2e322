"""A pytest plugin for the sanitized run, which fails unless every kernel file was launched.

With --sample, a test function runs only enough cases to take each value of each parameter once.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import Any

import pytest
from sampling import cover, declared_kernels

from cukern._runtime.cpu.device import CpuDevice
from cukern._runtime.device import Launch
from cukern._runtime.source import KERNEL_ROOT, Program

#: The expression of each program that has run. Some are compiled ahead, and then never run.
_launched: set[str] = set()


def pytest_configure() -> None:
    unwatched = CpuDevice.compile

    def compile_watched(device: CpuDevice, program: Program) -> Launch:
        launch = unwatched(device, program)

        def launch_watched(*arguments: int) -> None:
            _launched.add(program.expression)
            launch(*arguments)

        return launch_watched

    CpuDevice.compile = compile_watched


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--sample", action="store_true", help="run a few cases of each test")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[Any]) -> Iterator[None]:
    yield  # By then, each case has its card.
    if config.getoption("--sample"):
        functions = defaultdict(list)
        for item in items:
            functions[item.function].append(item)
        items[:] = [item for cases in functions.values() for item in cover(cases, _parameters)]


def _parameters(item: Any) -> Iterator[object]:
    """Each field of a tile counts as a parameter. The card and the kind of data do not."""
    for name, value in item.callspec.params.items() if hasattr(item, "callspec") else ():
        if name not in ("card", "kind"):
            yield from vars(value).values() if is_dataclass(value) else [value]


def pytest_testnodedown(node: Any) -> None:
    _launched.update(node.workeroutput["launched"])


def pytest_sessionfinish(session: Any) -> None:
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["launched"] = sorted(_launched)
        return
    files = {
        kernel.path
        for kernel in declared_kernels()
        if any(each.program.expression in _launched for each in kernel.specializations.values())
    }
    if missed := set(KERNEL_ROOT.rglob("*.cu")) - files:
        print("\nNo test launched:", *sorted(missed), sep="\n")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
