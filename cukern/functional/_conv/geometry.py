"""The shape of a convolution, as the structs of raw_kernels/functional/conv/geometry.cuh."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._layers.checks import MAX_AXIS, check_choice, check_integer, check_per_axis, count_outputs
from ..._runtime import Shape
from .._checks import Images, Pair, check_counts, check_pair

#: In the order of the kernels' PaddingMode.
PADDING_MODES = ("zeros", "reflect", "replicate", "circular", "symmetric")
MAX_TAPS = 2**24


class ConvOptions(NamedTuple):
    """How the taps move over an image, along each of its two or three axes."""

    stride: Shape = (1, 1)
    #: Before and after.
    padding: tuple[Pair, ...] | str = ((0, 0), (0, 0))
    dilation: Shape = (1, 1)
    mode: str = "zeros"


def check_options(
    stride: Any, padding: Any, dilation: Any, mode: Any = "zeros", axes: int = 2
) -> ConvOptions:
    return ConvOptions(
        check_counts(stride, "stride", axes),
        _check_padding(padding, axes),
        check_counts(dilation, "dilation", axes),
        check_choice(mode, "padding_mode", PADDING_MODES),
    )


def _check_padding(padding: Any, axes: int) -> tuple[Pair, ...] | str:
    if isinstance(padding, str):
        return check_choice(padding, "padding", ("same", "valid"))
    if type(padding) is int:
        return (check_pair(padding, "padding", 0),) * axes
    if isinstance(padding, tuple | list) and len(padding) == 1:  # As PyTorch allows.
        padding = check_integer(padding[0], "padding", 0)
    sides: tuple[Pair, ...] = check_per_axis(padding, "padding", axes, _check_sides)
    return sides


def _check_sides(sides: Any, name: str) -> Pair:
    if isinstance(sides, tuple | list) and len(sides) != 2:
        raise ValueError(f"An axis's {name} must be a number or (before, after), got {sides!r}.")
    return check_pair(sides, name, 0)


@dataclass(frozen=True)
class Axis:
    input_stride: int
    size: int
    outputs: int
    taps: int
    stride: int
    dilation: int
    padding: int
    mode: int


#: The depth of a 2-D convolution.
_FLAT = Axis(0, 1, 1, 1, 1, 1, 0, 0)


@dataclass(frozen=True)
class Strides:
    image: int
    channel: int
    pixel: int

    @classmethod
    def of(cls, images: Images) -> "Strides":
        pixels, channels = math.prod(images.sides), images.channels
        return cls(pixels * channels, *((1, channels) if images.channels_last else (pixels, 1)))


@dataclass(frozen=True)
class Convolution:
    depth: Axis
    height: Axis
    width: Axis
    input: Strides
    output: Strides
    images: int
    groups: int
    channels: int
    filters: int
    result: Images

    @property
    def taps(self) -> int:
        """Those of one depth tap."""
        return self.height.taps * self.width.taps

    @property
    def frames(self) -> int:
        return self.images * self.depth.outputs


def lay_out(
    x: Images, taps: Shape, options: ConvOptions, groups: int = 1, filters: int = 1
) -> Convolution:
    """Return the convolution of `x` with `filters` filters in each group."""
    if options.padding == "same" and max(options.stride) > 1:
        raise ValueError(f"padding='same' needs a stride of 1, got {options.stride}.")
    if math.prod(taps) > MAX_TAPS:
        raise ValueError(f"A kernel_size of {taps} has over {MAX_TAPS:,} taps, which is the limit.")
    height, width = (_axis(x, index, taps, options) for index in (-2, -1))
    y = x._replace(channels=groups * filters, height=height.outputs, width=width.outputs)
    depth = _FLAT
    if x.depth is not None:
        depth = _axis(x, -3, taps, options)
        y = y._replace(depth=depth.outputs)
    strides = Strides.of(x), Strides.of(y)
    return Convolution(
        depth, height, width, *strides, x.batch, groups, x.channels // groups, filters, y
    )


def _axis(x: Images, index: int, taps: Shape, options: ConvOptions) -> Axis:
    """`index` counts from the last axis, as a negative number."""
    name, size = ("depth", "height", "width")[index], x.sides[index]
    input_stride = Strides.of(x).pixel * math.prod(x.sides[index:][1:])
    stride, dilation = options.stride[index], options.dilation[index]
    reach = (taps[index] - 1) * dilation
    if isinstance(options.padding, str):
        added = reach if options.padding == "same" else 0
        before = added // 2
    else:
        before, added = options.padding[index][0], sum(options.padding[index])
    if not reach < size + added <= MAX_AXIS:
        raise ValueError(
            f"x has a {name} of {size + added:,} with its padding, but needs from {reach + 1:,},"
            f" the span of the kernel, to {MAX_AXIS:,}."
        )
    if size == 0 and options.mode != "zeros":
        raise ValueError(f"x has a {name} of 0, but padding_mode={options.mode!r} needs pixels.")
    outputs = count_outputs(size + added, taps[index], stride, dilation)
    mode = PADDING_MODES.index(options.mode)
    return Axis(input_stride, size, outputs, taps[index], stride, dilation, before, mode)
