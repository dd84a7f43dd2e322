"""Checks of images, and of the options that have a value for each of their axes."""

from typing import Any, NamedTuple

from .._layers.checks import MAX_AXIS, check_axes, check_choice, check_integer, check_per_axis
from .._runtime import Shape

Pair = tuple[int, int]

LAYOUTS_2D, LAYOUTS_3D = ("NCHW", "NHWC"), ("NCDHW", "NDHWC")


class Images(NamedTuple):
    """A tensor's shape, read as a batch of images."""

    batch: int
    channels: int
    height: int
    width: int
    channels_last: bool
    batched: bool = True
    #: The number of frames in each image, if they are volumes or clips.
    depth: int | None = None

    @property
    def sides(self) -> Shape:
        plane = self.height, self.width
        return plane if self.depth is None else (self.depth, *plane)

    @property
    def shape(self) -> Shape:
        image = (*self.sides, self.channels) if self.channels_last else (self.channels, *self.sides)
        return (self.batch, *image) if self.batched else image


def check_images(shape: Shape, layout: str) -> Images:
    if not (batched := len(shape) == len(layout)) and len(shape) != len(layout) - 1:
        axes = ", ".join(layout)
        raise ValueError(f"x must have the axes ({axes}) or ({axes[3:]}), got shape {shape}.")
    check_axes(shape[batched:], "x")
    sizes = {"N": 1, **dict(zip(reversed(layout), reversed(shape), strict=False))}
    batch, channels, height, width = (sizes[axis] for axis in "NCHW")
    return Images(batch, channels, height, width, layout[-1] == "C", batched, sizes.get("D"))


def check_layout(layout: Any) -> str:
    return check_choice(layout, "layout", LAYOUTS_2D)


def check_counts(value: Any, name: str, axes: int, least: int = 1) -> Shape:
    """Return an integer for each axis, from that or from one for all."""
    if type(value) is int and least <= value <= MAX_AXIS:
        return (value,) * axes
    if isinstance(value, tuple | list) and len(value) == 1:  # As PyTorch allows.
        value = value[0]
    counts: Shape = check_per_axis(
        value, name, axes, lambda each, _: check_integer(each, name, least)
    )
    return counts


def check_pair(value: Any, name: str, least: int = 1) -> Pair:
    """Return an integer, or a pair of them, as (height, width)."""
    height, width = check_counts(value, name, 2, least)
    return height, width
