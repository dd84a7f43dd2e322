"""What a checkpoint's shapes cannot say, under the names of diffusers' config."""

from collections.abc import Mapping
from typing import Any, Literal

_USED = (
    # Of the VAEs for images.
    *("act_fn", "batch_norm_eps", "block_out_channels", "decoder_block_out_channels"),
    *("down_block_types", "latent_channels", "layers_per_block", "mid_block_add_attention"),
    *("norm_num_groups", "up_block_types", "use_post_quant_conv", "use_quant_conv"),
    # Of those for video.
    *("attn_scales", "base_dim", "decoder_base_dim", "dim_mult", "input_channels", "is_residual"),
    *("num_res_blocks", "temperal_downsample", "z_dim"),
    # Of both.
    *("in_channels", "latents_mean", "latents_std", "out_channels", "patch_size"),
    *("scaling_factor", "shift_factor"),
)
_IGNORED = (
    *("batch_norm_momentum", "clip_output", "dropout", "force_upcast", "sample_size"),
    *("scale_factor_spatial", "scale_factor_temporal"),
)
_BLOCKS = {
    "encoder": ("down_block_types", "DownEncoderBlock2D"),
    "decoder": ("up_block_types", "UpDecoderBlock2D"),
}
IMAGE_CLASSES = ("AutoencoderKL", "AutoencoderKLFlux2")
VIDEO_CLASSES = ("AutoencoderKLQwenImage", "AutoencoderKLWan")
CLASSES = IMAGE_CLASSES + VIDEO_CLASSES

Config = Mapping[str, Any]
Half = Literal["encoder", "decoder"]


def check_config(half: Half, given: Config, stored: Config | None = None) -> Config:
    """Return a stored config with the caller's changes, where None stands for no entry."""
    for name in given:
        if name not in _USED + _IGNORED and not name.startswith("_"):
            raise TypeError(
                f"{name} is not in a VAE's config, which has {', '.join(sorted(_USED))}."
            )
    entries = *(stored or {}).items(), *given.items()
    config = {name: value for name, value in entries if value is not None}
    if any(name == "shift_factor" for name, _ in entries):  # diffusers writes None for no shift.
        config.setdefault("shift_factor", 0.0)
    if half == "encoder" and config.get("attn_scales"):
        raise ValueError(
            f"Unknown architecture: attn_scales must be empty, got {config['attn_scales']!r}."
        )
    blocks, block = _BLOCKS[half]
    for name, found, known in (
        ("_class_name", [config.get("_class_name", CLASSES[0])], CLASSES),
        ("act_fn", [config.get("act_fn", "silu")], ("silu", "swish")),
        (blocks, config.get(blocks, ()), (block,)),
    ):
        if any(value not in known for value in found):
            raise ValueError(
                f"Unknown architecture: {name} must be {' or '.join(known)}, got {config[name]!r}."
            )
    return config


def describes_vae(config: Config) -> bool:
    if "_class_name" in config:
        return "autoencoder" in str(config["_class_name"]).lower()
    return not {"latent_channels", "scaling_factor", "z_dim"}.isdisjoint(config)
