"""Which cell each tap of a kernel reads."""

import functools
import math
from typing import Any, NamedTuple

from ..._layers.checks import check_integer, check_per_axis, count_outputs
from ..._runtime import cached_plan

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


class Geometry(NamedTuple):
    window: KernelSize
    dilation: Triple = ONES
    axis_order: Triple = XYZ
    axis_sign: Triple = ONES


class Striding(NamedTuple):
    """Where a strided kernel's windows lie."""

    window: KernelSize
    stride: Triple
    padding: Triple
    dilation: Triple
    spatial_shape: Triple | None

    @property
    def out_spatial_shape(self) -> Triple | None:
        if self.spatial_shape is None:
            return None
        x, y, z = (
            count_outputs(size + 2 * padding, taps, stride, dilation)
            for taps, stride, padding, dilation, size in zip(
                *self[:4], self.spatial_shape, strict=True
            )
        )
        return x, y, z


def check_striding(
    kernel_size: Any, stride: Any, padding: Any, dilation: Any, spatial_shape: Any
) -> Striding:
    striding = Striding(
        check_window(kernel_size),
        check_per_axis(stride, "stride", 3, check_integer),
        check_per_axis(padding, "padding", 3, functools.partial(check_integer, least=0)),
        check_per_axis(dilation, "dilation", 3, check_integer),
        None
        if spatial_shape is None
        else check_per_axis(spatial_shape, "spatial_shape", 3, check_integer),
    )
    if min(striding.out_spatial_shape or ONES) < 1:
        raise ValueError(
            f"spatial_shape {striding.spatial_shape} with padding {striding.padding} is smaller"
            f" than a kernel of size {tuple(striding.window)} with dilation {striding.dilation}."
        )
    return striding


def check_geometry(kernel_size: Any, dilation: Any, axis_order: Any, axis_sign: Any) -> Geometry:
    if type(kernel_size) is type(dilation) is int and axis_order is XYZ and axis_sign is ONES:
        return _cube(kernel_size, dilation)
    order = check_per_axis(axis_order, "axis_order", 3, _check_small)
    if sorted(order) != [0, 1, 2]:
        raise ValueError(f"axis_order must be a permutation of (0, 1, 2), got {axis_order!r}.")
    sign = check_per_axis(axis_sign, "axis_sign", 3, _check_small)
    if not {1, -1}.issuperset(sign):
        raise ValueError(f"axis_sign must have 1 or -1 for each axis, got {axis_sign!r}.")
    return Geometry(
        check_window(kernel_size),
        check_per_axis(dilation, "dilation", 3, check_integer),
        order,
        sign,
    )


@cached_plan
def _cube(kernel_size: int, dilation: int) -> Geometry:
    return check_geometry([kernel_size] * 3, dilation, XYZ, ONES)


def check_window(kernel_size: Any, name: str = "kernel_size") -> KernelSize:
    sizes = check_per_axis(kernel_size, name, 3, check_integer)
    if math.prod(sizes) > MAX_TAPS:
        raise ValueError(f"{name} must have at most {MAX_TAPS:,} taps, got {sizes}.")
    return KernelSize(*sizes)


def _check_small(value: Any, name: str) -> int:
    return check_integer(value, name, -MAX_TAPS)
