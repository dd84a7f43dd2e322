"""A neighbor map in the form that convolutions read. sparse/maps/tiled_map.cuh describes it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._layers.elements import THREADS
from ..._linalg import sort_order
from ..._runtime import (
    Array,
    Bound,
    Call,
    Device,
    Kernel,
    Limits,
    SharedMemory,
    cached_plan,
    ceil_div,
    current_device,
    power_of_two_above,
)
from ..._runtime.signature import c_name
from .geometry import KernelSize
from .inputs import INTEGERS, fault_flag, read_row

_ARRANGE = Kernel("sparse/maps/tile_table.cu", "arrange_bands")[()]
_ADOPT = Kernel("sparse/maps/import_table.cu", "adopt_rows", INTEGERS)
_RESTORE = Kernel("sparse/maps/export_table.cu", "restore_rows")
_REVERSE = Kernel("sparse/maps/reverse_table.cu", "reverse_rows")

BAND_ROWS = 256
_BAND_SLABS, _WORD_TAPS = 4, 32
_PATTERN_BITS = 26
#: A stretch has about as many rows as the card works on at once.
_STRETCH_BITS, _COST_BITS = 15, 4


class BandLayout(NamedTuple):
    taps: int


class _Turn(NamedTuple):
    stretch_bits: int
    cost_bits: int
    is_sorted: bool


@dataclass(eq=False)
class Bands:
    rows: Array
    masks: Array
    #: The bands, in the order in which to take them.
    turns: Array
    outputs: int
    taps: int
    device: Device
    memory: SharedMemory

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.masks.nbytes + self.turns.nbytes

    @property
    def tables(self) -> tuple[Array, Array, Array]:
        return self.rows, self.masks, self.turns


def pattern_blocks(capacity: int, limits: Limits) -> int:
    """Size the grid of a kernel that calls fill_table(), so that a warp takes at most 17 rows."""
    return max(limits.blocks(capacity, THREADS // 8), 2 * capacity // THREADS)


def arrange(call: Call, neighbors: Array, keys: Array, room: Array | None = None) -> Bands:
    """Sort a table of neighbors by its rows' patterns, and cut it into bands."""
    count, taps = neighbors.shape
    order, bands = sort_order(call, keys, _PATTERN_BITS, room=room), ceil_div(count, BAND_ROWS)
    launch, turn_bits = _plan_arrange(call.device, power_of_two_above(count), taps)
    words = ceil_div(taps, _WORD_TAPS)
    rows, masks, turns = call.integers(
        (bands, taps + 1, BAND_ROWS), (bands, words, _BAND_SLABS), (bands,)
    )
    launch(call.stream, neighbors, order, rows, masks, turns, count)
    if turn_bits:
        turns = sort_order(call, turns, turn_bits)
    memory = SharedMemory(call.device, call.stream, (rows, masks, turns))
    return Bands(rows, masks, turns, count, taps, call.device, memory)


@cached_plan
def _plan_arrange(device: Device, capacity: int, taps: int) -> tuple[Bound, int]:
    """Return the launch, and the bits of the keys that it gives the bands, if it does."""
    stretch_bits = (capacity - 1 >> _STRETCH_BITS).bit_length()
    turn = _Turn(_STRETCH_BITS, _COST_BITS, stretch_bits > 0)
    launch = _ARRANGE.bind(device, ceil_div(capacity, BAND_ROWS), BAND_ROWS, BandLayout(taps), turn)
    return launch, stretch_bits and stretch_bits + _COST_BITS


def arrange_table(
    call: Call, table: Array, window: KernelSize, inputs: int, fault: Array | None
) -> Bands:
    """Arrange a table that has no keys yet. `fault` may be None if no entry can be wrong."""
    device, count = call.device, len(table)
    rows, keys = call.integers(table.shape, (count,))
    blocks = pattern_blocks(power_of_two_above(count), device.limits)
    launch = _ADOPT[c_name(table.dtype)].bind(device, blocks, THREADS, count, inputs, window)
    launch(call.stream, table, rows, keys, fault)
    return arrange(call, rows, keys)


def adopt(call: Call, given: Array, window: KernelSize, inputs: int) -> Bands:
    """Check and arrange a caller's table. It is complete on return, and so good on any stream."""
    fault = fault_flag(call)
    bands = arrange_table(call, given, window, inputs, fault)
    if (row := int(call.download(fault)[0])) >= 0:
        wrong = next(entry for entry in read_row(call, given, row) if not -1 <= entry < inputs)
        raise ValueError(
            f"rows must be -1 or less than n_inputs={inputs}, but row {row} has {wrong}."
        )
    return bands


def reverse(call: Call, bands: Bands, window: KernelSize, inputs: int) -> Bands:
    """Return the bands that lead from each input to the outputs that read it, complete."""
    with call.scope() as device:
        table, turned = restore(bands), device.minus_ones((inputs, bands.taps))
        shared, blocks = fault_flag(call), device.limits.blocks(table.size, THREADS)
        _REVERSE(blocks, THREADS, table, turned, shared, *table.shape)
        if (row := int(call.download(shared)[0])) >= 0:
            raise ValueError(
                f"neighbors cannot be run backwards: several of its outputs read input {row}"
                " through the same tap."
            )
        return adopt(call, turned, window, bands.outputs)


def restore(bands: Bands) -> Array:
    """Return the table of neighbors that the bands were made from."""
    device = current_device()
    table = device.empty((bands.outputs, bands.taps), np.int32)
    bands.memory.use_on(device.current_stream())
    blocks = device.limits.blocks(table.size, THREADS)
    _RESTORE(blocks, THREADS, bands.rows, bands.masks, table, bands.outputs, BandLayout(bands.taps))
    return table
