"""Builds a strided or transposed map. sparse/maps/windows.cuh describes its two grids."""

import math
from typing import NamedTuple

from ..._layers.checks import MAX_AXIS
from ..._layers.elements import THREADS
from ..._linalg import sort_order
from ..._runtime import (
    INT32,
    Array,
    Bound,
    Call,
    Device,
    DType,
    Kernel,
    cached_plan,
    ceil_div,
    power_of_two_above,
)
from ..._runtime.signature import c_name
from .geometry import Striding
from .hash_table import TableSize, copy_cells, find_shared_cells
from .inputs import INTEGERS, read_row
from .shared_cells import SharedCells
from .sort_points import Bounds, sort_cells
from .tiled_map import TiledMap, pattern_blocks, plan_tiling, tile_table, write_tiles

_LIST = Kernel("sparse/maps/list_outputs.cu", "list_outputs", INTEGERS)
_NUMBER = Kernel("sparse/maps/number_outputs.cu", "number_outputs")[()]
_FIND = Kernel("sparse/maps/find_in_windows.cu", "find_in_windows", hot=True)[()]
_TILE = Kernel("sparse/maps/tile_windows.cu", "tile_windows", hot=True)[()]

#: The words of list_outputs.cu's summary that follow the bounds.
_REPEATED, _LAST_OUTPUT = 9, 10
#: One pass of the sort. Phases that share their key only fill their tiles less well.
_MOST_PHASE_BITS = 9
#: How many links a thread of list_outputs.cu can take at once.
_MOST_BATCH = 8


class _Axis(NamedTuple):
    taps: int
    stride: int
    padding: int
    dilation: int
    stride_bits: int
    period: int
    links: int


class _Windows(NamedTuple):
    x: _Axis
    y: _Axis
    z: _Axis
    transposed: bool
    phase_bits: int


class _Extent(NamedTuple):
    least: int = -(2**31)
    greatest: int = 2**31 - 1
    first_output: int = -(2**63)
    last_output: int = 2**63 - 1


class _Listing(NamedTuple):
    launch: Bound
    windows: _Windows
    input_size: TableSize
    #: The most outputs that a voxel can have.
    links: int


class _Grid(NamedTuple):
    """Cells, and their hash table. Only the fine grid has phases."""

    cells: Array
    slots: Array
    size: TableSize
    phases: Array | None
    #: An int for each cell, which a sort may use.
    room: Array


def link_windows(
    call: Call, coords: Array, striding: Striding, duplicates: str
) -> tuple[Array, TiledMap, TiledMap]:
    """Return the outputs' coordinates, the map to them and its reverse.

    This waits once, for the number of outputs.
    """
    listing = _plan_listing(
        call.device, power_of_two_above(len(coords)), coords.dtype, coords.shape[1], striding
    )
    out_coords, inputs, outputs, repeated = _find_outputs(call, coords, listing, striding)
    if repeated >= 0 and duplicates == "raise":
        raise ValueError(
            f"coords has duplicate coordinates: row {repeated} is"
            f" {read_row(call, coords, repeated)}, as an earlier row is. Merge them with voxelize,"
            ' or pass duplicates="keep".'
        )
    is_shared = repeated >= 0 and duplicates == "keep"
    shared = find_shared_cells(call, inputs.cells, "coords") if is_shared else None
    forward, backward = (_to_fine, _to_coarse) if striding.transposed else (_to_coarse, _to_fine)
    given = call, listing.windows, striding.window.taps
    return (
        out_coords,
        forward(*given, inputs, outputs, shared),
        backward(*given, outputs, inputs, None),
    )


