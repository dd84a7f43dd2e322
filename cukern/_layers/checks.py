"""Checks of plain options and sizes."""

import math
import numbers
import operator
from collections.abc import Callable
from typing import Any, TypeVar

from .._runtime import Array, Shape

Item = TypeVar("Item")

#: Kernels count along one axis in 32 bits, with room to spare. Whole tensors may be larger.
MAX_AXIS = 2**30 - 1


def check_axes(sizes: Shape, name: str) -> None:
    if max(sizes) > MAX_AXIS:
        raise ValueError(f"{name} has an axis of {max(sizes):,}, but the limit is {MAX_AXIS:,}.")


def check_choice(value: Any, name: str, choices: tuple[str, ...]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")


def check_integer(value: Any, name: str, least: int = 1, most: int = MAX_AXIS) -> int:
    if type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            raise TypeError(f"{name} must be an integer, got {value!r}.")
        value = operator.index(value)
    if not least <= value <= most:
        raise ValueError(f"{name} must be from {least} to {most:,}, got {value}.")
    return int(value)


def check_real(value: Any, name: str, least: float = -math.inf) -> float:
    if type(value) is not float and (
        isinstance(value, bool) or not isinstance(value, numbers.Real)
    ):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    if not math.isfinite(value) or value < least:
        bound = f" and at least {least:g}" if math.isfinite(least) else ""
        raise ValueError(f"{name} must be finite{bound}, got {value}.")
    return float(value)


def check_per_axis(value: Any, name: str, axes: int, check: Callable[[Any, str], Item]) -> Any:
    """Return a tuple with a checked value for each axis, from one for each or one for all."""
    if not isinstance(value, tuple | list):
        if not hasattr(value, "tolist"):
            return (check(value, name),) * axes
        return check_per_axis(value.tolist(), name, axes, check)
    if len(value) != axes:
        raise ValueError(f"{name} must have one value for each of {axes} axes, got {value!r}.")
    return tuple([check(each, name) for each in value])


def count_outputs(padded_size: int, taps: int, stride: int, dilation: int) -> int:
    """Return the number of outputs along one axis."""
    return (padded_size - dilation * (taps - 1) - 1) // stride + 1


def check_per_channel(values: Array | None, name: str, count: int) -> None:
    if values is not None and values.shape != (count,):
        raise ValueError(f"{name} must have shape ({count},), got {values.shape}.")
