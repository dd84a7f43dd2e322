"""Converts between a VAE's latents and a sampler's, which are scaled and packed into patches."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._layers.checks import check_axes, check_real
from .._layers.elements import REALS, THREADS
from .._runtime import Array, Call, Kernel, Shape
from .._runtime.interop import to_host, unmasked
from .._runtime.signature import c_name
from ..functional._checks import Pair, check_pair
from ._architecture import MAX_PATCH
from ._checkpoint.detect import Checkpoint
from ._wan_statistics import WAN_STATISTICS

_RESCALE = Kernel("vae/rescale_latents.cu", "rescale_latents", REALS)

_FLUX1_CHANNELS, _FLUX2_CHANNELS = 16, 32
#: Some published configs are older than this entry, and rely on diffusers' default.
_SD_CHANNELS, _SD_FACTORS = 4, {"scaling_factor": 0.18215}

_UNSCALED = "The checkpoint does not say how its latents are scaled. Load it with"
#: By the number of latent channels, which several models share.
_ADVICE = {
    _SD_CHANNELS: f"{_UNSCALED} scaling_factor=0.13025 for SDXL, or scaling_factor=0.18215 for SD"
    " 1.5.",
    _FLUX1_CHANNELS: f"{_UNSCALED} scaling_factor=0.3611 and shift_factor=0.1159 for FLUX.1, or"
    " scaling_factor=1.5305 and shift_factor=0.0609 for SD3.",
    _FLUX2_CHANNELS: "The checkpoint lacks bn.running_mean and bn.running_var, which scale its"
    " latents.",
}


class _Packed(NamedTuple):
    channel_stride: int
    pixel_stride: int
    images: int
    channels: int
    height: int
    width: int
    patch_height: int
    patch_width: int


class LatentSpace:
    def __init__(self, checkpoint: Checkpoint) -> None:
        architecture, config = checkpoint.architecture, checkpoint.config
        self._channels, self._zoom = architecture.latent_channels, architecture.magnification
        self._is_video = architecture.is_video
        # FLUX.2 normalizes its latents once they are packed, and FLUX.1 and Qwen-Image before. SD
        # packs none.
        self._only_packed = "bn.running_mean" in checkpoint or "bn.running_var" in checkpoint
        packs = self._only_packed or self._channels == _FLUX1_CHANNELS
        patch = 2 if packs else 1
        # For video, patch_size is that of the pixels.
        self._patch = check_pair(
            patch if self._is_video else config.get("patch_size", patch), "patch_size"
        )
        if max(self._patch) > MAX_PATCH:
            raise ValueError(f"patch_size must be at most {MAX_PATCH}, got {self._patch}.")
        self._packed_channels = self._channels * math.prod(self._patch)
        #: The scales and the shifts, if they are known.
        self._affine: NDArray[np.float64] | None
        if self._only_packed:
            self._affine = self._from_statistics(checkpoint)
        elif self._is_video:
            config = {"scaling_factor": 1.0, **WAN_STATISTICS.get(self._channels, {}), **config}
            # diffusers' default has 16 values, whatever the number of channels.
            shapes = {np.shape(config.get(name, ())) for name in ("latents_mean", "latents_std")}
            is_known = shapes == {(self._channels,)}
            self._affine = self._from_factors(config) if is_known else None
        else:
            self._affine = self._from_factors(dict(config))

    def denormalize(self, call: Call, latents: Array, image_size: Any) -> Array:
        affine = self._require_affine(call, "denormalize")
        size = None if image_size is None else check_pair(image_size, "image_size")
        if self._is_video and len(latents.shape) not in (2, 3):
            shape, packed = latents.shape, self._describe_clips(latents.shape, "latents")
            found = self._zoom * shape[-2], self._zoom * shape[-1]
            _check_size(size, found, shape)
        else:
            leading, packed = self._describe(latents.shape, size)
            planes = packed.height * packed.patch_height, packed.width * packed.patch_width
            shape = *leading, self._channels, *planes
            if self._is_video:
                shape = packed.images, self._channels, 1, *planes
        check_axes(shape[-2:], "latents")
        return _rescale(call, latents, affine, packed, shape, packs=False)

    def normalize(self, call: Call, z: Array, tokens: bool) -> Array:
        affine = self._require_affine(call, "normalize")
        if self._is_video:
            packed, leading = self._describe_clips(z.shape, "z"), z.shape[:1]
            if tokens and z.shape[2] != 1:
                raise ValueError(f"Tokens are those of one frame, but z has {z.shape[2]}.")
        elif len(z.shape) in (3, 4) and z.shape[-3] == self._channels:
            *_, height, width = z.shape
            packed, leading = _planes(z.shape[:-3], self._channels, height, width), z.shape[:-3]
        else:
            raise ValueError(f"z must have shape (N, {self._channels}, h, w), got {z.shape}.")
        check_axes(z.shape[-2:], "z")
        if not tokens and not self._only_packed:
            return _rescale(call, z, affine, packed, z.shape, packs=True)

        (height, odd_rows), (width, odd_columns) = map(divmod, z.shape[-2:], self._patch)
        if odd_rows or odd_columns:
            pixels = tuple(self._zoom * side for side in self._patch)
            raise ValueError(
                f"z must divide into patches of {self._patch}, got sides of {z.shape[-2:]}. Crop"
                f" the images to multiples of {pixels}."
            )
        packed = _planes(leading, self._packed_channels, height, width, self._patch)
        shape = *leading, self._packed_channels, height, width
        if tokens:
            packed = packed._replace(channel_stride=1, pixel_stride=self._packed_channels)
            shape = *leading, height * width, self._packed_channels
        return _rescale(call, z, affine, packed, shape, packs=True)

    def _require_affine(self, call: Call, name: str) -> NDArray[np.float64]:
        if self._affine is None and self._is_video:
            raise ValueError(
                f"{_UNSCALED} latents_mean and latents_std, of {self._channels} values each."
            )
        if self._affine is None:
            raise ValueError(_ADVICE.get(self._channels, f"{_UNSCALED} scaling_factor."))
        if call.is_capturing():
            raise ValueError(
                f"{name} uploads its scales, so it cannot be captured in a CUDA graph. Call it"
                " outside the capture."
            )
        return self._affine

    def _describe_clips(self, shape: Shape, name: str) -> _Packed:
        """A clip's frames count as more rows."""
        if len(shape) != 5 or shape[1] != self._channels:
            raise ValueError(f"{name} must have shape (N, {self._channels}, T, h, w), got {shape}.")
        check_axes((shape[2] * shape[3],), name)
        return _planes(shape[:1], shape[1], shape[2] * shape[3], shape[4])

    def _describe(self, shape: Shape, size: Pair | None) -> tuple[Shape, _Packed]:
        """Return the batch axis if there is one, and where the values are."""
        plain, packed = self._channels, self._packed_channels
        has_planes = not self._is_video and len(shape) in (3, 4) and shape[-3] in (plain, packed)
        has_tokens = len(shape) in (2, 3) and shape[-1] == packed
        if has_tokens and (size or not has_planes):
            return shape[:-2], self._tokens(shape, size)
        if not has_planes:
            axes = f"{packed if self._only_packed else plain}{', T' * self._is_video}, h, w"
            raise ValueError(
                f"latents must have shape (N, {axes}) or, as tokens, (N, h * w, {packed}),"
                f" got {shape}."
            )
        channels, height, width = shape[-3:]
        if self._only_packed and channels != packed:
            raise ValueError(
                f"latents has {plain} channels, so it is unpacked and ready for decode, as the"
                f" Klein pipeline's are. denormalize takes {packed} channels."
            )
        patch = self._patch if channels == packed else (1, 1)
        _check_size(size, (self._zoom * patch[0] * height, self._zoom * patch[1] * width), shape)
        return shape[:-3], _planes(shape[:-3], channels, height, width, patch)

    def _tokens(self, shape: Shape, size: Pair | None) -> _Packed:
        if size is None:
            raise ValueError(
                f"latents of shape {shape} are tokens, which need image_size=(height, width)."
            )
        height, width = (
            side // (self._zoom * patch) for side, patch in zip(size, self._patch, strict=True)
        )
        if height * width != shape[-2]:
            raise ValueError(
                f"image_size={size} needs {height * width} tokens, but latents has {shape[-2]}."
            )
        return _Packed(1, shape[-1], math.prod(shape[:-2]), shape[-1], height, width, *self._patch)

    def _from_statistics(self, checkpoint: Checkpoint) -> NDArray[np.float64]:
        names = "bn.running_var", "bn.running_mean"
        for name in names:
            checkpoint.require(name, (self._packed_channels,))
        given = (to_host(unmasked(checkpoint.tensor(name), name)) for name in names)
        variance, mean = (np.array(values, np.float64) for values in given)
        eps = check_real(checkpoint.config.get("batch_norm_eps", 1e-4), "batch_norm_eps", 0)
        return np.stack([np.sqrt(variance + eps), mean])

    def _from_factors(self, config: dict[str, Any]) -> NDArray[np.float64] | None:
        # FLUX.1 and SD3 both shift. A config of diffusers that has no shift means none.
        knows_shift = not {"shift_factor", "latents_mean", "_class_name"}.isdisjoint(config)
        if self._channels == _FLUX1_CHANNELS and not knows_shift:
            return None
        if self._channels == _SD_CHANNELS and config.get("_class_name") == "AutoencoderKL":
            config = _SD_FACTORS | config
        if "scaling_factor" not in config:
            return None
        if not (factor := check_real(config["scaling_factor"], "scaling_factor", 0)):
            raise ValueError("scaling_factor must be positive, got 0.")
        shift = check_real(config.get("shift_factor", 0.0), "shift_factor")
        deviation, mean = (
            np.array(config.get(name, [default] * self._channels), np.float64)
            for name, default in (("latents_std", 1), ("latents_mean", 0))
        )
        if not deviation.shape == mean.shape == (self._channels,):
            raise ValueError(
                f"latents_mean and latents_std must each have {self._channels} values."
            )
        return np.stack([deviation / factor, mean + shift])


def _planes(
    leading: Shape, channels: int, height: int, width: int, patch: Pair = (1, 1)
) -> _Packed:
    return _Packed(height * width, 1, math.prod(leading), channels, height, width, *patch)


def _check_size(size: Pair | None, found: Pair, shape: Shape) -> None:
    if size not in (None, found):
        raise ValueError(f"image_size is {size}, but latents of shape {shape} give {found}.")


def _rescale(
    call: Call, x: Array, affine: NDArray[np.float64], packed: _Packed, shape: Shape, *, packs: bool
) -> Array:
    y = call.empty(shape, x.dtype)
    affine = affine.repeat(packed.channels // affine.shape[1], axis=1)
    blocks = call.device.limits.blocks(y.size, THREADS)
    launch = _RESCALE[c_name(y.dtype)].bind(call.device, blocks, THREADS, packed, packs)
    launch(call.stream, x, call.take(affine, "The scale of latents"), y)
    return y
