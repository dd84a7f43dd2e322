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
from ..._runtime.kernel import Specialization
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


class Tiling(NamedTuple):
    launch: Bound
    taps: int
    #: Those of the map tiles' sort keys, or 0 if they need no sort.
    key_bits: int


@dataclass(eq=False, slots=True)
class TiledMap:
    #: The rows, the masks, and the map tiles in the order in which kernels take them.
    tables: tuple[Array, Array, Array]
    map_tiles: int
    outputs: int
    taps: int
    device: Device
    memory: SharedMemory
    shared: SharedCells | None = None

    @property
    def nbytes(self) -> int:
        return sum(table.nbytes for table in self.tables)

    def inputs(self, call: Call, x: Array, *, takes_max: bool = False) -> Array:
        """Return features as the map reads them, which is with a row for each shared cell."""
        return self.shared.merge(call, x, takes_max=takes_max) if self.shared else x


def pattern_blocks(capacity: int, limits: Limits) -> int:
    """Size the grid of a kernel that calls fill_table(), so that a warp takes at most 17 rows."""
    return max(limits.blocks(capacity, THREADS // 8), 2 * capacity // THREADS)


def tile_table(
    call: Call,
    neighbors: Array,
    keys: Array,
    shared: SharedCells | None = None,
    room: Array | None = None,
) -> TiledMap:
    """Sort a table of neighbors by its rows' patterns, and cut it into map tiles."""
    count, taps = neighbors.shape
    order = sort_order(call, keys, _PATTERN_BITS, room=room)
    tiling = plan_tiling(call.device, _TILE, power_of_two_above(count), taps)
    return write_tiles(call, tiling, (neighbors, order), count, (), shared)


def identity_map(call: Call, count: int) -> TiledMap:
    """Return the map of one tap, through which each row reads itself."""
    tiling = plan_tiling(call.device, _TILE, power_of_two_above(count), 1)
    return write_tiles(call, tiling, (None, None), count)


def write_tiles(
    call: Call,
    tiling: Tiling,
    sources: tuple[Array | None, ...],
    count: int,
    sizes: tuple[int, ...] = (),
    shared: SharedCells | None = None,
) -> TiledMap:
    """Launch a kernel of tiling.cuh. Its `sources` come before the map's arrays, `sizes` after."""
    (launch, taps, key_bits), device, stream = tiling, call.device, call.stream
    map_tiles, words = ceil_div(count, MAP_TILE_ROWS), ceil_div(taps, _WORD_TAPS)
    rows, masks, tile_order = call.integers(
        (map_tiles, taps + 1, MAP_TILE_ROWS), (map_tiles, words, _MAP_TILE_ATOMS), (map_tiles,)
    )
    launch(stream, *sources, rows, masks, tile_order, count, *sizes)
    if key_bits:
        tile_order = sort_order(call, tile_order, key_bits)
    memory = SharedMemory(device, stream, (rows, masks, tile_order, shared), device.mark(stream))
    return TiledMap((rows, masks, tile_order), map_tiles, count, taps, device, memory, shared)


@cached_plan
def plan_tiling(
    device: Device, kernel: Specialization, capacity: int, taps: int, *fixed: object
) -> Tiling:
    stretch_bits = (capacity - 1 >> _STRETCH_BITS).bit_length()
    key = _OrderKey(_STRETCH_BITS, _COST_BITS, stretch_bits > 0)
    blocks = ceil_div(capacity, MAP_TILE_ROWS)
    launch = kernel.bind(device, blocks, MAP_TILE_ROWS, *fixed, MapLayout(taps), key)
    return Tiling(launch, taps, stretch_bits and stretch_bits + _COST_BITS)


def import_table(call: Call, given: Array, window: KernelSize, inputs: int) -> TiledMap:
    """Check and tile a caller's table. This waits for the GPU."""
    device, count, fault = call.device, len(given), fault_flag(call)
    rows, keys = call.integers(given.shape, (count,))
    blocks = pattern_blocks(power_of_two_above(count), device.limits)
    launch = _IMPORT[c_name(given.dtype)].bind(device, blocks, THREADS, count, inputs, window)
    launch(call.stream, given, rows, keys, fault)
    tiled = tile_table(call, rows, keys)
    if (row := int(call.download(fault)[0])) >= 0:
        wrong = next(entry for entry in read_row(call, given, row) if not -1 <= entry < inputs)
        raise ValueError(
            f"rows must be -1 or less than n_inputs={inputs}, but row {row} has {wrong}."
        )
    return tiled


def reverse(call: Call, tiled: TiledMap, window: KernelSize, inputs: int) -> TiledMap:
    """Return the map from each input to the outputs that read it. This waits for the GPU."""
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
    _EXPORT(blocks, THREADS, *tiled.tables[:2], table, tiled.outputs, MapLayout(tiled.taps))
    return table
