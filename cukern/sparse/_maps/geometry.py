"""Which cell each tap of a kernel reads."""

import functools
import math
from typing import Any, NamedTuple

from ..._layers.checks import MAX_AXIS, check_integer, check_per_axis, count_outputs
from ..._runtime import Shape, cached_plan

Triple = tuple[int, int, int]

MAX_TAPS = 2**20
XYZ, ONES = (0, 1, 2), (1, 1, 1)


class KernelSize(NamedTuple):
    """A kernel's size."""

    depth: int
    height: int
    width: int

    @property
    def taps(self) -> int:
        return self.depth * self.height * self.width

    @property
    def center(self) -> int:
        """The number of the tap that reads the output's own cell."""
        return (self.depth // 2 * self.height + self.height // 2) * self.width + self.width // 2


class Geometry(NamedTuple):
    """A kernel of fewer than three axes is a 3-D one whose first axes have one tap."""

    window: KernelSize
    dilation: Triple = ONES
    axis_order: Triple = XYZ
    axis_sign: Triple = ONES
    ndim: int = 3

    @property
    def mirrored(self) -> "Geometry":
        """Each tap's offset points the other way."""
        d, h, w = self.axis_sign
        return self._replace(axis_sign=(-d, -h, -w))


POINTWISE = Geometry(KernelSize(*ONES))


class Striding(NamedTuple):
    """Where a strided kernel's windows lie. Only the two shapes are not padded to three axes."""

    window: KernelSize
    stride: Triple
    padding: Triple
    dilation: Triple
    ndim: int
    transposed: bool = False
    spatial_shape: Shape | None = None
    out_spatial_shape: Shape | None = None

    def within(self, spatial_shape: Any, output_padding: Any = 0) -> "Striding":
        """Limit the outputs to those of a dense convolution of a grid of this shape, if any."""
        if spatial_shape is None:
            return self
        shape = check_per_axis(spatial_shape, "spatial_shape", self.ndim, check_integer)
        added = check_per_axis(output_padding, "output_padding", self.ndim, _check_small)
        window, strides, paddings, dilations = (each[-self.ndim :] for each in self[:4])
        out_shape = tuple(
            (size - 1) * stride - 2 * padding + dilation * (taps - 1) + 1 + more
            if self.transposed
            else count_outputs(size + 2 * padding, taps, stride, dilation)
            for size, taps, stride, padding, dilation, more in zip(
                shape, window, strides, paddings, dilations, added, strict=True
            )
        )
        if min(out_shape) < 1:
            problem = "leaves no outputs for" if self.transposed else "is smaller than"
            raise ValueError(
                f"spatial_shape {shape} with padding {paddings} {problem} a kernel of size {window}"
                f" with dilation {dilations}."
            )
        return self._replace(spatial_shape=shape, out_spatial_shape=out_shape)


def check_striding(
    kernel_size: Any, stride: Any, padding: Any, dilation: Any, *, transposed: bool = False
) -> Striding:
    ndim = count_axes(kernel_size)
    return Striding(
        check_window(kernel_size, ndim=ndim),
        check_axes_of(stride, "stride", ndim),
        check_axes_of(padding, "padding", ndim, least=0),
        check_axes_of(dilation, "dilation", ndim),
        ndim,
        transposed,
    )


def check_geometry(kernel_size: Any, dilation: Any, axis_order: Any, axis_sign: Any) -> Geometry:
    if type(kernel_size) is type(dilation) is int and axis_order is XYZ and axis_sign is ONES:
        return _cube(kernel_size, dilation)
    ndim = count_axes(kernel_size)
    order, sign, added = XYZ[:ndim], ONES[:ndim], 3 - ndim
    if axis_order is not XYZ:
        order = check_per_axis(axis_order, "axis_order", ndim, _check_small)
    if sorted(order) != list(range(ndim)):
        raise ValueError(f"axis_order must be a permutation of {XYZ[:ndim]}, got {axis_order!r}.")
    if axis_sign is not ONES:
        sign = check_per_axis(axis_sign, "axis_sign", ndim, _check_small)
    if not {1, -1}.issuperset(sign):
        raise ValueError(f"axis_sign must have 1 or -1 for each axis, got {axis_sign!r}.")
    return Geometry(
        check_window(kernel_size, ndim=ndim),
        check_axes_of(dilation, "dilation", ndim),
        _triple(XYZ[:added] + tuple(axis + added for axis in order)),
        _triple(sign),
        ndim,
    )


@cached_plan
def _cube(kernel_size: int, dilation: int) -> Geometry:
    return check_geometry([kernel_size] * 3, dilation, XYZ, ONES)


def count_axes(kernel_size: Any) -> int:
    """A single size stands for three."""
    sizes = kernel_size.tolist() if hasattr(kernel_size, "tolist") else kernel_size
    return min(max(len(sizes), 1), 3) if isinstance(sizes, tuple | list) else 3


def check_window(kernel_size: Any, name: str = "kernel_size", ndim: int = 3) -> KernelSize:
    sizes = check_axes_of(kernel_size, name, ndim)
    if math.prod(sizes) > MAX_TAPS:
        raise ValueError(f"{name} must have at most {MAX_TAPS:,} taps, got {sizes[-ndim:]}.")
    return KernelSize(*sizes)


def check_axes_of(value: Any, name: str, ndim: int, least: int = 1) -> Triple:
    """Check an integer for each axis. The axes that a kernel lacks get the `least`."""
    check = functools.partial(check_integer, least=least)
    return _triple(check_per_axis(value, name, ndim, check), least)


def _triple(values: tuple[int, ...], fill: int = 1) -> Triple:
    first, second, third = (fill, fill, *values)[-3:]
    return first, second, third


def _check_small(value: Any, name: str) -> int:
    return check_integer(value, name, -MAX_AXIS)
