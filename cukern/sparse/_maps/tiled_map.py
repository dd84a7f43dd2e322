"""A neighbor map in the form that convolutions read. sparse/maps/tiled_map.cuh describes it."""

from dataclasses import dataclass, replace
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
from .shared_cells import SharedCells

_TILE = Kernel("sparse/maps/tile_table.cu", "tile_table", hot=True)[()]
_IMPORT = Kernel("sparse/maps/import_table.cu", "import_table", INTEGERS)
_EXPORT = Kernel("sparse/maps/export_table.cu", "export_table")
_REVERSE = Kernel("sparse/maps/reverse_table.cu", "reverse_table")

MAP_TILE_ROWS = 256
_MAP_TILE_ATOMS, _WORD_TAPS = 4, 32
_PATTERN_BITS = 26
#: A stretch has about as many rows as the card works on at once.
_STRETCH_BITS, _COST_BITS = 15, 4


class MapLayout(NamedTuple):
    taps: int


class _OrderKey(NamedTuple):
    stretch_bits: int
    cost_bits: int
    is_sorted: bool


@dataclass(eq=False)
class TiledMap:
    rows: Array
    masks: Array
    #: The map tiles, in the order in which kernels take them.
    tile_order: Array
    outputs: int
    taps: int
    device: Device
    memory: SharedMemory
    shared: SharedCells | None = None

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.masks.nbytes + self.tile_order.nbytes

    @property
    def tables(self) -> tuple[Array, Array, Array]:
        return self.rows, self.masks, self.tile_order

    def inputs(self, call: Call, x: Array, *, takes_max: bool = False) -> Array:
        """Return features as the map reads them, which is with a row for each shared cell."""
        return self.shared.merge(call, x, takes_max=takes_max) if self.shared else x


def pattern_blocks(capacity: int, limits: Limits) -> int:
    """Size the grid of a kernel that calls fill_table(), so that a warp takes at most 17 rows."""
    return max(limits.blocks(capacity, THREADS // 8), 2 * capacity // THREADS)


def tile_table(call: Call, neighbors: Array, keys: Array, room: Array | None = None) -> TiledMap:
    """Sort a table of neighbors by its rows' patterns, and cut it into map tiles."""
    count, taps = neighbors.shape
    order, map_tiles = (
        sort_order(call, keys, _PATTERN_BITS, room=room),
        ceil_div(count, MAP_TILE_ROWS),
    )
    launch, key_bits = _plan_tiling(call.device, power_of_two_above(count), taps)
    words = ceil_div(taps, _WORD_TAPS)
    rows, masks, tile_order = call.integers(
        (map_tiles, taps + 1, MAP_TILE_ROWS), (map_tiles, words, _MAP_TILE_ATOMS), (map_tiles,)
    )
    launch(call.stream, neighbors, order, rows, masks, tile_order, count)
    if key_bits:
        tile_order = sort_order(call, tile_order, key_bits)
    memory = SharedMemory(call.device, call.stream, (rows, masks, tile_order))
    return TiledMap(rows, masks, tile_order, count, taps, call.device, memory)


@cached_plan
def _plan_tiling(device: Device, capacity: int, taps: int) -> tuple[Bound, int]:
    """Return the launch, and the bits of the map tiles' sort keys, or 0 if they need no sort."""
    stretch_bits = (capacity - 1 >> _STRETCH_BITS).bit_length()
    key = _OrderKey(_STRETCH_BITS, _COST_BITS, stretch_bits > 0)
    launch = _TILE.bind(
        device, ceil_div(capacity, MAP_TILE_ROWS), MAP_TILE_ROWS, MapLayout(taps), key
    )
    return launch, stretch_bits and stretch_bits + _COST_BITS


def tile_unkeyed_table(
    call: Call, table: Array, window: KernelSize, inputs: int, fault: Array | None
) -> TiledMap:
    """Tile a table that has no sort keys yet. `fault` may be None if no entry can be wrong."""
    device, count = call.device, len(table)
    rows, keys = call.integers(table.shape, (count,))
    blocks = pattern_blocks(power_of_two_above(count), device.limits)
    launch = _IMPORT[c_name(table.dtype)].bind(device, blocks, THREADS, count, inputs, window)
    launch(call.stream, table, rows, keys, fault)
    return tile_table(call, rows, keys)


def tile_shared_table(
    call: Call, table: Array, window: KernelSize, shared: SharedCells, own_tap: int = -1
) -> TiledMap:
    """Tile a table of lowest rows, so that it reads whole cells. It is complete on return."""
    shared.redirect(call, table, own_tap)
    tiled = tile_unkeyed_table(call, table, window, shared.merged_rows, None)
    return replace(tiled, shared=shared, memory=call.share((tiled.tables, shared)))


def import_table(call: Call, given: Array, window: KernelSize, inputs: int) -> TiledMap:
    """Check and tile a caller's table. It is complete on return, and so good on any stream."""
    fault = fault_flag(call)
    tiled = tile_unkeyed_table(call, given, window, inputs, fault)
    if (row := int(call.download(fault)[0])) >= 0:
        wrong = next(entry for entry in read_row(call, given, row) if not -1 <= entry < inputs)
        raise ValueError(
            f"rows must be -1 or less than n_inputs={inputs}, but row {row} has {wrong}."
        )
    return tiled


def reverse(call: Call, tiled: TiledMap, window: KernelSize, inputs: int) -> TiledMap:
    """Return the map from each input to the outputs that read it. It is complete on return."""
    with call.scope() as device:
        table, turned = export_table(tiled), device.minus_ones((inputs, tiled.taps))
        shared, blocks = fault_flag(call), device.limits.blocks(table.size, THREADS)
        _REVERSE(blocks, THREADS, table, turned, shared, *table.shape)
        if (row := int(call.download(shared)[0])) >= 0:
            raise ValueError(
                f"neighbors cannot be run backwards: several of its outputs read input {row}"
                " through the same tap."
            )
        return import_table(call, turned, window, tiled.outputs)


def export_table(tiled: TiledMap) -> Array:
    """Return the table of neighbors that the map was made from."""
    device = current_device()
    table = device.empty((tiled.outputs, tiled.taps), np.int32)
    tiled.memory.use_on(device.current_stream())
    blocks = device.limits.blocks(table.size, THREADS)
    _EXPORT(blocks, THREADS, tiled.rows, tiled.masks, table, tiled.outputs, MapLayout(tiled.taps))
    return table
