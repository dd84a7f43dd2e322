"""The shape of a convolution, as the structs of raw_kernels/functional/conv/geometry.cuh."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._layers.checks import MAX_AXIS, check_choice, count_outputs
from ..._runtime import Shape
from .._checks import Images, Pair, check_pair

#: In the order of the kernels' PaddingMode.
PADDING_MODES = ("zeros", "reflect", "replicate", "circular", "symmetric")
MAX_TAPS = 2**24


class ConvOptions(NamedTuple):
    """How the taps move over an image."""

    stride: Pair = (1, 1)
    padding: Pair | str = (0, 0)
    dilation: Pair = (1, 1)
    mode: str = "zeros"


def check_options(stride: Any, padding: Any, dilation: Any, mode: Any = "zeros") -> ConvOptions:
    named = isinstance(padding, str)
    return ConvOptions(
        check_pair(stride, "stride"),
        check_choice(padding, "padding", ("same", "valid"))
        if named
        else check_pair(padding, "padding", 0),
        check_pair(dilation, "dilation"),
        check_choice(mode, "padding_mode", PADDING_MODES),
    )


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


@dataclass(frozen=True)
class Strides:
    image: int
    channel: int
    pixel: int

    @classmethod
    def of(cls, images: Images) -> "Strides":
        pixels, channels = images.height * images.width, images.channels
        return cls(pixels * channels, *((1, channels) if images.channels_last else (pixels, 1)))


@dataclass(frozen=True)
class Convolution:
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
        return self.height.taps * self.width.taps


def lay_out(
    x: Images, taps: Shape, options: ConvOptions, groups: int = 1, filters: int = 1
) -> Convolution:
    """Return the convolution of `x` with `filters` filters in each group."""
    if options.padding == "same" and options.stride != (1, 1):
        raise ValueError(f"padding='same' needs a stride of 1, got {options.stride}.")
    if taps[0] * taps[1] > MAX_TAPS:
        raise ValueError(f"A kernel_size of {taps} has over {MAX_TAPS:,} taps, which is the limit.")
    strides = Strides.of(x)
    height = _axis(0, x.height, strides.pixel * x.width, taps, options)
    width = _axis(1, x.width, strides.pixel, taps, options)
    y = x._replace(channels=groups * filters, height=height.outputs, width=width.outputs)
    channels = x.channels // groups
    return Convolution(height, width, strides, Strides.of(y), x.batch, groups, channels, filters, y)


def _axis(index: int, size: int, input_stride: int, taps: Shape, options: ConvOptions) -> Axis:
    name = ("height", "width")[index]
    stride = options.stride[index]
    dilation = options.dilation[index]
    reach = (taps[index] - 1) * dilation
    if isinstance(options.padding, str):
        added = reach if options.padding == "same" else 0
    else:
        added = 2 * options.padding[index]
    if not reach < size + added <= MAX_AXIS:
        raise ValueError(
            f"x has a {name} of {size + added:,} with its padding, but needs from {reach + 1:,},"
            f" the span of the kernel, to {MAX_AXIS:,}."
        )
    if size == 0 and options.mode != "zeros":
        raise ValueError(f"x has a {name} of 0, but padding_mode={options.mode!r} needs pixels.")
    outputs = count_outputs(size + added, taps[index], stride, dilation)
    mode = PADDING_MODES.index(options.mode)
    return Axis(input_stride, size, outputs, taps[index], stride, dilation, added // 2, mode)
