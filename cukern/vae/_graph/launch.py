"""Sizes the launches of a decoder's convolutions, and of packing their weights."""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from ..._layers.elements import ITEMSIZES, REALS, TILE_REALS, count_k_chunks
from ..._layers.panels import Panels
from ..._runtime import Bound, Device, DType, Kernel, Limits, cached_plan, ceil_div, round_up
from ..._runtime.signature import c_name
from ...functional._checks import Images
from ...functional._conv.geometry import Convolution, ConvOptions, Strides, lay_out
from ...functional._conv.tiling import HALO, WIDTHS, ConvTile, Schedule, choose_width
from .._architecture import Conv


def _atoms_m(itemsize: int) -> int:
    """A float32 product needs more registers, so its tiles have half the pixels."""
    return 1 if itemsize == 4 else 2


_CONV = Kernel(
    "vae/decoder_conv.cu",
    "decoder_conv",
    [
        (real, side, _atoms_m(ITEMSIZES[real]), width)
        for real, side, width in product(TILE_REALS, (1, 2, 3), WIDTHS)
    ],
    hot=True,
    shared=lambda limits, real, side, atoms_m, width: DecoderTile(
        HALO, atoms_m, width, side
    ).shared_bytes(ITEMSIZES[real], limits),
)
_PACK = Kernel("vae/pack_layer.cu", "pack_layer", product(REALS, TILE_REALS))
_NORM_AFFINE = Kernel("vae/norm_affine.cu", "norm_affine", REALS)

_TILE_THREADS, _TILE_WARPS = 3 * 128, 8
_EPS = 1e-6


class Batch(NamedTuple):
    """The latents that are decoded at once, and how."""

    images: int
    height: int
    width: int
    dtype: DType
    padding_mode: str


class MomentsLayout(NamedTuple):
    bundle_channels: int
    bundles: int
    parts: int


class _Groups(NamedTuple):
    values: float
    eps: float
    number: int
    channels: int
    is_shifted: bool


class _PackedLayer(NamedTuple):
    filters: int
    channels: int
    side: int
    width: int
    panels: int
    k_chunks: int


class Packer(NamedTuple):
    """``launch(stream, weight, bias, packed weight, packed bias)`` fills arrays of these sizes."""

    weight_size: int
    bias_size: int
    launch: Bound


@dataclass(frozen=True)
class DecoderTile(ConvTile):
    side: int = 3

    @property
    def taps(self) -> int:
        return self.side**2

    @property
    def pixels(self) -> int:
        return math.prod(size + self.side - 1 for size in self.rectangle)


def tile_for(side: int, width: int, dtype: DType) -> DecoderTile:
    return DecoderTile(HALO, _atoms_m(dtype.itemsize), width, side)


def padded(channels: int) -> int:
    return round_up(channels, 16)


@cached_plan
def plan_packing(device: Device, step: Conv, source: DType, dtype: DType) -> Packer:
    layer = _layer(step, dtype, device.limits)
    panels = Panels(
        _phases(step) * layer.panels, layer.width, step.side**2, layer.k_chunks, dtype.itemsize
    )
    grid = panels.blocks(device.limits), panels.threads
    launch = _PACK[c_name(source), c_name(dtype)].bind(device, *grid, layer)
    return Packer(panels.size, layer.panels * layer.width, launch)


def lay_out_moments(step: Conv, batch: Batch, groups: int) -> MomentsLayout:
    bundle, scale = 1 if step.channels // groups % 4 else 4, step.inputs[0].scale
    rows, columns = tile_for(step.side, WIDTHS[0], batch.dtype).rectangle
    tiles_y, tiles_x = ceil_div(scale * batch.height, rows), ceil_div(scale * batch.width, columns)
    parts = tiles_y * tiles_x * _phases(step) * _TILE_WARPS
    return MomentsLayout(bundle, padded(step.channels) // bundle, parts)


def bind_conv(device: Device, step: Conv, batch: Batch, groups: int) -> Bound:
    """Return ``launch(stream, x, norm, weight, bias, skip, y, moments)``."""
    limits = device.limits
    layer, moments = _layer(step, batch.dtype, limits), lay_out_moments(step, batch, groups)
    tile = tile_for(step.side, layer.width, batch.dtype)
    tiles = batch.images * moments.parts // _TILE_WARPS * layer.panels
    schedule = Schedule(tiles, tile.stages(batch.dtype.itemsize, limits))
    kernel = _CONV[c_name(batch.dtype), step.side, tile.atoms_m, layer.width]
    blocks = min(tiles, limits.multiprocessors)
    return kernel.bind(device, blocks, _TILE_THREADS, _lay_out(step, batch), schedule, moments)


def bind_norm_affine(device: Device, batch: Batch, groups: int, step: Conv, source: DType) -> Bound:
    """Return ``launch(stream, moments, weight, bias, norm)``, for a GroupNorm of the step."""
    moments, channels = lay_out_moments(step, batch, groups), step.channels // groups
    values = channels * step.scale**2 * batch.height * batch.width
    threads = min(ceil_div(moments.parts * channels // moments.bundle_channels, 8 * 32) * 32, 1024)
    described = _Groups(values, _EPS, groups, channels, batch.dtype.itemsize == 4)
    return _NORM_AFFINE[c_name(source)].bind(
        device, batch.images * groups, threads, moments, described
    )


def _lay_out(step: Conv, batch: Batch) -> Convolution:
    """The input's strides count pixels, and the outputs are counted before any upsampling."""

    def images(scale: int, channels: int) -> Images:
        return Images(batch.images, channels, scale * batch.height, scale * batch.width, True)

    source, taps = step.inputs[0], (1, 1) if step.side == 1 else (3, 3)
    conv = lay_out(
        images(source.scale, 1), taps, ConvOptions(padding="same", mode=batch.padding_mode)
    )
    channels, filters = padded(source.channels), padded(step.channels)
    output = Strides.of(images(step.scale, filters))
    return replace(conv, channels=channels, filters=filters, output=output)


def _phases(step: Conv) -> int:
    return 4 if step.side == 2 else 1


def _layer(step: Conv, dtype: DType, limits: Limits) -> _PackedLayer:
    channels, filters = step.inputs[0].channels, padded(step.channels)
    width = choose_width(filters, False, dtype, limits)
    k_chunks = count_k_chunks(padded(channels), dtype)
    return _PackedLayer(
        step.channels, channels, step.side, width, ceil_div(filters, width), k_chunks
    )
