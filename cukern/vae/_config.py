"""What a checkpoint's shapes cannot say, under the names of diffusers' config."""

from collections.abc import Mapping
from typing import Any

_USED = (
    "act_fn",
    "batch_norm_eps",
    "block_out_channels",
    "decoder_block_out_channels",
    "latent_channels",
    "latents_mean",
    "latents_std",
    "layers_per_block",
    "mid_block_add_attention",
    "norm_num_groups",
    "out_channels",
    "patch_size",
    "scaling_factor",
    "shift_factor",
    "up_block_types",
    "use_post_quant_conv",
)
_IGNORED = (
    "batch_norm_momentum",
    "down_block_types",
    "force_upcast",
    "in_channels",
    "sample_size",
    "use_quant_conv",
)
CLASSES = ("AutoencoderKL", "AutoencoderKLFlux2")

Config = Mapping[str, Any]


def check_config(given: Config, stored: Config | None = None) -> Config:
    """Return a stored config with the caller's changes, where None stands for no entry."""
    for name in given:
        if name not in _USED + _IGNORED and not name.startswith("_"):
            raise TypeError(f"{name} is not in a decoder's config, which has {', '.join(_USED)}.")
    entries = *(stored or {}).items(), *given.items()
    config = {name: value for name, value in entries if value is not None}
    if any(name == "shift_factor" for name, _ in entries):  # diffusers writes None for no shift.
        config.setdefault("shift_factor", 0.0)
    for name, found, known in (
        ("_class_name", [config.get("_class_name", CLASSES[0])], CLASSES),
        ("act_fn", [config.get("act_fn", "silu")], ("silu", "swish")),
        ("up_block_types", config.get("up_block_types", ()), ("UpDecoderBlock2D",)),
    ):
        if any(value not in known for value in found):
            raise ValueError(
                f"Unknown architecture: {name} must be {' or '.join(known)}, got {config[name]!r}."
            )
    return config


def describes_vae(config: Config) -> bool:
    if "_class_name" in config:
        return "autoencoder" in str(config["_class_name"]).lower()
    return not {"latent_channels", "scaling_factor"}.isdisjoint(config)
