"""A decoder as a list of fused steps, and the weights that those need, under diffusers' names."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from .._layers.checks import check_integer
from .._runtime import Shape, cached_plan
from ._config import Config

#: Published decoders have 4 levels, 2 layers per block and up to 512 channels.
MAX_LEVELS, MAX_LAYERS_PER_BLOCK, MAX_WIDTH = 16, 64, 2**16


@dataclass(eq=False)
class Step:
    """An image, and how it is made. Each side is `scale` times the latents'."""

    channels: int
    scale: int
    inputs: "tuple[Step, ...]" = ()


@dataclass(eq=False, kw_only=True)
class Conv(Step):
    """Of the first input, after the GroupNorm `norm`, and plus a second input if there is one.

    A side of 3 takes SiLU after its norm, and a side of 2 stands for upsampling and then 3x3.
    """

    name: str
    side: int
    norm: str | None = None


class Attention(Step):
    """Of the queries, keys and values that are its inputs."""


class Architecture(NamedTuple):
    latent_channels: int
    #: Of each level, from the smallest image to the largest.
    widths: tuple[int, ...]
    #: Residual blocks in each level.
    depth: int = 3
    out_channels: int = 3
    groups: int = 32
    has_attention: bool = True
    has_post_quant: bool = True

    @classmethod
    def of(cls, config: Config) -> Self:
        """Read a config of diffusers. Only the entries that later versions added may be missing."""

        def number(name: str, least: int = 1, most: int = MAX_WIDTH) -> int:
            return check_integer(config[name], name, least, most)

        widths = config.get("decoder_block_out_channels") or config["block_out_channels"]
        if not isinstance(widths, Sequence) or not 1 <= len(widths) <= MAX_LEVELS:
            raise ValueError(f"block_out_channels must be a list of 1 to {MAX_LEVELS} widths.")
        return cls(
            number("latent_channels"),
            tuple(check_integer(each, "block_out_channels", 1, MAX_WIDTH) for each in widths[::-1]),
            number("layers_per_block", 0, MAX_LAYERS_PER_BLOCK) + 1,
            number("out_channels"),
            number("norm_num_groups"),
            bool(config.get("mid_block_add_attention", True)),
            bool(config.get("use_post_quant_conv", True)),
        )

    @property
    def magnification(self) -> int:
        return 1 << len(self.widths) - 1

    def steps(self) -> list[Step]:
        """Return them in order. The first is the latents, after `post_quant_conv`."""
        return _trace(self).steps

    def layers(self) -> Iterable[tuple[str, Shape]]:
        """Return each layer's name and its weight's shape. A bias has the first axis of that."""
        return _trace(self).shapes.items()


class _Tracer:
    """Builds the steps, and notes the weights that they need."""

    def __init__(self, latent_channels: int) -> None:
        self.steps = [Step(latent_channels, 1)]
        self.shapes: dict[str, Shape] = {}

    def conv(
        self,
        name: str,
        x: Step,
        filters: int,
        side: int,
        *skip: Step,
        norm: str | None = None,
        upsample: bool = False,
    ) -> Step:
        if norm:
            self.shapes[norm] = (x.channels,)
        self.shapes[name] = filters, x.channels, side, side
        scale, side = (2 * x.scale, 2) if upsample else (x.scale, side)
        return self._add(Conv(filters, scale, (x, *skip), name=name, side=side, norm=norm))

    def residual(self, name: str, x: Step, width: int) -> Step:
        hidden = self.conv(f"{name}.conv1", x, width, 3, norm=f"{name}.norm1")
        skip = x if x.channels == width else self.conv(f"{name}.conv_shortcut", x, width, 1)
        return self.conv(f"{name}.conv2", hidden, width, 3, skip, norm=f"{name}.norm2")

    def attention(self, name: str, x: Step) -> Step:
        norm = f"{name}.group_norm"
        heads = [self.conv(f"{name}.to_{part}", x, x.channels, 1, norm=norm) for part in "qkv"]
        attended = self._add(Attention(x.channels, x.scale, tuple(heads)))
        return self.conv(f"{name}.to_out.0", attended, x.channels, 1, x)

    def _add(self, step: Step) -> Step:
        self.steps.append(step)
        return step


@cached_plan
def _trace(architecture: Architecture) -> _Tracer:
    latents, widths = architecture.latent_channels, architecture.widths
    network = _Tracer(latents)
    if architecture.has_post_quant:
        network.shapes["post_quant_conv"] = latents, latents, 1, 1
    x = network.conv("conv_in", network.steps[0], widths[0], 3)
    x = network.residual("mid_block.resnets.0", x, widths[0])
    if architecture.has_attention:
        x = network.attention("mid_block.attentions.0", x)
    x = network.residual("mid_block.resnets.1", x, widths[0])
    for level, width in enumerate(widths):
        for block in range(architecture.depth):
            x = network.residual(f"up_blocks.{level}.resnets.{block}", x, width)
        if level + 1 < len(widths):
            x = network.conv(f"up_blocks.{level}.upsamplers.0.conv", x, width, 3, upsample=True)
    network.conv("conv_out", x, architecture.out_channels, 3, norm="conv_norm_out")
    return network
