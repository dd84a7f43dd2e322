"""Puts a convolution's weight in the order that its kernel reads."""

import math
from dataclasses import replace

from ..._layers.checks import check_axes
from ..._layers.elements import (
    HALVES,
    PACKED,
    REALS,
    THREADS,
    TILE_REALS,
    count_k_chunks,
    output_vector,
)
from ..._layers.weights import Filters, Packer
from ..._runtime import Device, DType, Kernel, Shape, cached_plan
from ..._runtime.signature import c_name
from .._packing import Packing
from .tiling import choose_width, has_few, is_direct, tap_row_shape

_PACK = Kernel("functional/conv/pack_weight.cu", "pack_weight", TILE_REALS)
_PACK_TAP_ROWS = Kernel("functional/conv/pack_tap_rows.cu", "pack_tap_rows", HALVES)
_REORDER = Kernel("functional/conv/reorder_weight.cu", "reorder_weight", REALS)


@cached_plan
def plan_packing(device: Device, shape: Shape, dtype: DType, groups: int, layout: str) -> Packer:
    if len(shape) != len(layout):
        raise ValueError(f"weight must have the axes ({', '.join(layout)}), got shape {shape}.")
    sizes = dict(zip(layout, shape, strict=True))
    strides = {axis: math.prod(shape[index + 1 :]) for index, axis in enumerate(layout)}
    sides = tuple(sizes[axis] for axis in "DHW" if axis in layout)
    outputs, channels, all_taps = sizes["O"], sizes["I"], math.prod(sides)
    check_axes((outputs, channels, all_taps), "weight")
    if not all_taps:
        raise ValueError(f"weight must be at least 1x1, got shape {shape} in layout {layout}.")
    if outputs % groups:
        raise ValueError(f"groups={groups} must divide the weight's {outputs} output channels.")

    rows = outputs // groups
    direct = is_direct(channels, rows, all_taps, dtype)
    width = choose_width(rows, direct, dtype, device.limits)
    packing = Packing(
        matrices=sizes.get("D", groups),
        matrix_stride=strides.get("D", rows * strides["O"]),
        rows=rows,
        row_stride=strides["O"],
        taps=sizes["H"] * sizes["W"],
        tap_stride=strides["W"],
        k_size=channels,
        k_stride=strides["I"],
        width=width,
        k_chunks=channels if direct else count_k_chunks(channels, dtype),
        vector_length=output_vector(width, dtype),
    )
    filters = Filters(dtype, groups, rows, channels, sides, direct, width)
    if direct:
        size = groups * packing.panels * width * channels * all_taps
        blocks = device.limits.blocks(size, THREADS)
        launch = _REORDER[c_name(dtype)].bind(device, blocks, THREADS, packing)
        return Packer(filters, (size,), dtype, launch)
    kernel, plane = _PACK, Shape()
    if has_few(channels):
        kernel, plane = _PACK_TAP_ROWS, sides[-2:]
        passes, k_size = tap_row_shape(channels, plane)
        packing = replace(packing, taps=passes, k_chunks=count_k_chunks(k_size, dtype))
    panels = packing.packed(dtype.itemsize)
    grid = panels.blocks(device.limits), panels.threads
    launch = kernel[c_name(dtype)].bind(device, *grid, packing, *plane)
    return Packer(filters, (panels.size,), PACKED, launch)
