"""Builds a strided map: lists the windows that hold each voxel, and sorts those into outputs."""

from typing import NamedTuple

import numpy as np

from ..._layers.checks import MAX_AXIS
from ..._layers.elements import THREADS
from ..._runtime import INT32, Array, Call, Kernel
from .geometry import Striding
from .hash_table import copy_cells, find_shared_cells
from .inputs import fault_flag, read_row
from .sort_points import Box, number_voxels, read_bounds, sort_cells
from .tiled_map import TiledMap, tile_shared_table, tile_unkeyed_table

_LIST = Kernel("sparse/maps/list_windows.cu", "list_windows")
_LINK = Kernel("sparse/maps/link_windows.cu", "link_windows")


class _Axis(NamedTuple):
    taps: int
    stride: int
    padding: int
    dilation: int
    transposed: bool
    least: int = -(2**31)
    greatest: int = 2**31 - 1
    first_window: int = -(2**63)
    last_window: int = 2**63 - 1


def link_windows(
    call: Call, coords: Array, striding: Striding, duplicates: str
) -> tuple[Array, TiledMap, TiledMap]:
    """Return the outputs' coordinates, the map to them and its reverse, all complete on return."""
    device, window, inputs = call.device, striding.window, len(coords)
    windows, readings, box = _list_windows(call, coords, striding)
    outputs = number_voxels(call, windows, sort_cells(call, windows, box), coords.shape[1])
    count = len(outputs.coords)
    del windows

    forward, backward = (call.scratch((rows, window.taps), INT32) for rows in (count, inputs))
    for table in forward, backward:
        device.fill_bytes(table, 0xFF)
    repeated, blocks = fault_flag(call), device.limits.blocks(len(readings), THREADS)
    _LINK(
        blocks,
        THREADS,
        readings,
        outputs.inverse,
        forward,
        backward,
        repeated,
        len(readings),
        window.taps,
    )
    to_outputs = tile_unkeyed_table(call, forward, window, inputs, None)
    to_inputs = tile_unkeyed_table(call, backward, window, count, None)
    if (row := call.download(repeated).item()) >= 0 and duplicates == "keep":
        shared = find_shared_cells(call, coords, "coords")
        to_outputs = tile_shared_table(call, forward, window, shared)
    elif row >= 0 and duplicates == "raise":
        raise ValueError(
            f"coords has duplicate coordinates: row {row} is {read_row(call, coords, row)}, as an"
            ' earlier row is. Merge them with voxelize, or pass duplicates="keep".'
        )
    return outputs.coords, to_outputs, to_inputs


def _list_windows(call: Call, coords: Array, striding: Striding) -> tuple[Array, Array, Box]:
    """Return the windows' cells, the row and tap that each reads, and the box around them."""
    cells, axes = copy_cells(call, coords, "coords"), _axes(striding)
    blocks = call.device.limits.blocks(len(cells), THREADS)

    def launch(windows: Array | None, readings: Array | None) -> Array:
        summary, kind = call.zeros((12,), INT32), (coords.dtype.kind == "u", coords.shape[1])
        _LIST(blocks, THREADS, cells, summary, windows, readings, len(cells), *kind, *axes)
        return summary

    summary = call.download(launch(None, None))
    (box, refused), count = read_bounds(summary), int(summary[10:].view(np.int64)[0])
    if refused is not None:
        shape = striding.spatial_shape
        limit = f"lie in spatial_shape {shape}" if shape else "fit int32, as their outputs must too"
        raise ValueError(
            f"coords must {limit}, but row {refused} is {read_row(call, coords, refused)}."
        )
    if count > MAX_AXIS:
        raise ValueError(
            f"coords has voxels in {count:,} windows in all, but the limit is {MAX_AXIS:,}."
        )
    windows, readings = call.scratch((count, 4), INT32), call.scratch((count, 2), INT32)
    launch(windows, readings)
    return windows, readings, box


def _axes(striding: Striding) -> list[_Axis]:
    axes = [
        _Axis(taps, stride, padding, dilation, striding.transposed)
        for taps, stride, padding, dilation in zip(*striding[:4], strict=True)
    ]
    shape, out_shape = striding.spatial_shape, striding.out_spatial_shape
    if shape is None or out_shape is None:
        return axes
    return axes[: -len(shape)] + [
        axis._replace(least=0, greatest=size - 1, first_window=0, last_window=out_size - 1)
        for axis, size, out_size in zip(axes[-len(shape) :], shape, out_shape, strict=True)
    ]
