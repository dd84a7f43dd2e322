"""Puts a convolution's weight in the order that its kernel reads."""

import functools
from dataclasses import dataclass
from typing import NamedTuple, NoReturn, Self

from .._runtime import Array, Bound, Device, DType, Kernel, Shape
from .._runtime.signature import c_name
from ._checks import Pair, check_axes
from ._panels import PACKED, REALS, THREADS, TILE_REALS, Packing, count_units, shuffled_run
from ._tiling import choose_width, is_direct

_PACK = Kernel("functional/pack_weight.cu", "pack_weight", TILE_REALS)
_REORDER = Kernel("functional/reorder_weight.cu", "reorder_weight", REALS)


class Filters(NamedTuple):
    """All that a launch needs to know of a packed weight. Counts are those of one group."""

    dtype: DType
    groups: int
    filters: int
    channels: int
    taps: Pair
    direct: bool
    width: int


class Packer(NamedTuple):
    """``launch(stream, weight, packed)`` fills an array of this shape and dtype."""

    filters: Filters
    shape: Shape
    dtype: DType
    launch: Bound


@dataclass(frozen=True, eq=False, repr=False)
class PackedWeight:
    """A weight that `pack_conv2d_weight` has prepared. It does not follow later changes to the
    array that it came from, and is good only on its device and in its process.
    """

    _filters: Filters
    _values: Array

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """The weight's shape, as (out channels, in channels per group, height, width)."""
        filters = self._filters
        return filters.groups * filters.filters, filters.channels, *filters.taps

    @property
    def dtype(self) -> DType:
        return self._filters.dtype

    @property
    def groups(self) -> int:
        return self._filters.groups

    def __repr__(self) -> str:
        return (
            f"PackedWeight(shape={self.shape}, dtype={self.dtype}, groups={self.groups},"
            f" device={self._values.device!r})"
        )

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("A packed weight cannot be pickled. Store the weight, and pack it again.")


@functools.lru_cache(maxsize=1024)
def plan_packing(device: Device, shape: Shape, dtype: DType, groups: int, layout: str) -> Packer:
    if len(shape) != 4:
        raise ValueError(f"weight must have the axes ({', '.join(layout)}), got shape {shape}.")
    sizes = dict(zip(layout, shape, strict=True))
    outputs, channels, taps = sizes["O"], sizes["I"], sizes["H"] * sizes["W"]
    check_axes((outputs, channels, taps), "weight")
    if not taps:
        raise ValueError(f"weight must be at least 1x1, got shape {shape} in layout {layout}.")
    if outputs % groups:
        raise ValueError(f"groups={groups} must divide the weight's {outputs} output channels.")

    direct = is_direct(channels, taps, dtype)
    width = choose_width(outputs // groups, direct, device.limits)
    packing = Packing(
        matrices=groups,
        rows=outputs // groups,
        row_step=channels * taps,
        taps=taps,
        tap_step=1 if layout == "OIHW" else channels,
        depth=channels,
        depth_step=taps if layout == "OIHW" else 1,
        width=width,
        units=channels if direct else count_units(channels, dtype),
        run=shuffled_run(width, dtype),
    )
    kernel = (_REORDER if direct else _PACK)[c_name(dtype)]
    launch = kernel.bind(device, device.limits.blocks(packing.items, THREADS), THREADS, packing)
    filters = Filters(
        dtype, groups, packing.rows, channels, (sizes["H"], sizes["W"]), direct, width
    )
    if direct:
        return Packer(filters, (packing.items,), dtype, launch)
    return Packer(filters, (packing.size,), PACKED, launch)
