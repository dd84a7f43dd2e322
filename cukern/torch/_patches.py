"""Tells whether code that our kernels would stand in for is what its library came with."""

import inspect
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn


def has_global_hooks() -> bool:
    hooks = nn.modules.module
    return bool(hooks._global_forward_hooks or hooks._global_forward_pre_hooks)


def is_original(owner: Any, name: str, value: Any, libraries: Iterable[ModuleType]) -> bool:
    """Go by the file of a function's code, which `functools.wraps` does not disguise."""
    function = getattr(value, "fget", None) or getattr(value, "__func__", value)
    if inspect.isbuiltin(function):
        return function.__name__ == name
    if not inspect.isfunction(function):
        return False
    name = "_wrapped_call_impl" if (owner, name) == (nn.Module, "__call__") else name
    qualified = f"{owner.__name__}.{name}" if isinstance(owner, type) else name
    file = Path(function.__code__.co_filename)
    folders = (Path(inspect.getfile(library)).parent for library in libraries)
    return function.__qualname__ == qualified and any(map(file.is_relative_to, folders))
