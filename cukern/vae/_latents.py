"""Undoes what a sampler's latents have been through: scaling, and packing into patches."""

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
from ._checkpoint.detect import Checkpoint

_UNPACK = Kernel("vae/unpack_latents.cu", "unpack_latents", REALS)

_MAX_PATCH = 64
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
    _FLUX2_CHANNELS: "The checkpoint lacks bn.running_mean and bn.running_var, which denormalize"
    " needs.",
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
        # FLUX.2 normalizes its latents once they are packed, FLUX.1 before, and SD packs none.
        self._only_packed = "bn.running_mean" in checkpoint or "bn.running_var" in checkpoint
        packs = self._only_packed or self._channels == _FLUX1_CHANNELS
        self._patch = check_pair(config.get("patch_size", 2 if packs else 1), "patch_size")
        if max(self._patch) > _MAX_PATCH:
            raise ValueError(f"patch_size must be at most {_MAX_PATCH}, got {self._patch}.")
        self._packed_channels = self._channels * math.prod(self._patch)
        #: The scales and the shifts, if they are known.
        self._affine = (
            self._from_statistics(checkpoint)
            if self._only_packed
            else self._from_factors(dict(config))
        )

    def denormalize(self, call: Call, latents: Array, image_size: Any) -> Array:
        if self._affine is None:
            raise ValueError(_ADVICE.get(self._channels, f"{_UNSCALED} scaling_factor."))
        if call.is_capturing():
            raise ValueError(
                "denormalize uploads its scales, so it cannot be captured in a CUDA graph. Call it"
                " before the capture."
            )
        size = None if image_size is None else check_pair(image_size, "image_size")
        leading, packed = self._describe(latents.shape, size)
        planes = packed.height * packed.patch_height, packed.width * packed.patch_width
        check_axes(planes, "latents")
        z = call.empty((*leading, self._channels, *planes), latents.dtype)
        affine = self._affine.repeat(packed.channels // self._affine.shape[1], axis=1)
        blocks = call.device.limits.blocks(z.size, THREADS)
        launch = _UNPACK[c_name(z.dtype)].bind(call.device, blocks, THREADS, packed)
        launch(call.stream, latents, call.take(affine, "The scale of latents"), z)
        return z

    def _describe(self, shape: Shape, size: Pair | None) -> tuple[Shape, _Packed]:
        """Return the batch axis if there is one, and where the values are."""
        plain, packed = self._channels, self._packed_channels
        has_planes = len(shape) in (3, 4) and shape[-3] in (plain, packed)
        has_tokens = len(shape) in (2, 3) and shape[-1] == packed
        if has_tokens and (size or not has_planes):
            return shape[:-2], self._tokens(shape, size)
        if not has_planes:
            raise ValueError(
                f"latents must have shape (N, {packed if self._only_packed else plain}, h, w) or,"
                f" as tokens, (N, h * w, {packed}), got {shape}."
            )
        channels, height, width = shape[-3:]
        if self._only_packed and channels != packed:
            raise ValueError(
                f"latents has {plain} channels, so it is unpacked and ready for decode, as the"
                f" Klein pipeline's are. denormalize takes {packed} channels."
            )
        patch_height, patch_width = self._patch if channels == packed else (1, 1)
        if size not in (
            None,
            found := (self._zoom * patch_height * height, self._zoom * patch_width * width),
        ):
            raise ValueError(f"image_size is {size}, but latents of shape {shape} give {found}.")
        return shape[:-3], _Packed(
            height * width,
            1,
            math.prod(shape[:-3]),
            channels,
            height,
            width,
            patch_height,
            patch_width,
        )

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
