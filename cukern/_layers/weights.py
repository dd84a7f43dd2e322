"""Takes a convolution's weight and bias into a call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._runtime import Array, Bound, Call, Device, DType, Shape, SharedMemory, begin_call
from .bound import DeviceBound
from .checks import check_per_channel


class Filters(NamedTuple):
    """All that a launch needs to know of a packed weight. Counts are those of one group."""

    dtype: DType
    groups: int
    filters: int
    channels: int
    taps: Shape
    direct: bool
    width: int


class Packer(NamedTuple):
    """``launch(stream, weight, packed)`` fills an array of this shape and dtype."""

    filters: Filters
    shape: Shape
    dtype: DType
    launch: Bound


@dataclass(frozen=True, eq=False, repr=False)
class PackedWeight(DeviceBound):
    """A weight that is prepared for a convolution. It does not follow later changes to the
    array that it came from, and is good only on its device and in its process.
    """

    _filters: Filters
    _values: Array
    _memory: SharedMemory
    _remedy = "Store the weight, and pack it again."

    @property
    def shape(self) -> Shape:
        """The weight's shape in its convolution's default layout, which is OIHW or ODHWI."""
        filters = self._filters
        if len(filters.taps) == 2:
            return filters.groups * filters.filters, filters.channels, *filters.taps
        return filters.groups * filters.filters, *filters.taps, filters.channels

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


#: Takes the device, and a weight's shape, dtype, groups and layout.
PlanPacking = Callable[[Device, Shape, DType, int, str], Packer]


def pack_to_keep(weight: Any, groups: int, layout: str, plan: PlanPacking) -> PackedWeight:
    with begin_call(weight) as call:
        weight = call.take(weight, "weight")
        packer = plan(call.device, weight.shape, weight.dtype, groups, layout)
        packed = call.empty(packer.shape, packer.dtype)
        packer.launch(call.stream, weight, packed)
        return PackedWeight(packer.filters, packed, call.share(packed))


def plan_for_call(
    call: Call, weight: Array, groups: int, layout: str, plan: PlanPacking
) -> tuple[Filters, Callable[[], Array]]:
    """Also return what packs the weight, for when the call has passed all its checks."""
    packer = plan(call.device, weight.shape, weight.dtype, groups, layout)

    def pack() -> Array:
        packed = call.scratch(packer.shape, packer.dtype)
        packer.launch(call.stream, weight, packed)
        return packed

    return packer.filters, pack


def take_weight(
    call: Call, weight: Any, dtype: DType, groups: int, layout: str, plan: PlanPacking
) -> tuple[Filters, Callable[[], Array]]:
    """Do as `plan_for_call` does, for a user's weight, which may be packed already."""
    if not isinstance(weight, PackedWeight):
        return plan_for_call(call, call.take(weight, "weight", dtype), groups, layout, plan)
    filters, packed = take_packed(call, weight, dtype, groups, len(layout) - 2)
    return filters, lambda: packed


def take_packed(
    call: Call, weight: PackedWeight, dtype: DType, groups: int, ndim: int
) -> tuple[Filters, Array]:
    filters, packed = weight._filters, weight._values
    if len(filters.taps) != ndim:
        raise TypeError(f"weight must be packed by pack_conv{ndim}d_weight, got {weight}.")
    if filters.dtype != dtype:
        raise TypeError(f"weight must be {dtype}, as the first argument is, got {filters.dtype}.")
    if packed.device != call.device.name:
        raise ValueError(f"weight is on {packed.device}, but the call runs on {call.device.name}.")
    if groups not in (1, filters.groups):
        raise ValueError(f"weight was packed for groups={filters.groups}, got groups={groups}.")
    weight._memory.use_on(call.stream)
    return filters, packed


def take_bias(call: Call, bias: Any, filters: Filters) -> Array | None:
    taken = None if bias is None else call.take(bias, "bias", filters.dtype)
    check_per_channel(taken, "bias", filters.groups * filters.filters)
    return taken
