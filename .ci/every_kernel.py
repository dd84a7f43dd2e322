"""A pytest plugin for the sanitized run, which fails unless every kernel file was launched.

With --sample, a test function runs only enough cases to take each value of each parameter once.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import Any

import pytest
from sampling import cover

from cukern._runtime import Kernel
from cukern._runtime.source import KERNEL_ROOT

_launched: set[str] = set()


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
    _launched.update(
        str(kernel.path)
        for kernel in Kernel.declared
        if any(each.is_compiled for each in kernel.specializations.values())
    )
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["launched"] = sorted(_launched)
    elif missed := set(map(str, KERNEL_ROOT.rglob("*.cu"))) - _launched:
        print("\nNo test launched:", *sorted(missed), sep="\n")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
