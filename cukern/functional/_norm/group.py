"""Sizes the launches of GroupNorm."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ..._layers.checks import MAX_AXIS
from ..._layers.elements import REALS, THREADS, VECTORS, vector_within
from ..._runtime import (
    FLOAT64,
    Array,
    Call,
    Device,
    DType,
    Kernel,
    Shape,
    cached_plan,
    ceil_div,
    power_of_two_above,
)
from ..._runtime.signature import c_name
from .._checks import Images, check_images

_SMALL = Kernel("functional/norm/small_group_norm.cu", "small_group_norm", REALS)
_CHUNK_MOMENTS = Kernel("functional/norm/chunk_moments.cu", "chunk_moments", VECTORS, hot=True)
_MERGE_MOMENTS = Kernel("functional/norm/merge_moments.cu", "merge_moments")
_NORMALIZE = Kernel("functional/norm/normalize.cu", "normalize", VECTORS, hot=True)

#: One launch does it all if the tensor and its groups are small enough for launches to dominate,
#: or if a group or a channel has so few values that their moments would outweigh them.
_SMALL_TENSOR, _SMALL_GROUP = 2**19, 2**14
_FEW_IN_A_GROUP, _FEW_PIXELS = 256, 16
#: For each multiprocessor.
_MEASURING_BLOCKS, _NORMALIZING_BLOCKS = 2, 32
_MIN_ROWS_A_THREAD = 8

Run = Callable[[Call, Array, Array | None, Array | None, Array], None]


class Plan(NamedTuple):
    channels: int
    run: Run  #: Takes the call, x, weight, bias and the result.


@dataclass(frozen=True)
class Norm:
    pixels: int
    eps: float
    channels: int
    group_channels: int
    channels_last: bool
    activate: bool


@dataclass(frozen=True)
class Partition:
    """The struct of raw_kernels/functional/norm/partition.cuh."""

    sets: int
    rows: int
    chunk_rows: int
    columns: int
    column_lanes: int
    row_lanes: int

    @classmethod
    def over(cls, sets: int, rows: int, columns: int, most_blocks: int) -> "Partition":
        column_lanes = min(power_of_two_above(columns), 32)
        row_lanes = min(
            power_of_two_above(ceil_div(rows, _MIN_ROWS_A_THREAD)), THREADS // column_lanes
        )
        whole = cls(sets, rows, rows, columns, column_lanes, row_lanes)
        rounds = ceil_div(rows, row_lanes * _MIN_ROWS_A_THREAD)
        chunk_rounds = ceil_div(rounds, max(most_blocks // whole.blocks, 1))
        chunk_rows = chunk_rounds * row_lanes * _MIN_ROWS_A_THREAD
        return cls(sets, rows, chunk_rows, columns, column_lanes, row_lanes)

    @property
    def chunks(self) -> int:
        return ceil_div(self.rows, self.chunk_rows)

    @property
    def blocks(self) -> int:
        teams = self.sets * self.chunks * ceil_div(self.columns, self.column_lanes)
        return ceil_div(teams * self.column_lanes * self.row_lanes, THREADS)


@cached_plan
def plan_group_norm(
    device: Device, shape: Shape, dtype: DType, layout: str, groups: int, eps: float, activate: bool
) -> Plan:
    x = check_images(shape, layout)
    if x.channels % groups:
        raise ValueError(
            f"num_groups={groups} must divide the {x.channels} channels that x has in layout"
            f" {layout}."
        )
    pixels = x.height * x.width
    norm = Norm(pixels, eps, x.channels, x.channels // groups, x.channels_last, activate)
    group_size = pixels * norm.group_channels
    small = x.batch * groups * group_size <= _SMALL_TENSOR and group_size <= _SMALL_GROUP
    few = group_size < _FEW_IN_A_GROUP or (pixels < _FEW_PIXELS and group_size <= MAX_AXIS)
    if small or few or x.batch == 0:
        return Plan(x.channels, _in_one_launch(device, x.batch * groups, dtype, norm))
    return Plan(x.channels, _in_two_passes(device, x, groups, dtype, norm))


def _in_one_launch(device: Device, all_groups: int, dtype: DType, norm: Norm) -> Run:
    group_size = norm.pixels * norm.group_channels
    blocks = device.limits.blocks(all_groups if group_size else 0, 1, per_multiprocessor=64)
    launch = _SMALL[c_name(dtype)].bind(device, blocks, _threads_for(group_size), all_groups, norm)
    return lambda call, *arrays: launch(call.stream, *arrays)


def _in_two_passes(device: Device, x: Images, groups: int, dtype: DType, norm: Norm) -> Run:
    vector = vector_within(x.channels if x.channels_last else norm.pixels, dtype)

    def partition(sets_an_image: int, per_multiprocessor: int) -> Partition:
        most_blocks = per_multiprocessor * device.limits.multiprocessors
        if x.channels_last:
            return Partition.over(x.batch, norm.pixels, x.channels // vector, most_blocks)
        rows = x.channels // sets_an_image * norm.pixels // vector
        return Partition.over(x.batch * sets_an_image, rows, 1, most_blocks)

    first, second = partition(groups, _MEASURING_BLOCKS), partition(x.channels, _NORMALIZING_BLOCKS)
    all_groups = x.batch * groups
    parts = first.sets * first.columns * vector * first.chunks // all_groups
    measure = _CHUNK_MOMENTS[c_name(dtype), vector].bind(device, first.blocks, THREADS, first, norm)
    merge = _MERGE_MOMENTS[()].bind(device, all_groups, _threads_for(parts), parts, norm)
    normalize = _NORMALIZE[c_name(dtype), vector].bind(device, second.blocks, THREADS, second, norm)

    def run(call: Call, x: Array, weight: Array | None, bias: Array | None, y: Array) -> None:
        moments = call.scratch((all_groups, parts, 3), FLOAT64)
        statistics = call.scratch((all_groups, 2), FLOAT64)
        measure(call.stream, x, moments)
        merge(call.stream, moments, statistics)
        normalize(call.stream, x, statistics, weight, bias, y)

    return run


def _threads_for(values: int) -> int:
    """Size a block that reduces this many values."""
    return min(max(power_of_two_above(values // 4), 32), 1024)
