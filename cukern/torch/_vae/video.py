"""The stand-ins for the modules of AutoencoderKLWan and AutoencoderKLQwenImage.

diffusers gives a half one piece of a clip at a time, with a list in which each causal convolution
keeps its history. Ours goes in that list's first slot. Other code might read or copy the list, so
we stand in only within diffusers' own loops, which do neither.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from diffusers.models.autoencoders import autoencoder_kl_qwenimage as qwen
from diffusers.models.autoencoders import autoencoder_kl_wan as wan
from torch import Tensor, nn

from ..._runtime import begin_call
from ...vae._graph.job import Job
from ...vae._graph.shapes import input_name
from ...vae._graph.weights import LiveWeights, StoredWeights
from .stand_in import HalfStandIn, QuantStandIn, calling_vae


@dataclass
class _Clip:
    """A single frame needs no history. So the first runs alone, and again if more follow."""

    first: Tensor
    job: Job | None = None


class _Half(HalfStandIn):
    #: What the original's constructor calls the channels of images, and the temporal resamplers.
    _names: ClassVar[tuple[str, str]]

    def forward(self, x: Any, feat_cache: Any = None, *others: Any, **named: Any) -> Any:
        if feat_cache and isinstance(feat_cache[0], _Clip):
            return self._continue(x, feat_cache[0])
        is_start = not torch.compiler.is_compiling() and self._starts_clip(feat_cache)
        if (reading := self._read_for(x) if is_start else None) is None:
            return self.original.forward(self, x, feat_cache, *others, **named)
        feat_cache[0] = _Clip(x := self._in_working_dtype(x, reading.tensors))
        return self._compute(x, reading)

    def _starts_clip(self, cache: Any) -> bool:
        name = "_enc_feat_map" if self._architecture.is_encoder else "_feat_map"
        is_empty = cache and all(entry is None for entry in cache)
        return bool(is_empty) and cache is getattr(calling_vae(), name, None)

    @torch.compiler.disable
    def _continue(self: Any, x: Tensor, clip: _Clip) -> Any:
        name = input_name(self._architecture)
        with begin_call(x) as call:
            if clip.job is None:
                first = call.take(clip.first, name)
                tensors = dict(self.named_parameters(remove_duplicate=False))
                live = LiveWeights(tensors.__getitem__, self._architecture, first.dtype)
                weights = StoredWeights(call, live)
                clip.job = Job(call, self._architecture, weights, first, first.dtype, "zeros")
                clip.job.run_piece(call, first)
            piece = call.take(x.to(clip.first.dtype), name)
            return call.deliver(*clip.job.run_piece(call, piece))

    @classmethod
    def _build(cls, architecture: Any) -> tuple[nn.Module, str]:
        base, temporal = architecture.base_width, list(architecture.temporal)
        channels, resamplers = cls._names
        options = {
            "dim": base,
            "z_dim": architecture.latent_channels * (1 + architecture.is_encoder),
            "dim_mult": [width // base for width in architecture.widths],
            "num_res_blocks": architecture.depth - (not architecture.is_encoder),
            channels: architecture.image_channels,
            resamplers: temporal if architecture.is_encoder else temporal[::-1],
        }
        if architecture.is_residual:
            options["is_residual"] = True
        return cls.original(**options), architecture.half


class _QuantConv(QuantStandIn):
    def forward(self, x: Tensor, cache_x: Tensor | None = None) -> Any:
        return self._run(x) if cache_x is None else self.original.forward(self, x, cache_x)


class WanEncoder3d(_Half, wan.WanEncoder3d):
    original, _names = wan.WanEncoder3d, ("in_channels", "temperal_downsample")


class WanDecoder3d(_Half, wan.WanDecoder3d):
    original, _names = wan.WanDecoder3d, ("out_channels", "temperal_upsample")


class WanCausalConv3d(_QuantConv, wan.WanCausalConv3d):
    original = wan.WanCausalConv3d


class QwenImageEncoder3d(_Half, qwen.QwenImageEncoder3d):
    original, _names = qwen.QwenImageEncoder3d, ("input_channels", "temperal_downsample")


class QwenImageDecoder3d(_Half, qwen.QwenImageDecoder3d):
    original, _names = qwen.QwenImageDecoder3d, ("input_channels", "temperal_upsample")


class QwenImageCausalConv3d(_QuantConv, qwen.QwenImageCausalConv3d):
    original = qwen.QwenImageCausalConv3d


HALVES = WanEncoder3d, WanDecoder3d, QwenImageEncoder3d, QwenImageDecoder3d
QUANT_CONVS = WanCausalConv3d, QwenImageCausalConv3d
