"""Makes a diffusers VAE decode through cukern.vae."""

import warnings
from collections.abc import Iterator
from typing import Any, TypeVar

import torch

from .._runtime import begin_call
from .._runtime.scope import choice
from ..vae._checkpoint import Checkpoint
from ..vae._config import check_config
from ..vae._decode import decode
from ..vae._weights import LiveWeights

Vae = TypeVar("Vae", bound=torch.nn.Module)

_DTYPES = (torch.bfloat16, torch.float16, torch.float32)


def accelerate_vae(vae: Vae) -> Vae:
    """Patch a diffusers ``AutoencoderKLFlux2`` or ``AutoencoderKL`` in place, and return it.

    ``decode`` keeps its signature, its slicing and its offload hook. Each call reads the weights
    as they are then, so it follows any change of dtype, device or values. Tiling is ignored, since
    a whole image takes little memory.

    The original code runs instead where a gradient is needed, in float64, for a VAE that is not on
    the GPU, and where the decoder's own layers have hooks or adapters.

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
    if not (
        isinstance(vae, torch.nn.Module)
        and all(hasattr(vae, name) for name in ("_decode", "decoder", "config"))
    ):
        raise TypeError(f"vae must be one of diffusers' autoencoders, got {type(vae).__name__}.")
    if not isinstance(vars(vae).get("_decode"), _Decode):
        vars(vae)["_decode"] = _Decode(vae)
    return vae


def restore_vae(vae: Vae) -> Vae:
    """Undo `accelerate_vae`, if it was applied, and return the VAE."""
    patch = vars(vae).get("_decode")
    if isinstance(patch, _Decode):
        del vars(vae)["_decode"]
        if patch.replaced is not None:
            vars(vae)["_decode"] = patch.replaced
    return vae


class _Decode:
    """Stands in for ``_decode``, which ``decode`` calls for each slice once its hook has run."""

    def __init__(self, vae: Any) -> None:
        self._vae, self.replaced = vae, vars(vae).get("_decode")
        self._checked: tuple[dict[str, torch.Size], Checkpoint] | None = None
        self._checkpoint(_parameters(dict(self._layers())))

    @torch.compiler.disable
    def __call__(self, z: torch.Tensor, return_dict: bool = True) -> Any:
        from diffusers.models.autoencoders.vae import DecoderOutput

        layers = dict(self._layers())
        tensors = _parameters(layers)
        try:
            mode, checkpoint = _padding_mode(list(layers.values())), self._checkpoint(tensors)
        except ValueError as error:
            warnings.warn(f"This VAE is decoding through PyTorch. {error}", stacklevel=2)
            return self._original(z, return_dict)
        if not _is_ours(z, list(tensors.values())):
            return self._original(z, return_dict)

        dtype, kind = checkpoint.tensor("conv_out.weight").dtype, z.device.type
        z = z.to(torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else dtype)
        with begin_call(z) as call:
            latents = call.take(z, "z")
            weights = LiveWeights(checkpoint, latents.dtype)
            image = call.deliver(
                decode(call, checkpoint.architecture, weights, latents, latents.dtype, mode)
            )
        return DecoderOutput(sample=image) if return_dict else (image,)

    def _original(self, z: torch.Tensor, return_dict: bool) -> Any:
        original = self.replaced or type(self._vae)._decode.__get__(self._vae)
        return original(z, return_dict=return_dict)

    def _layers(self) -> Iterator[tuple[str, torch.nn.Module]]:
        for name in ("post_quant_conv", "decoder"):
            if (module := getattr(self._vae, name, None)) is not None:
                yield from module.named_modules(prefix=name)

    def _checkpoint(self, tensors: dict[str, torch.Tensor]) -> Checkpoint:
        """Only shapes are remembered, so that an offloaded weight leaves nothing behind."""
        shapes = {name: tensor.shape for name, tensor in tensors.items()}
        if self._checked is None or self._checked[0] != shapes:
            config = check_config({}, self._vae.config)
            self._checked = shapes, Checkpoint(shapes, shapes.__getitem__, config)
        return self._checked[1].reading(tensors)


def _parameters(layers: dict[str, torch.nn.Module]) -> dict[str, torch.Tensor]:
    """Leave out the copy of q, k and v that ``fuse_qkv_projections`` makes."""
    return {
        f"{name}.{part}": tensor
        for name, layer in layers.items()
        for part, tensor in layer._parameters.items()
        if tensor is not None and not name.endswith(".to_qkv")
    }


def _padding_mode(layers: list[torch.nn.Module]) -> str:
    """Return the padding of all the layers, none of which may have been given other code."""
    for layer in layers:
        if (
            layer._forward_hooks
            or layer._forward_pre_hooks
            or {"forward", "_conv_forward"} & vars(layer).keys()
        ):
            raise ValueError(f"Its {type(layer).__name__} has a hook or a patch.")
    convs = (layer for layer in layers if isinstance(layer, torch.nn.Conv2d))
    modes = {conv.padding_mode for conv in convs if conv.kernel_size != (1, 1)}
    if modes not in ({"zeros"}, {"circular"}):
        raise ValueError(f"Its padding must be all zeros or all circular, got {sorted(modes)}.")
    return modes.pop()


def _is_ours(z: torch.Tensor, parameters: list[torch.Tensor]) -> bool:
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (z, *parameters)):
        return False
    place = z.device
    return place.type == choice()[0] and all(
        tensor.device == place and tensor.dtype in _DTYPES for tensor in parameters
    )
