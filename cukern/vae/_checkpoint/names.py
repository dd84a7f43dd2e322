"""Finds the tensors of a VAE's half among a checkpoint's keys, whichever program wrote them."""

import re
from collections.abc import Iterable

from .._config import Half

#: The tensors that are a VAE's own and not a half's.
BESIDE_HALVES = ("post_quant_conv.", "quant_conv.", "bn.")
#: Their names in Wan's own code.
_WANS_BESIDE_HALVES = (r"^conv1\.", "quant_conv."), (r"^conv2\.", "post_quant_conv.")
#: A half with no prefix of its own shares the top level with these.
_OTHER_PARTS = ("encoder.", "decoder.", "loss.", "model_ema.", "regularization.")
_LEVELS = {
    "encoder": ("down.", "down_blocks.", "downsamples."),
    "decoder": ("up.", "up_blocks.", "upsamples."),
}
_ENDS = ("conv_in.", "conv_out.", "mid.", "mid_block.", "middle.")

_ATTENTION = r"(?<=^mid_block\.attentions\.0\.)"
#: In order, from the names of LDM, Black Forest Labs and older diffusers.
_IMAGE_RENAMES = (
    (r"^mid\.block_1\.", "mid_block.resnets.0."),
    (r"^mid\.block_2\.", "mid_block.resnets.1."),
    (r"^mid\.attn_1\.", "mid_block.attentions.0."),
    (_ATTENTION + r"norm\.", "group_norm."),
    (_ATTENTION + r"(q|k|v)(uery|ey|alue)?\.", r"to_\1."),
    (_ATTENTION + r"(proj_out|proj_attn|to_out)\.(?!\d)", "to_out.0."),
    (r"^down\.", "down_blocks."),
    (r"^(\w+_blocks\.\d+)\.block\.", r"\1.resnets."),
    (r"^(\w+_blocks\.\d+)\.(up|down)sample\.", r"\1.\2samplers.0."),
    (r"\.nin_shortcut\.", ".conv_shortcut."),
    (r"^norm_out\.", "conv_norm_out."),
)
#: From the names of Wan's own code, which ComfyUI keeps. Wan 2.2 nests its levels.
_VIDEO_RENAMES = (
    (r"^conv1\.", "conv_in."),
    (r"^middle\.0\.", "mid_block.resnets.0."),
    (r"^middle\.1\.", "mid_block.attentions.0."),
    (r"^middle\.2\.", "mid_block.resnets.1."),
    (r"^head\.0\.", "norm_out."),
    (r"^head\.2\.", "conv_out."),
    (
        r"^(up|down)samples\.(\d+)\.\1samples\.\d+\.(?=resample|time_conv)",
        r"\1_blocks.\2.\1sampler.",
    ),
    (r"^(up|down)samples\.(\d+)\.\1samples\.", r"\1_blocks.\2.resnets."),
    (r"^downsamples\.", "down_blocks."),
    (r"\.residual\.0\.", ".norm1."),
    (r"\.residual\.2\.", ".conv1."),
    (r"\.residual\.3\.", ".norm2."),
    (r"\.residual\.6\.", ".conv2."),
    (r"\.shortcut\.", ".conv_shortcut."),
)


def find_half(keys: Iterable[str], half: Half) -> dict[str, str]:
    """Return the checkpoint's key for each of diffusers' names, which lack the half's own."""
    keys = list(keys)
    own = _strip_prefix(keys, half)
    other_levels = _LEVELS["decoder" if half == "encoder" else "encoder"]
    has_half = any(name.startswith(_ENDS + _LEVELS[half]) for name in own)
    is_other = not any(name.startswith(_LEVELS[half]) for name in own) and any(
        name.startswith(other_levels) for name in own
    )
    if is_other or not has_half:
        raise ValueError(
            f"Unknown architecture: the checkpoint has no {half} like those of diffusers'"
            f" AutoencoderKL and AutoencoderKLWan. Its first keys are {keys[:3]}."
        )
    if is_for_video(own):
        return _nest_levels(_rename(own, _VIDEO_RENAMES))
    return _rename(_reverse_levels(own), _IMAGE_RENAMES)


def is_for_video(names: Iterable[str]) -> bool:
    """Only those VAEs have RMSNorm."""
    return any(name.endswith(".gamma") for name in names)


def numbers_in(names: Iterable[str], pattern: str) -> list[int]:
    """Return the distinct values of the pattern's group, from the least."""
    return sorted({int(found[1]) for name in names if (found := re.match(pattern, name))})


def _rename(keys: dict[str, str], renames: Iterable[tuple[str, str]]) -> dict[str, str]:
    for pattern, replacement in renames:
        keys = {re.sub(pattern, replacement, name): key for name, key in keys.items()}
    return keys


def _reverse_levels(keys: dict[str, str]) -> dict[str, str]:
    """LDM counts a decoder's levels from the largest image."""
    levels = numbers_in(keys, r"up\.(\d+)\.")
    return _rename(keys, ((rf"^up\.{at}\.", f"up_blocks.{levels[-1] - at}.") for at in levels))


def _nest_levels(keys: dict[str, str]) -> dict[str, str]:
    """Wan 2.1 has all of a decoder's blocks and resamplers in one list."""
    places = numbers_in(keys, r"upsamples\.(\d+)\.")
    depth = min(numbers_in(keys, r"upsamples\.(\d+)\.resample"), default=len(places))
    renames = []
    for place in places:
        level, block = divmod(place, depth + 1)
        inside = "upsamplers.0" if block == depth else f"resnets.{block}"
        renames.append((rf"^upsamples\.{place}\.", f"up_blocks.{level}.{inside}."))
    return _rename(keys, renames)


def _strip_prefix(keys: list[str], half: Half) -> dict[str, str]:
    marked = re.compile(rf"(.*\.|){half}\.({'|'.join(map(re.escape, _ENDS + _LEVELS[half]))})")
    prefixes = sorted({found[1] for key in keys if (found := marked.match(key))})
    if len(prefixes) > 1:
        raise ValueError(f"The checkpoint has several {half}s, under {prefixes}. Pass only one.")
    if not prefixes:
        bare = {key.removeprefix("first_stage_model.").removeprefix("vae."): key for key in keys}
        return {name: key for name, key in bare.items() if not name.startswith(_OTHER_PARTS)}
    inside = {key.removeprefix(prefixes[0]): key for key in keys if key.startswith(prefixes[0])}
    if is_for_video(name for name in inside if name.startswith(half)):
        inside = _rename(inside, _WANS_BESIDE_HALVES)
    return {
        name.removeprefix(f"{half}."): key
        for name, key in inside.items()
        if name.startswith((f"{half}.", *BESIDE_HALVES))
    }
