"""Sizes the launches of a network's convolutions and norms, and of packing their weights."""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from ..._layers.elements import ITEMSIZES, REALS, TILE_REALS, count_k_chunks
from ..._layers.panels import Panels
from ..._runtime import FLOAT32, Bound, Device, DType, Kernel, Limits, cached_plan, ceil_div
from ..._runtime.signature import c_name
from ...functional._checks import Images
from ...functional._conv.geometry import Convolution, ConvOptions, Strides, lay_out
from ...functional._conv.tiling import GATHER, HALO, WIDTHS, ConvTile, Schedule, choose_width
from ...functional._norm.rms import plan_rms_norm
from .._network import DOWNSAMPLING, POINT, SQUARE, UPSAMPLING, Conv, RmsNorm, Step
from .batch import Batch, padded

#: The side of the packed kernel.
_SIDES = {POINT: 1, UPSAMPLING: 2, SQUARE: 3, DOWNSAMPLING: 3}
_NETWORKS = "kImages", "kVideo"
_TILE_THREADS, _TILE_WARPS = 3 * 128, 8
_EPS, _LEAST_RMS_NORM = 1e-6, 1e-12


@dataclass(frozen=True)
class _HaloTile(ConvTile):
    side: int = 3

    @property
    def taps(self) -> int:
        return self.side**2

    @property
    def pixels(self) -> int:
        return math.prod(size + self.side - 1 for size in self.rectangle)


def _tiles(window: str, width: int, itemsize: int) -> list[ConvTile]:
    """Return the choices, from the best. A float32 product needs more registers."""
    atoms_m = 1 if itemsize == 4 else 2
    if window == DOWNSAMPLING:
        return [ConvTile(GATHER, each, width) for each in range(atoms_m, 0, -1)]
    return [_HaloTile(HALO, atoms_m, width, side=_SIDES[window])]


def _choose_tile(window: str, width: int, itemsize: int, limits: Limits) -> ConvTile | None:
    fitting = (
        tile for tile in _tiles(window, width, itemsize) if tile.shared_bytes(itemsize, limits)
    )
    return next(fitting, None)


def _shared_bytes(
    limits: Limits, real: str, window: str, atoms_m: int, width: int, network: str
) -> int | None:
    tile = _choose_tile(window, width, ITEMSIZES[real], limits)
    return tile.shared_bytes(ITEMSIZES[real], limits) if tile and tile.atoms_m == atoms_m else None


_CONV = Kernel(
    "vae/fused_conv.cu",
    "fused_conv",
    [
        (real, window, tile.atoms_m, width, network)
        for real, window, width, network in product(TILE_REALS, _SIDES, WIDTHS, _NETWORKS)
        for tile in _tiles(window, width, ITEMSIZES[real])
    ],
    hot=True,
    shared=_shared_bytes,
)
_PACK = Kernel("vae/pack_layer.cu", "pack_layer", product(REALS, TILE_REALS))
_NORM_AFFINE = Kernel("vae/norm_affine.cu", "norm_affine", REALS)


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
    depth: int
    depth_taps: int
    width: int
    panels: int
    k_chunks: int


class Packer(NamedTuple):
    """``launch(stream, weight, bias, *packed)`` fills arrays of these sizes."""

    weight_size: int
    bias_size: int
    launch: Bound


@cached_plan
def plan_packing(
    device: Device, step: Conv, depth_taps: int, source: DType, dtype: DType
) -> Packer:
    channels, side = step.inputs[0].channels, _SIDES[step.window]
    width, panels = _panels(step, dtype, device.limits)
    k_chunks = count_k_chunks(padded(channels), dtype)
    layer = _PackedLayer(
        step.channels, channels, side, step.reach, depth_taps, width, panels, k_chunks
    )
    packed = Panels(_phases(step) * depth_taps * panels, width, side**2, k_chunks, dtype.itemsize)
    grid = packed.blocks(device.limits), packed.threads
    launch = _PACK[c_name(source), c_name(dtype)].bind(device, *grid, layer)
    return Packer(packed.size, panels * width, launch)


