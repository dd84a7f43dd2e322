"""Gives a VAE's modules the classes of their stand-ins, and takes those away again."""

import importlib
from collections.abc import Iterable
from typing import Any

from torch import nn

from ...vae._architecture import Architecture
from .stand_in import StandIn, installed, warn_once

_STATE = "_architecture", "_warned"


def install(vae: Any, architecture: Architecture) -> None:
    """Patch one half, and the 1x1 convolution beside it. A VAE may have dropped either."""
    # An older diffusers has no VAEs for video.
    family = importlib.import_module(".video" if architecture.is_video else ".images", __package__)
    half = getattr(vae, architecture.half, None)
    conv = getattr(vae, "quant_conv" if architecture.is_encoder else "post_quant_conv", None)
    state: dict[str, Any] = {"_architecture": architecture.as_module(), "_warned": set()}
    if half is None:
        return
    if not _patch(half, family.HALVES, state):
        reason = f"Its {architecture.half} is a {type(half).__name__}, or has another forward."
        warn_once(architecture, reason, set())
    elif conv is not None:
        _patch(conv, family.QUANT_CONVS, state)


def uninstall(vae: nn.Module) -> None:
    for module in list[Any](vae.modules()):
        if isinstance(module, StandIn) and "original" in vars(type(module)):
            _drop_own_forward(module)
            installed.pop(id(module), None)
            for name in _STATE:
                vars(module).pop(name, None)
            module.__class__ = module.original


def _patch(holder: nn.Module, kinds: Iterable[Any], state: dict[str, Any]) -> bool:
    """Patch a module, or the one that torch.compile or a LoRA has wrapped in it, if possible."""
    stand_ins = {kind.original: kind for kind in kinds}
    for module in list[Any](holder.modules()):
        if type(module) in stand_ins:
            _drop_own_forward(module)
            if "forward" in vars(module):  # That would never call ours.
                return False
            module.__class__ = stand_ins[type(module)]
        if type(module) in stand_ins.values():
            vars(module).update(state)
            installed[id(module)] = module
            return True
    return False


def _drop_own_forward(module: Any) -> None:
    """Removing a hook of accelerate leaves the class's `forward` on the instance."""
    if vars(module).get("forward") == type(module).forward.__get__(module):
        del vars(module)["forward"]
