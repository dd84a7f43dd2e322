"""A decoder's layers and their shapes, under diffusers' names."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from .._layers.checks import check_integer
from .._runtime import Shape
from ._config import Config

MID_ATTENTION = "mid_block.attentions.0"
#: Published decoders have 4 levels, 2 layers per block and up to 512 channels.
MAX_LEVELS, MAX_LAYERS_PER_BLOCK, MAX_WIDTH = 16, 64, 2**16


class Residual(NamedTuple):
    name: str
    inputs: int
    outputs: int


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

    def middle(self) -> list[Residual]:
        return [Residual(f"mid_block.resnets.{i}", self.widths[0], self.widths[0]) for i in (0, 1)]

    def level(self, index: int) -> list[Residual]:
        first, width = self.widths[max(index - 1, 0)], self.widths[index]
        return [
            Residual(f"up_blocks.{index}.resnets.{i}", width if i else first, width)
            for i in range(self.depth)
        ]

    def upsampler(self, index: int) -> str | None:
        return f"up_blocks.{index}.upsamplers.0.conv" if index + 1 < len(self.widths) else None

    def layers(self) -> Iterator[tuple[str, Shape]]:
        """Yield each layer's name and its weight's shape. A bias has the first axis of that."""
        latents, first, last = self.latent_channels, self.widths[0], self.widths[-1]
        if self.has_post_quant:
            yield "post_quant_conv", (latents, latents, 1, 1)
        yield "conv_in", (first, latents, 3, 3)
        if self.has_attention:
            yield f"{MID_ATTENTION}.group_norm", (first,)
            for projection in ("to_q", "to_k", "to_v", "to_out.0"):
                yield f"{MID_ATTENTION}.{projection}", (first, first, 1, 1)
        for block in self.middle():
            yield from _residual_layers(*block)
        for index, width in enumerate(self.widths):
            for block in self.level(index):
                yield from _residual_layers(*block)
            if upsampler := self.upsampler(index):
                yield upsampler, (width, width, 3, 3)
        yield "conv_norm_out", (last,)
        yield "conv_out", (self.out_channels, last, 3, 3)


def _residual_layers(name: str, inputs: int, outputs: int) -> Iterator[tuple[str, Shape]]:
    yield f"{name}.norm1", (inputs,)
    yield f"{name}.conv1", (outputs, inputs, 3, 3)
    yield f"{name}.norm2", (outputs,)
    yield f"{name}.conv2", (outputs, outputs, 3, 3)
    if inputs != outputs:
        yield f"{name}.conv_shortcut", (outputs, inputs, 1, 1)
