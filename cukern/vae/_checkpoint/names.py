"""Finds a decoder's tensors among a checkpoint's keys, whichever program wrote them."""

import re
from collections.abc import Iterable

#: The tensors that are a VAE's own and not its decoder's.
_BESIDE_DECODER = ("post_quant_conv.", "quant_conv.", "bn.")
#: A decoder with no prefix of its own shares the top level with these.
_NOT_DECODER = ("encoder.", "loss.", "model_ema.", "regularization.")
_MARKERS = ("conv_in.", "conv_out.", "mid.", "mid_block.", "up.", "up_blocks.")

_ATTENTION = r"(?<=^mid_block\.attentions\.0\.)"
#: In order, from the names of LDM, Black Forest Labs and older diffusers.
_RENAMES = (
    (r"^mid\.block_1\.", "mid_block.resnets.0."),
    (r"^mid\.block_2\.", "mid_block.resnets.1."),
    (r"^mid\.attn_1\.", "mid_block.attentions.0."),
    (_ATTENTION + r"norm\.", "group_norm."),
    (_ATTENTION + r"(q|k|v)(uery|ey|alue)?\.", r"to_\1."),
    (_ATTENTION + r"(proj_out|proj_attn|to_out)\.(?!\d)", "to_out.0."),
    (r"^(up_blocks\.\d+)\.block\.", r"\1.resnets."),
    (r"^(up_blocks\.\d+)\.upsample\.", r"\1.upsamplers.0."),
    (r"\.nin_shortcut\.", ".conv_shortcut."),
    (r"^norm_out\.", "conv_norm_out."),
)
_LEVEL = re.compile(r"^up\.(\d+)\.")


def find_decoder(keys: Iterable[str]) -> dict[str, str]:
    """Return the checkpoint's key for each of diffusers' names, which lack ``decoder.``."""
    keys = list(keys)
    own = _strip_prefix(keys)
    if not any(name.startswith(_MARKERS) for name in own):
        raise ValueError(
            "Unknown architecture: the checkpoint has no decoder like that of diffusers'"
            f" AutoencoderKL. Its first keys are {keys[:3]}."
        )
    # LDM counts levels from the largest image.
    top = max((int(found[1]) for name in own if (found := _LEVEL.match(name))), default=0)
    names = {}
    for name, key in own.items():
        name = _LEVEL.sub(lambda found: f"up_blocks.{top - int(found[1])}.", name)
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        names[name] = key
    return names


def _strip_prefix(keys: list[str]) -> dict[str, str]:
    marked = re.compile(rf"(.*\.|)decoder\.({'|'.join(map(re.escape, _MARKERS))})")
    prefixes = sorted({found[1] for key in keys if (found := marked.match(key))})
    if len(prefixes) > 1:
        raise ValueError(f"The checkpoint has several decoders, under {prefixes}. Pass only one.")
    if not prefixes:
        bare = {key.removeprefix("first_stage_model.").removeprefix("vae."): key for key in keys}
        return {name: key for name, key in bare.items() if not name.startswith(_NOT_DECODER)}
    inside = {key.removeprefix(prefixes[0]): key for key in keys if key.startswith(prefixes[0])}
    return {
        name.removeprefix("decoder."): key
        for name, key in inside.items()
        if name.startswith(("decoder.", *_BESIDE_DECODER))
    }
