"""The stand-ins for the modules of AutoencoderKL and AutoencoderKLFlux2."""

from typing import Any

from diffusers.models.autoencoders import vae
from torch import Tensor, nn

from .stand_in import HalfStandIn, QuantStandIn


class Encoder(HalfStandIn, vae.Encoder):
    original = vae.Encoder

    def forward(self, sample: Tensor) -> Any:
        return self._run(sample)

    @classmethod
    def _build(cls, architecture: Any) -> tuple[nn.Module, str]:
        return cls.original(
            in_channels=architecture.image_channels,
            out_channels=architecture.latent_channels,
            down_block_types=("DownEncoderBlock2D",) * len(architecture.widths),
            layers_per_block=architecture.depth,
            **_shared_options(architecture),
        ), "encoder"


class Decoder(HalfStandIn, vae.Decoder):
    original = vae.Decoder

    def forward(self, sample: Tensor, latent_embeds: Tensor | None = None) -> Any:
        if latent_embeds is None:
            return self._run(sample)
        return self.original.forward(self, sample, latent_embeds)

    @classmethod
    def _build(cls, architecture: Any) -> tuple[nn.Module, str]:
        return cls.original(
            in_channels=architecture.latent_channels,
            out_channels=architecture.image_channels,
            up_block_types=("UpDecoderBlock2D",) * len(architecture.widths),
            layers_per_block=architecture.depth - 1,
            **_shared_options(architecture),
        ), "decoder"


class Conv2d(QuantStandIn, nn.Conv2d):
    original = nn.Conv2d

    def forward(self, input: Tensor) -> Any:  # noqa: A002
        return self._run(input)


HALVES, QUANT_CONVS = (Encoder, Decoder), (Conv2d,)


def _shared_options(architecture: Any) -> dict[str, Any]:
    return {
        "block_out_channels": architecture.widths,
        "norm_num_groups": architecture.groups,
        "mid_block_add_attention": architecture.has_attention,
    }
