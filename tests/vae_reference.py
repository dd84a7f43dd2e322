"""Random checkpoints, and a decoder in float64 NumPy for where diffusers is not installed."""

import numpy as np
from dense_reference import PAD_MODES, attend, normalize, relative_error, wide

from cukern.vae._architecture import ImageArchitecture, VideoArchitecture

#: Relative L2 error of a whole decode. For 16-bit types these are diffusers' own.
TOLERANCES = {"float32": 5e-5, "float16": 4e-3, "bfloat16": 3e-2}


def checkpoint(rng, latent_channels=4, widths=(32, 32), dtype="float32", depth=3, **options):
    """Return one half's state dict as diffusers has it. The widths are from the largest image."""
    family = VideoArchitecture if "temporal" in options else ImageArchitecture
    options |= {"base_width": widths[0]} if family.is_video else {}
    architecture = family(latent_channels=latent_channels, widths=widths, depth=depth, **options)
    tensors = {}
    for name, shape in architecture.network.tensors.items():
        if name.endswith("bias") or "norm" in name:
            tensor = rng.normal(not name.endswith("bias"), 0.3, shape)
        else:
            gain = 1.7 if ".to_q" in name or ".to_k" in name else 1
            tensor = rng.normal(0, gain * np.prod(shape[1:]) ** -0.5, shape)
            tensor = tensor.reshape(shape[:2]) if ".to_" in name and not family.is_video else tensor
        tensors[name if "quant_conv" in name else f"{architecture.half}.{name}"] = tensor
    if latent_channels == 32:
        tensors["bn.running_mean"], tensors["bn.running_var"] = rng.uniform(1, 4, (2, 128))
    return {key: tensor.astype(dtype) for key, tensor in tensors.items()}


def decode(tensors, z, groups=32, padding_mode="zeros"):
    tensors = {key.removeprefix("decoder."): wide(tensor)[0] for key, tensor in tensors.items()}

    def layer(name):
        return tensors[f"{name}.weight"], tensors[f"{name}.bias"]

    def has(name):
        return f"{name}.weight" in tensors

    def conv(name, x):
        weight, bias = layer(name)
        weight = weight if weight.ndim == 4 else weight[..., None, None]
        side = weight.shape[-1]
        x = np.pad(x, [(0, 0)] * 2 + [(side // 2, side // 2)] * 2, PAD_MODES[padding_mode])
        windows = np.lib.stride_tricks.sliding_window_view(x, (side, side), axis=(2, 3))
        return np.einsum("nchwij,ocij->nohw", windows, weight, optimize=True) + bias[:, None, None]

    def norm(name, x, activation="silu"):
        return normalize(x, groups, *layer(name), 1e-6, activation)

    def residual(name, x):
        hidden = conv(f"{name}.conv1", norm(f"{name}.norm1", x))
        skip = conv(f"{name}.conv_shortcut", x) if has(f"{name}.conv_shortcut") else x
        return skip + conv(f"{name}.conv2", norm(f"{name}.norm2", hidden))

    def attention(name, x):
        normalized = norm(f"{name}.group_norm", x, None)
        heads = (
            conv(f"{name}.to_{part}", normalized).reshape(*x.shape[:2], -1).mT for part in "qkv"
        )
        return x + conv(f"{name}.to_out.0", attend(*heads).mT.reshape(x.shape))

    (x,) = wide(z)
    x = conv("conv_in", conv("post_quant_conv", x) if has("post_quant_conv") else x)
    x = residual("mid_block.resnets.0", x)
    x = attention("mid_block.attentions.0", x) if has("mid_block.attentions.0.to_q") else x
    x = residual("mid_block.resnets.1", x)
    for level in (f"up_blocks.{index}" for index in range(4)):
        for block in (f"{level}.resnets.{index}" for index in range(3)):
            x = residual(block, x) if has(f"{block}.conv1") else x
        if has(f"{level}.upsamplers.0.conv"):
            x = conv(f"{level}.upsamplers.0.conv", x.repeat(2, axis=2).repeat(2, axis=3))
    return conv("conv_out", norm("conv_norm_out", x))


def assert_decoded(result, expected, dtype):
    assert result.shape == expected.shape
    assert relative_error(result, expected) <= TOLERANCES[dtype]
    assert (
        np.abs(wide(result)[0] - expected).max() <= 4 * TOLERANCES[dtype] * np.abs(expected).max()
    )


def as_ldm(tensors):
    """Rename a decoder's tensors as LDM, Black Forest Labs and ComfyUI have them."""
    levels = 1 + max(int(key.split(".")[2]) for key in tensors if "up_blocks" in key)
    renames = {
        "mid_block.resnets.0": "mid.block_1",
        "mid_block.resnets.1": "mid.block_2",
        "mid_block.attentions.0": "mid.attn_1",
        "group_norm": "norm",
        "to_out.0": "proj_out",
        "to_": "",
        **{f"up_blocks.{level}.": f"up.{levels - 1 - level}." for level in range(levels)},
        "resnets": "block",
        "upsamplers.0": "upsample",
        "conv_shortcut": "nin_shortcut",
        "conv_norm_out": "norm_out",
    }
    return {
        renamed(key, renames): tensor[..., None, None] if tensor.ndim == 2 else tensor
        for key, tensor in tensors.items()
    }


def renamed(key, renames):
    for old, new in renames.items():
        key = key.replace(old, new)
    return key