def _find_outputs(
    call: Call, coords: Array, listing: _Listing, striding: Striding
) -> tuple[Array, _Grid, _Grid, int]:
    """Return the outputs' coordinates, both grids, and the first row that repeats a cell, or -1."""
    device, stream, (count, columns) = call.device, call.stream, coords.shape
    if (links := count * listing.links) > MAX_AXIS:
        raise ValueError(
            f"coords has {count:,} voxels that may each have {listing.links:,} outputs, but the"
            f" limit is {MAX_AXIS:,} in all."
        )
    # Few links lead to a new output, and nearly every look-up is a hit, so this needs little room.
    size = TableSize((links + links // 2 | 1).bit_length(), links.bit_length())
    summary, input_slots, output_slots, cells, phases, room, listed, places = call.integers(
        (_LAST_OUTPUT + 1,),
        (1 << listing.input_size.slot_bits,),
        (1 << size.slot_bits,),
        (count, 4),
        (count,),
        (count,),
        (links, 4),
        (links,),
        minus_ones=3,
    )
    inputs = _Grid(
        cells, input_slots, listing.input_size, None if striding.transposed else phases, room
    )
    source = copy_cells(call, coords, "coords") if coords.dtype.kind == "f" else coords
    listing.launch(
        stream,
        source,
        summary,
        input_slots,
        output_slots,
        cells,
        inputs.phases,
        listed,
        places,
        count,
        *size,
    )
    values = call.download(summary).tolist()
    if (bounds := Bounds.read(summary, values)).refused is not None:
        shape = striding.spatial_shape
        limit = f"lie in spatial_shape {shape}" if shape else "fit int32, as their outputs must too"
        raise ValueError(
            f"coords must {limit}, but row {bounds.refused} is"
            f" {read_row(call, coords, bounds.refused)}."
        )

    count = values[_LAST_OUTPUT] + 1
    cells, keys, room = call.integers((count, 4), (count,), (count,))
    out_coords = call.empty((count, columns), INT32)
    order = sort_cells(call, listed, bounds, keys, room)
    outputs = _Grid(cells, output_slots, size, keys if striding.transposed else None, room)
    number, _ = _plan_grid(device, power_of_two_above(count), listing.windows)
    number(
        stream,
        listed,
        places,
        order,
        output_slots,
        cells,
        out_coords,
        outputs.phases,
        count,
        *size,
        columns,
    )
    return out_coords, inputs, outputs, values[_REPEATED]


def _to_coarse(
    call: Call, windows: _Windows, taps: int, fine: _Grid, coarse: _Grid, shared: SharedCells | None
) -> TiledMap:
    count = len(coarse.cells)
    rows, keys = call.integers((count, taps), (count,))
    _, find = _plan_grid(call.device, power_of_two_above(count), windows)
    find(call.stream, coarse.cells, fine.cells, fine.slots, rows, keys, count, *fine.size)
    if shared:
        shared.redirect(call, rows)
    return tile_table(call, rows, keys, shared, coarse.room)


def _to_fine(
    call: Call, windows: _Windows, taps: int, coarse: _Grid, fine: _Grid, shared: SharedCells | None
) -> TiledMap:
    assert fine.phases is not None
    count = len(fine.cells)
    order = (
        sort_order(call, fine.phases, windows.phase_bits, room=fine.room)
        if windows.phase_bits
        else None
    )
    tiling = plan_tiling(call.device, _TILE, power_of_two_above(count), taps, windows)
    sources = fine.cells, coarse.cells, coarse.slots, shared.stand_ins if shared else None, order
    return write_tiles(call, tiling, sources, count, coarse.size, shared)


@cached_plan
def _plan_listing(
    device: Device, capacity: int, dtype: DType, columns: int, striding: Striding
) -> _Listing:
    x, y, z = (_axis(*sizes, striding.transposed) for sizes in zip(*striding[:4], strict=True))
    phase_bits = min((math.prod(striding.stride) - 1).bit_length(), _MOST_PHASE_BITS)
    windows = _Windows(x, y, z, striding.transposed, phase_bits)
    shapes = zip(striding.spatial_shape or (), striding.out_spatial_shape or (), strict=True)
    extents = [_Extent()] * 3 + [_Extent(0, size - 1, 0, out_size - 1) for size, out_size in shapes]
    size, links = TableSize.holding(capacity), x.links * y.links * z.links
    # Floats are first checked, and copied to four columns of int64.
    source, columns = ("int64_t", 4) if dtype.kind == "f" else (c_name(dtype), columns)
    blocks = device.limits.blocks(capacity * links, THREADS, per_multiprocessor=4)
    batch = min(ceil_div(capacity * links, blocks * THREADS), _MOST_BATCH)
    fixed = batch, columns, size, windows, *extents[-3:]
    launch = _LIST[source].bind(device, blocks, THREADS, *fixed)
    return _Listing(launch, windows, size, links)


def _axis(taps: int, stride: int, padding: int, dilation: int, transposed: bool) -> _Axis:
    stride_bits = stride.bit_length() - 1 if stride.bit_count() == 1 else -1
    period = 1 if transposed else stride // math.gcd(stride, dilation)
    return _Axis(taps, stride, padding, dilation, stride_bits, period, ceil_div(taps, period))


@cached_plan
def _plan_grid(device: Device, capacity: int, windows: _Windows) -> tuple[Bound, Bound]:
    """Return the launches that number so many outputs, and that search so many windows."""
    return (
        _NUMBER.bind(device, device.limits.blocks(capacity, THREADS), THREADS, windows),
        _FIND.bind(device, pattern_blocks(capacity, device.limits), THREADS, windows),
    )
