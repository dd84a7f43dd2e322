"""The families of VAEs: the sizes of one half, and its topology."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

from .._layers.checks import check_integer
from .._runtime import cached_plan
from ._config import Config, Half
from ._network import Network, Shortcut, Step

#: Published VAEs have 4 levels, 2 layers per block and up to 1024 channels.
MAX_LEVELS, MAX_LAYERS_PER_BLOCK, MAX_WIDTH, MAX_PATCH = 16, 64, 2**16, 64


class Output(NamedTuple):
    """The channels of the last step that make one result, and what they are clamped to."""

    first: int
    channels: int
    least: float = -math.inf
    most: float = math.inf


@dataclass(frozen=True, kw_only=True)
class Architecture(ABC):
    is_video: ClassVar[bool]

    half: Half = "decoder"
    latent_channels: int
    #: Of each level, from the largest image to the smallest.
    widths: tuple[int, ...]
    #: Residual blocks in each level.
    depth: int
    #: Those of an image once its pixels are folded into patches.
    image_channels: int = 3
    patch: int = 1
    #: Whether a 1x1 convolution adjoins the latents.
    has_quant_conv: bool = True
    #: Whether an encoder's result is split and clamped, and a video decoder's is clamped.
    is_finished: bool = True

    @property
    def is_encoder(self) -> bool:
        return self.half == "encoder"

    @property
    def magnification(self) -> int:
        return self.patch << len(self.widths) - 1

    @property
    def period(self) -> int:
        """The frames that each latent stands for, except for the first."""
        return 1

    @property
    def side_multiple(self) -> int:
        """What an encoded image's sides must be multiples of."""
        return self.patch

    @property
    def network(self) -> Network:
        return _trace(self)

    @property
    def outputs(self) -> tuple[Output, ...]:
        channels = self.network.steps[-1].channels
        if self.is_finished and self.is_encoder:
            return Output(0, channels // 2), Output(channels // 2, channels // 2, -30, 20)
        is_clamped = self.is_finished and self.is_video
        return (Output(0, channels, -1, 1) if is_clamped else Output(0, channels),)

    def as_module(self) -> Self:
        """Return the part that diffusers' `encoder` or `decoder` computes."""
        return replace(self, patch=1, has_quant_conv=False, is_finished=False)

    @abstractmethod
    def trace_encoder(self, network: Network, x: Step) -> Step: ...

    @abstractmethod
    def trace_decoder(self, network: Network, x: Step) -> Step: ...


@dataclass(frozen=True, kw_only=True)
class ImageArchitecture(Architecture):
    """diffusers' AutoencoderKL and AutoencoderKLFlux2."""

    is_video = False
    groups: int = 32
    has_attention: bool = True

    @classmethod
    def of(cls, config: Config, half: Half) -> Self:
        """Read a config of diffusers. Only the entries that later versions added may be missing."""
        is_decoder = half == "decoder"
        has_own = is_decoder and config.get("decoder_block_out_channels")
        return cls(
            half=half,
            latent_channels=_count(config, "latent_channels"),
            widths=_per_level(config, "decoder_" * bool(has_own) + "block_out_channels"),
            depth=_count(config, "layers_per_block", 0, MAX_LAYERS_PER_BLOCK) + is_decoder,
            image_channels=_count(config, "out_channels" if is_decoder else "in_channels"),
            has_quant_conv=bool(config.get(f"use_{'post_' * is_decoder}quant_conv", True)),
            groups=_count(config, "norm_num_groups"),
            has_attention=bool(config.get("mid_block_add_attention", True)),
        )

    def trace_encoder(self, network: Network, x: Step) -> Step:
        x = network.conv("conv_in", x, self.widths[0])
        for level, width in enumerate(self.widths):
            for block in range(self.depth):
                x = network.residual(f"down_blocks.{level}.resnets.{block}", x, width)
            if level + 1 < len(self.widths):
                x = network.downsample(f"down_blocks.{level}.downsamplers.0.conv", x)
        x = network.middle(x, self.has_attention)
        return network.conv("conv_out", x, 2 * self.latent_channels, norm="conv_norm_out")

    def trace_decoder(self, network: Network, x: Step) -> Step:
        x = network.middle(network.conv("conv_in", x, self.widths[-1]), self.has_attention)
        for level, width in enumerate(self.widths[::-1]):
            for block in range(self.depth):
                x = network.residual(f"up_blocks.{level}.resnets.{block}", x, width)
            if level + 1 < len(self.widths):
                x = network.upsample(f"up_blocks.{level}.upsamplers.0.conv", x, width)
        return network.conv("conv_out", x, self.image_channels, norm="conv_norm_out")


@dataclass(frozen=True, kw_only=True)
class VideoArchitecture(Architecture):
    """diffusers' AutoencoderKLWan and AutoencoderKLQwenImage."""

    is_video = True
    #: The widths are multiples of this, and an encoder starts with it.
    base_width: int
    #: Whether the frame rate halves between each level and the next smaller one.
    temporal: tuple[bool, ...]
    #: Whether each level has a shortcut around it, as in Wan 2.2.
    is_residual: bool = False

    @classmethod
    def of(cls, config: Config, half: Half) -> Self:
        """Read a config of diffusers. Only the entries that Qwen-Image's lacks may be missing."""
        is_decoder = half == "decoder"
        base = _count(
            config, "decoder_" * (is_decoder and "decoder_base_dim" in config) + "base_dim"
        )
        widths = tuple(base * each for each in _per_level(config, "dim_mult", MAX_WIDTH // base))
        temporal = config["temperal_downsample"]
        if not isinstance(temporal, Sequence) or len(temporal) != len(widths) - 1:
            raise ValueError(
                f"temperal_downsample must have {len(widths) - 1} values, got {temporal!r}."
            )
        config = {"input_channels": 3, "patch_size": 1, **config}
        channels = "out_channels" if is_decoder else "in_channels"
        architecture = cls(
            half=half,
            latent_channels=_count(config, "z_dim"),
            widths=widths,
            depth=_count(config, "num_res_blocks", 1, MAX_LAYERS_PER_BLOCK) + is_decoder,
            image_channels=_count(config, channels if channels in config else "input_channels"),
            patch=_count(config, "patch_size", 1, MAX_PATCH),
            base_width=base,
            temporal=tuple(map(bool, temporal)),
            is_residual=bool(config.get("is_residual")),
        )
        architecture._check_divisions()
        return architecture

    @property
    def period(self) -> int:
        return 1 << sum(self.temporal)

    @property
    def side_multiple(self) -> int:
        return self.magnification if self.is_residual else self.patch

    def trace_encoder(self, network: Network, x: Step) -> Step:
        x = network.conv("conv_in", x, self.base_width)
        for level, width in enumerate(self.widths):
            start, is_last = x, level + 1 == len(self.widths)
            *blocks, resampler = self._down_names(level)
            for name in blocks:
                is_end = self.is_residual and is_last and name == blocks[-1]
                x = network.residual(name, x, width, start if is_end else None)
            if is_last:
                break
            skip = self._around(network, start, width, -1, x.period << self.temporal[level])
            if self.temporal[level]:
                x = network.downsample(f"{resampler}.resample.1", x)
                x = network.halve_rate(f"{resampler}.time_conv", x, *skip)
            else:
                x = network.downsample(f"{resampler}.resample.1", x, *skip)
        return network.conv(
            "conv_out", network.middle(x), 2 * self.latent_channels, norm="norm_out"
        )

    def trace_decoder(self, network: Network, x: Step) -> Step:
        x = network.middle(network.conv("conv_in", x, self.widths[-1]))
        for level, width in enumerate(self.widths[::-1]):
            start = x
            for block in range(self.depth):
                x = network.residual(f"up_blocks.{level}.resnets.{block}", x, width)
            if level + 1 == len(self.widths):
                break
            resampler = f"up_blocks.{level}.{'upsampler' if self.is_residual else 'upsamplers.0'}"
            if self.temporal[-1 - level]:
                x = network.double_rate(f"{resampler}.time_conv", x)
            skip = self._around(network, start, width, 1, x.period)
            filters = width if self.is_residual else width // 2
            x = network.upsample(f"{resampler}.resample.1", x, filters, *skip)
        return network.conv("conv_out", x, self.image_channels, norm="norm_out")

    def _down_names(self, level: int) -> list[str]:
        """Return those of a level's blocks, and then of its resampler."""
        if not self.is_residual:
            return [f"down_blocks.{level * (self.depth + 1) + at}" for at in range(self.depth + 1)]
        blocks = (f"down_blocks.{level}.resnets.{block}" for block in range(self.depth))
        return [*blocks, f"down_blocks.{level}.downsampler"]

    def _around(
        self, network: Network, start: Step, width: int, doublings: int, period: int
    ) -> list[Step]:
        """Return the shortcut around a level that resamples, if there is one."""
        shape = {"channels": width, "doublings": start.doublings + doublings, "period": period}
        return [network.shortcut(start, **shape)] if self.is_residual else []

    def _check_divisions(self) -> None:
        if self.image_channels % self.patch**2:
            raise ValueError(
                f"patch_size={self.patch} does not suit images of {self.image_channels} channels."
            )
        if any(
            isinstance(step, Shortcut) and step.share.denominator > 1 for step in self.network.steps
        ):
            raise ValueError(f"Unknown architecture: no shortcut joins the widths {self.widths}.")


@cached_plan
def _trace(architecture: Architecture) -> Network:
    network = Network(architecture.is_video)
    if architecture.is_encoder:
        x = architecture.trace_encoder(network, network.load(architecture.image_channels))
        if architecture.has_quant_conv:
            network.mix("quant_conv", x)
    else:
        name = "post_quant_conv" if architecture.has_quant_conv else None
        z = network.load(architecture.latent_channels, architecture.period, name)
        architecture.trace_decoder(network, z)
    return network


def _count(config: Config, name: str, least: int = 1, most: int = MAX_WIDTH) -> int:
    return check_integer(config[name], name, least, most)


def _per_level(config: Config, name: str, most: int = MAX_WIDTH) -> tuple[int, ...]:
    values: Any = config[name]
    if not isinstance(values, Sequence) or not 1 <= len(values) <= MAX_LEVELS:
        raise ValueError(f"{name} must be a list of 1 to {MAX_LEVELS} widths.")
    return tuple(check_integer(each, name, 1, most) for each in values)
