"""Makes a diffusers VAE encode and decode through cukern.vae."""

from typing import Any, TypeVar

import torch

from ...vae._architecture import ImageArchitecture, VideoArchitecture
from ...vae._config import CLASSES, VIDEO_CLASSES, check_config

Vae = TypeVar("Vae", bound=torch.nn.Module)


def accelerate_vae(vae: Vae) -> Vae:
    """Patch a diffusers VAE in place, and return it.

    It may be an ``AutoencoderKL``, ``AutoencoderKLFlux2``, ``AutoencoderKLQwenImage`` or
    ``AutoencoderKLWan``. ``encode`` and ``decode`` keep their signatures, their slicing, their
    tiling and their offload hook. Each call reads the weights as they are then, so it follows any
    change of dtype, device or values.

    Each call also confirms that its half is the network that diffusers builds from the config.
    If anything else has been changed, as a LoRA does, the original code runs, and one warning says
    why. It also runs where a gradient is needed, in float64, and for a VAE that is not on the GPU.

    Examples
    --------
    >>> import torch
    >>> from diffusers import AutoencoderKL
    >>> from cukern.torch import accelerate_vae
    >>> vae = accelerate_vae(AutoencoderKL(block_out_channels=(32,)))  # or a pipeline's .vae
    >>> with torch.no_grad():
    ...     vae.decode(torch.randn(1, 4, 8, 8)).sample.shape
    torch.Size([1, 3, 8, 8])
    """
    autoencoder = _find_autoencoder(vae)
    from .install import install  # Only now is diffusers known to be there.

    family = VideoArchitecture if _is_one_of(autoencoder, VIDEO_CLASSES) else ImageArchitecture
    # An encoder with other kinds of blocks is left to torch when it is called.
    config = check_config("decoder", {}, autoencoder.config)
    for architecture in [family.of(config, "encoder"), family.of(config, "decoder")]:
        install(autoencoder, architecture)
    return vae


def restore_vae(vae: Vae) -> Vae:
    """Undo `accelerate_vae`, if it was applied, and return the VAE."""
    from .install import uninstall

    uninstall(vae)
    return vae


def _find_autoencoder(vae: object) -> Any:
    """Look inside a wrapper too, such as that of torch.compile or of a PEFT model."""
    found = [
        module
        for module in (vae.modules() if isinstance(vae, torch.nn.Module) else ())
        if _is_one_of(module, CLASSES)
    ]
    if len(found) != 1:
        raise TypeError(
            f"vae must be one of diffusers' {', '.join(CLASSES)}, got {type(vae).__name__}."
        )
    return found[0]


def _is_one_of(module: object, names: tuple[str, ...]) -> bool:
    return any(kind.__name__ in names for kind in type(module).__mro__)