def lay_out_moments(step: Conv, batch: Batch, groups: int, limits: Limits) -> MomentsLayout:
    bundle = 1 if step.channels // groups % 4 else 4
    parts = _count_windows(step, batch, limits) * _TILE_WARPS
    return MomentsLayout(bundle, padded(step.channels) // bundle, parts)


def bind_conv(device: Device, step: Conv, batch: Batch, groups: int | None) -> Bound:
    """Return ``launch(stream, *three frames, norm, weight, bias, skip, y, sums)``.

    A network for video has no `groups`.
    """
    limits, dtype = device.limits, batch.dtype
    tile, panels = _tile(step, dtype, limits), _panels(step, dtype, limits)[1]
    tiles = batch.images * _count_windows(step, batch, limits) * panels
    schedule = Schedule(tiles, tile.stages(dtype.itemsize, limits))
    kernel = _CONV[c_name(dtype), step.window, tile.atoms_m, tile.width, _NETWORKS[groups is None]]
    moments = lay_out_moments(step, batch, groups or 1, limits)
    blocks = min(tiles, limits.multiprocessors)
    return kernel.bind(device, blocks, _TILE_THREADS, _lay_out(step, batch), schedule, moments)


def bind_rms_norm(device: Device, step: RmsNorm, batch: Batch) -> Bound:
    """Return ``launch(stream, x, gain, y)``."""
    shape = batch.images, *batch.plane(step), padded(step.channels)
    options = _LEAST_RMS_NORM, step.activate, shape[-1] - step.channels, FLOAT32
    return plan_rms_norm(device, shape, batch.dtype, "NHWC", *options)[1]


def bind_norm_affine(device: Device, batch: Batch, groups: int, step: Conv, source: DType) -> Bound:
    """Return ``launch(stream, moments, weight, bias, norm)``, for a GroupNorm of the step."""
    moments, channels = lay_out_moments(step, batch, groups, device.limits), step.channels // groups
    values = channels * math.prod(batch.plane(step))
    threads = min(ceil_div(moments.parts * channels // moments.bundle_channels, 8 * 32) * 32, 1024)
    described = _Groups(values, _EPS, groups, channels, batch.dtype.itemsize == 4)
    return _NORM_AFFINE[c_name(source)].bind(
        device, batch.images * groups, threads, moments, described
    )


def _lay_out(step: Conv, batch: Batch) -> Convolution:
    """Upsampling counts its outputs in the small image. A halo's input strides count pixels."""

    def images(of: Step, channels: int) -> Images:
        return Images(batch.images, channels, *batch.plane(of), channels_last=True)

    source, filters = step.inputs[0], padded(step.channels)
    channels, taps = padded(source.channels), (1, 1) if step.window == POINT else (3, 3)
    if step.window == DOWNSAMPLING:  # diffusers pads this with zeros, whatever the mode.
        conv = lay_out(images(source, channels), taps, ConvOptions((2, 2), ((0, 1), (0, 1))))
    else:
        conv = lay_out(
            images(source, 1), taps, ConvOptions(padding="same", mode=batch.padding_mode)
        )
    output = Strides.of(images(step, filters))
    return replace(conv, channels=channels, filters=filters, output=output)


def _count_windows(step: Conv, batch: Batch, limits: Limits) -> int:
    """Count those of one image."""
    plane = batch.plane(step.inputs[0] if step.window == UPSAMPLING else step)
    return _phases(step) * math.prod(
        map(ceil_div, plane, _tile(step, batch.dtype, limits).rectangle)
    )


def _phases(step: Conv) -> int:
    return 4 if step.window == UPSAMPLING else 1


def _tile(step: Conv, dtype: DType, limits: Limits) -> ConvTile:
    tile = _choose_tile(step.window, _panels(step, dtype, limits)[0], dtype.itemsize, limits)
    assert tile, "choose_width leaves room for every window"
    return tile


def _panels(step: Step, dtype: DType, limits: Limits) -> tuple[int, int]:
    """Return their width and their number."""
    width = choose_width(padded(step.channels), False, dtype, limits)
    return width, ceil_div(padded(step.channels), width)
