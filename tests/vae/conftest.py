import pytest

#: diffusers' class and config for each family.
FAMILIES = {
    "flux2": ("AutoencoderKLFlux2", {}),
    "flux2-small": ("AutoencoderKLFlux2", {"decoder_block_out_channels": (96, 192, 384, 384)}),
    "flux1": (
        "AutoencoderKL",
        {
            "latent_channels": 16,
            "scaling_factor": 0.3611,
            "shift_factor": 0.1159,
            "use_quant_conv": False,
            "use_post_quant_conv": False,
        },
    ),
    "sdxl": ("AutoencoderKL", {"scaling_factor": 0.13025}),
    "sd15": ("AutoencoderKL", {"scaling_factor": 0.18215}),
}
#: Their widths are multiples of those in the config.
VIDEO_FAMILIES = {
    "qwen": ("AutoencoderKLQwenImage", {"base_dim": 96}),
    "wan21": ("AutoencoderKLWan", {"base_dim": 96}),
    "wan22": (
        "AutoencoderKLWan",
        {
            "base_dim": 160,
            "decoder_base_dim": 256,
            "z_dim": 48,
            "is_residual": True,
            "in_channels": 12,
            "out_channels": 12,
            "patch_size": 2,
            "scale_factor_spatial": 16,
            "latents_mean": [0.1 * index for index in range(48)],
            "latents_std": [1 + 0.1 * index for index in range(48)],
        },
    ),
}


@pytest.fixture
def make_vae():
    """Return what builds a diffusers VAE whose weights hide no fault, `shrink` times narrower."""
    torch, diffusers = pytest.importorskip("torch"), pytest.importorskip("diffusers")

    def for_images(family, shrink):
        kind, config = FAMILIES[family]
        config = {
            "block_out_channels": (128, 256, 512, 512),
            "down_block_types": ("DownEncoderBlock2D",) * 4,
            "up_block_types": ("UpDecoderBlock2D",) * 4,
            "layers_per_block": 2,
            "norm_num_groups": 32 // shrink,
            **config,
        }
        for name in [name for name in config if name.endswith("block_out_channels")]:
            config[name] = tuple(width // shrink for width in config[name])
        return kind, config

    def for_video(family, shrink):
        kind, config = VIDEO_FAMILIES[family]
        return kind, config | {name: config[name] // shrink for name in config if "base" in name}

    def make(family="flux2", shrink=None, **changes):
        is_video = family in VIDEO_FAMILIES
        kind, config = (
            for_video(family, shrink or 16) if is_video else for_images(family, shrink or 8)
        )
        torch.manual_seed(0)
        vae = getattr(diffusers, kind)(**config | changes).eval().requires_grad_(False)
        for name, tensor in vae.state_dict().items():
            if "norm" in name or name == "bn.running_mean":
                tensor += 0.3 * torch.randn_like(tensor)
            elif name == "bn.running_var":
                tensor.uniform_(2, 4)
            elif name.endswith(("to_q.weight", "to_k.weight")):
                tensor *= 3
            elif name.endswith("to_qkv.weight"):
                tensor[: 2 * len(tensor) // 3] *= 3
        return vae

    return make
