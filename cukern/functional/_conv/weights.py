"""Puts a convolution's weight in the order that its kernel reads."""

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
    if len(shape) != 4:
        raise ValueError(f"weight must have the axes ({', '.join(layout)}), got shape {shape}.")
    sizes = dict(zip(layout, shape, strict=True))
    outputs, channels, taps = sizes["O"], sizes["I"], sizes["H"] * sizes["W"]
    check_axes((outputs, channels, taps), "weight")
    if not taps:
        raise ValueError(f"weight must be at least 1x1, got shape {shape} in layout {layout}.")
    if outputs % groups:
        raise ValueError(f"groups={groups} must divide the weight's {outputs} output channels.")

    direct = is_direct(channels, outputs // groups, taps, dtype)
    width = choose_width(outputs // groups, direct, dtype, device.limits)
    packing = Packing(
        matrices=groups,
        rows=outputs // groups,
        row_stride=channels * taps,
        taps=taps,
        tap_stride=1 if layout == "OIHW" else channels,
        k_size=channels,
        k_stride=taps if layout == "OIHW" else 1,
        width=width,
        k_chunks=channels if direct else count_k_chunks(channels, dtype),
        vector_length=output_vector(width, dtype),
    )
    filters = Filters(
        dtype, groups, packing.rows, channels, (sizes["H"], sizes["W"]), direct, width
    )
    if direct:
        size = groups * packing.panels * width * channels * taps
        blocks = device.limits.blocks(size, THREADS)
        launch = _REORDER[c_name(dtype)].bind(device, blocks, THREADS, packing)
        return Packer(filters, (size,), dtype, launch)
    kernel, sides = _PACK, Shape()
    if has_few(channels):
        passes, k_size = tap_row_shape(channels, filters.taps)
        packing = replace(packing, taps=passes, k_chunks=count_k_chunks(k_size, dtype))
        kernel, sides = _PACK_TAP_ROWS, filters.taps
    panels = packing.packed(dtype.itemsize)
    grid = panels.blocks(device.limits), panels.threads
    launch = kernel[c_name(dtype)].bind(device, *grid, packing, *sides)
    return Packer(filters, (panels.size,), PACKED, launch)
