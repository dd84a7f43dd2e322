"""Checks of images, and of the options that have a value for each of their axes."""

from typing import Any, NamedTuple

from .._layers.checks import MAX_AXIS, check_axes, check_choice, check_integer, check_per_axis
from .._runtime import Shape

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


def check_layout(layout: Any) -> str:
    return check_choice(layout, "layout", ("NCHW", "NHWC"))


def check_pair(value: Any, name: str, least: int = 1) -> Pair:
    """Return an integer, or a pair of them, as (height, width)."""
    if type(value) is int and least <= value <= MAX_AXIS:
        return value, value
    if isinstance(value, tuple | list) and len(value) == 1:  # As PyTorch allows.
        value = value[0]
    pair: Pair = check_per_axis(value, name, 2, lambda each, _: check_integer(each, name, least))
    return pair
