"""Random checkpoints, and VAEs in float64 NumPy for where diffusers is not installed."""

import re

import numpy as np
from dense_reference import PAD_MODES, attend, normalize, normalize_pixels, relative_error, wide

from cukern.vae._architecture import ImageArchitecture, VideoArchitecture

#: Relative L2 error of a whole encode or decode. For 16-bit types these are diffusers' own.
TOLERANCES = {"float32": 5e-5, "float16": 4e-3, "bfloat16": 3e-2}


def checkpoint(rng, latent_channels=4, widths=(32, 32), dtype="float32", depth=3, **options):
    """Return one half's state dict as diffusers has it. The widths are from the largest image."""
    family = VideoArchitecture if "temporal" in options else ImageArchitecture
    options |= {"base_width": np.gcd.reduce(widths).item()} if family.is_video else {}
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


class Layers:
    """Takes images as (N, C, H, W) and clips as (N, C, T, H, W), whole and with no cache."""

    def __init__(self, tensors, half, groups, padding_mode):
        self.tensors = {key.removeprefix(f"{half}."): wide(x)[0] for key, x in tensors.items()}
        self.groups, self.mode = groups, PAD_MODES[padding_mode]

    def has(self, name):
        return any(key.startswith(f"{name}.") for key in self.tensors)

    def conv(self, name, x, stride=1):
        weight, bias = self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"]
        clip = x if x.ndim == 5 else x[:, :, None]
        taps = (1, 1, 1, *weight.shape[2:])[-3:]
        sides = [(0, 1) if stride == 2 else (taps[2] // 2,) * 2] * 2
        clip = np.pad(clip, [(0, 0)] * 3 + sides, "constant" if stride == 2 else self.mode)
        clip = np.pad(clip, [(0, 0), (0, 0), (taps[0] - 1, 0), (0, 0), (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(clip, taps, axis=(2, 3, 4))
        windows, weight = (
            windows[:, :, :, ::stride, ::stride],
            weight.reshape(*weight.shape[:2], *taps),
        )
        y = np.einsum("ncthwdij,ocdij->nothw", windows, weight, optimize=True)
        y += bias[:, None, None, None]
        return y if x.ndim == 5 else y[:, :, 0]

    def norm(self, name, x, activation="silu"):
        if x.ndim == 5:
            return normalize_pixels(x, self.tensors[f"{name}.gamma"].ravel(), 1e-12, activation)
        weight, bias = self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"]
        return normalize(x, self.groups, weight, bias, 1e-6, activation)

    def residual(self, name, x):
        if not self.has(f"{name}.conv1"):
            return x
        hidden = self.conv(f"{name}.conv1", self.norm(f"{name}.norm1", x))
        skip = self.conv(f"{name}.conv_shortcut", x) if self.has(f"{name}.conv_shortcut") else x
        return skip + self.conv(f"{name}.conv2", self.norm(f"{name}.norm2", hidden))

    def middle(self, x):
        x, name = self.residual("mid_block.resnets.0", x), "mid_block.attentions.0"
        if self.has(f"{name}.to_qkv"):
            heads = np.split(self.conv(f"{name}.to_qkv", self.norm(f"{name}.norm", x, None)), 3, 1)
            x = x + self.conv(f"{name}.proj", attend_in_frames(heads))
        elif self.has(name):
            normalized = self.norm(f"{name}.group_norm", x, None)
            heads = [self.conv(f"{name}.to_{part}", normalized) for part in "qkv"]
            x = x + self.conv(f"{name}.to_out.0", attend_in_frames(heads))
        return self.residual("mid_block.resnets.1", x)

    def end(self, x):
        return self.conv("conv_out", self.norm("norm_out" if x.ndim == 5 else "conv_norm_out", x))

    def upsample(self, name, x):
        if self.has(f"{name}.time_conv") and x.shape[2] > 1:
            pairs = np.stack(np.split(self.conv(f"{name}.time_conv", x[:, :, 1:]), 2, 1), 3)
            x = np.concatenate([x[:, :, :1], pairs.reshape(*x.shape[:2], -1, *x.shape[3:])], 2)
        layer = "resample.1" if x.ndim == 5 else "conv"
        return self.conv(f"{name}.{layer}", x.repeat(2, axis=-2).repeat(2, axis=-1))

    def downsample(self, name, x):
        x = self.conv(f"{name}.{'resample.1' if x.ndim == 5 else 'conv'}", x, stride=2)
        if not self.has(f"{name}.time_conv"):
            return x
        return np.concatenate([x[:, :, :1], self.conv(f"{name}.time_conv", x)[:, :, 2::2]], 2)


def attend_in_frames(heads):
    tokens = [np.moveaxis(each.reshape(*each.shape[:-2], -1), 1, -1) for each in heads]
    return np.moveaxis(attend(*tokens), -1, 1).reshape(heads[0].shape)


def decode(tensors, z, groups=32, padding_mode="zeros"):
    layers, (x,) = Layers(tensors, "decoder", groups, padding_mode), wide(z)
    x = layers.conv("post_quant_conv", x) if layers.has("post_quant_conv") else x
    x = layers.middle(layers.conv("conv_in", x))
    for level in (f"up_blocks.{index}" for index in range(4)):
        start = x
        for block in range(3):
            x = layers.residual(f"{level}.resnets.{block}", x)
        if layers.has(f"{level}.upsamplers"):
            x = layers.upsample(f"{level}.upsamplers.0", x)
        elif layers.has(f"{level}.upsampler"):
            x, frames = (
                layers.upsample(f"{level}.upsampler", x),
                1 + layers.has(f"{level}.upsampler.time_conv"),
            )
            copies = start.repeat(4 * frames * x.shape[1] // start.shape[1], axis=1)
            cells = copies.reshape(*x.shape[:2], frames, 2, 2, *start.shape[2:])
            shortcut = cells.transpose(0, 1, 5, 2, 6, 3, 7, 4).reshape(
                *x.shape[:2], -1, *x.shape[3:]
            )
            x = x + shortcut[:, :, frames - 1 :]
    x = layers.end(x)
    if x.shape[1] == 12:
        patches = x.reshape(len(x), 3, 2, 2, *x.shape[2:]).transpose(0, 1, 4, 5, 3, 6, 2)
        x = patches.reshape(len(x), 3, x.shape[2], 2 * x.shape[3], -1)
    return x.clip(-1, 1) if x.ndim == 5 else x


def encode(tensors, images, groups=32, padding_mode="zeros"):
    """Return the mean and the log-variance."""
    layers, (x,) = Layers(tensors, "encoder", groups, padding_mode), wide(images)
    if layers.tensors["conv_in.weight"].shape[1] == 12:
        x = np.stack([x[..., dy::2, dx::2] for dx in (0, 1) for dy in (0, 1)], 2)
        x = x.reshape(len(x), 12, *x.shape[3:])
    x = layers.conv("conv_in", x)
    for name in (f"down_blocks.{index}" for index in range(11)):
        start, x = x, layers.residual(name, x)
        for block in range(2):
            x = layers.residual(f"{name}.resnets.{block}", x)
        for resampler in (name, f"{name}.downsampler", f"{name}.downsamplers.0"):
            if layers.has(f"{resampler}.resample") or layers.has(f"{resampler}.conv"):
                x = layers.downsample(resampler, x)
        if x.ndim == 5 and layers.has(f"{name}.resnets"):
            frames, side = (
                1 + layers.has(f"{name}.downsampler.time_conv"),
                start.shape[3] // x.shape[3],
            )
            start = np.pad(start, [(0, 0), (0, 0), (frames - 1, 0), (0, 0), (0, 0)])
            offsets = np.ndindex(frames, side, side)
            cells = np.stack([start[:, :, t::frames, y::side, z::side] for t, y, z in offsets], 2)
            x = x + cells.reshape(*x.shape[:2], -1, *x.shape[2:]).mean(axis=2)
    x = layers.end(layers.middle(x))
    mean, logvar = np.split(layers.conv("quant_conv", x) if layers.has("quant_conv") else x, 2, 1)
    return mean, logvar.clip(-30, 20)


def assert_decoded(result, expected, dtype):
    assert result.shape == expected.shape
    assert relative_error(result, expected) <= TOLERANCES[dtype]
    assert (
        np.abs(wide(result)[0] - expected).max() <= 4 * TOLERANCES[dtype] * np.abs(expected).max()
    )


def as_ldm(tensors):
    """Rename a VAE's tensors as LDM, Black Forest Labs and ComfyUI have them."""
    levels = 1 + max(int(key.split(".")[2]) for key in tensors if "_blocks" in key)
    renames = {
        "mid_block.resnets.0": "mid.block_1",
        "mid_block.resnets.1": "mid.block_2",
        "mid_block.attentions.0": "mid.attn_1",
        "group_norm": "norm",
        "to_out.0": "proj_out",
        "to_": "",
        **{f"up_blocks.{level}.": f"up.{levels - 1 - level}." for level in range(levels)},
        "down_blocks": "down",
        "downsamplers.0": "downsample",
        "resnets": "block",
        "upsamplers.0": "upsample",
        "conv_shortcut": "nin_shortcut",
        "conv_norm_out": "norm_out",
    }
    return {
        renamed(key, renames): tensor[..., None, None] if tensor.ndim == 2 else tensor
        for key, tensor in tensors.items()
    }


def as_wan(tensors):
    """Rename a VAE's tensors as Wan's own code and ComfyUI have them."""
    depth = 1 + max(
        int(at) for key in tensors for at in re.findall(r"up_blocks.0.resnets.(\d)", key)
    )
    is_nested = any(".upsampler." in key for key in tensors)

    def in_level(found):
        way, level, block = found[1], int(found[2]), int(found[3] or depth - (found[1] == "down"))
        if is_nested:
            return f"{way}samples.{level}.{way}samples.{block}."
        return f"{way}samples.{level * (depth + 1) + block}."

    renames = {
        "down_blocks": "downsamples",
        ".norm1": ".residual.0",
        ".conv1": ".residual.2",
        ".norm2": ".residual.3",
        ".conv2": ".residual.6",
        "mid_block.resnets.0": "middle.0",
        "mid_block.attentions.0": "middle.1",
        "mid_block.resnets.1": "middle.2",
        "conv_shortcut": "shortcut",
        "conv_in": "conv1",
        "norm_out": "head.0",
        "conv_out": "head.2",
        "post_quant_conv": "conv2",
        "quant_conv": "conv1",
    }
    level = r"(up|down)_blocks\.(\d)\.(?:resnets\.(\d)|\1sampler|upsamplers\.0)\."
    return {renamed(re.sub(level, in_level, key), renames): x for key, x in tensors.items()}


def renamed(key, renames):
    for old, new in renames.items():
        key = key.replace(old, new)
    return key
