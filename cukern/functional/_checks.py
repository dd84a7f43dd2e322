"""Checks of the options and shapes that several functions take."""

import math
import numbers
import operator
from typing import Any, NamedTuple

from .._runtime import Array, Shape

#: Kernels count along one axis in 32 bits, with room to spare. Whole tensors may be larger.
MAX_AXIS = 2**30 - 1

Pair = tuple[int, int]


class Images(NamedTuple):
    """A tensor's shape, read as a batch of images."""

    batch: int
    channels: int
    height: int
    width: int
    channels_last: bool
    batched: bool = True

    @property
    def shape(self) -> Shape:
        plane = self.height, self.width
        image = (*plane, self.channels) if self.channels_last else (self.channels, *plane)
        return (self.batch, *image) if self.batched else image


def check_images(shape: Shape, layout: str) -> Images:
    if len(shape) not in (3, 4):
        axes = ", ".join(layout)
        raise ValueError(f"x must have the axes ({axes}) or ({axes[3:]}), got shape {shape}.")
    check_axes(shape[-3:], "x")
    sizes = {"N": 1, **dict(zip(reversed(layout), reversed(shape), strict=False))}
    return Images(sizes["N"], sizes["C"], sizes["H"], sizes["W"], layout == "NHWC", len(shape) == 4)


def check_axes(sizes: Shape, name: str) -> None:
    if max(sizes) > MAX_AXIS:
        raise ValueError(f"{name} has an axis of {max(sizes):,}, but the limit is {MAX_AXIS:,}.")


def check_layout(layout: Any) -> str:
    return check_choice(layout, "layout", ("NCHW", "NHWC"))


def check_choice(value: Any, name: str, choices: tuple[str, ...]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")


def check_integer(value: Any, name: str, least: int = 1) -> int:
    if type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            raise TypeError(f"{name} must be an integer, got {value!r}.")
        value = operator.index(value)
    if not least <= value <= MAX_AXIS:
        raise ValueError(f"{name} must be from {least} to {MAX_AXIS:,}, got {value}.")
    return int(value)


def check_pair(value: Any, name: str, least: int = 1) -> Pair:
    """Return an integer, or a pair of them, as (down, across)."""
    if type(value) is int and least <= value <= MAX_AXIS:
        return value, value
    if not isinstance(value, (tuple, list)):
        value = check_integer(value, name, least)
        return value, value
    if len(value) not in (1, 2):
        raise ValueError(f"{name} must be an integer or a pair of integers, got {value!r}.")
    return check_integer(value[0], name, least), check_integer(value[-1], name, least)


def check_real(value: Any, name: str, least: float = -math.inf) -> float:
    if type(value) is not float and (
        isinstance(value, bool) or not isinstance(value, numbers.Real)
    ):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    if not math.isfinite(value) or value < least:
        bound = f" and at least {least:g}" if math.isfinite(least) else ""
        raise ValueError(f"{name} must be finite{bound}, got {value}.")
    return float(value)


def check_per_channel(values: Array | None, name: str, count: int) -> None:
    if values is not None and values.shape != (count,):
        raise ValueError(f"{name} must have shape ({count},), got {values.shape}.")
