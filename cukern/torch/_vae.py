"""Makes a diffusers VAE decode through cukern.vae."""

from typing import Any, TypeVar

import torch

from ..vae._architecture import Architecture
from ..vae._config import CLASSES, check_config

Vae = TypeVar("Vae", bound=torch.nn.Module)


def accelerate_vae(vae: Vae) -> Vae:
    """Patch a diffusers ``AutoencoderKLFlux2`` or ``AutoencoderKL`` in place, and return it.

    ``decode`` keeps its signature, its slicing, its tiling and its offload hook. Each call reads
    the weights as they are then, so it follows any change of dtype, device or values.

    Each call also confirms that the decoder is the network that diffusers builds from its config.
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
    from ._stand_ins import install  # Only now is diffusers known to be there.

    install(autoencoder, Architecture.of(check_config({}, autoencoder.config)))
    return vae


def restore_vae(vae: Vae) -> Vae:
    """Undo `accelerate_vae`, if it was applied, and return the VAE."""
    from ._stand_ins import uninstall

    uninstall(vae)
    return vae


def _find_autoencoder(vae: object) -> Any:
    """Look inside a wrapper too, such as that of torch.compile or of a PEFT model."""
    found = [
        module
        for module in (vae.modules() if isinstance(vae, torch.nn.Module) else ())
        if any(kind.__name__ in CLASSES for kind in type(module).__mro__)
    ]
    if len(found) != 1:
        raise TypeError(f"vae must be diffusers' {' or '.join(CLASSES)}, got {type(vae).__name__}.")
    return found[0]
