"""The public class VaeDecoder, which loads a checkpoint and decodes latents."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

from .._layers.bound import DeviceBound
from .._runtime import DType, begin_call
from ._checkpoint.detect import Checkpoint
from ._checkpoint.files import Source, open_checkpoint
from ._config import check_config
from ._graph.decode import check_dtype, decode
from ._graph.weights import StoredWeights
from ._latents import LatentSpace


class VaeDecoder(DeviceBound):
    """The decoder of diffusers' ``AutoencoderKLFlux2`` or ``AutoencoderKL``.

    `from_pretrained` and `from_state_dict` make one. It holds a snapshot of the weights on one
    device, and cannot be pickled.

    Attributes
    ----------
    dtype : numpy.dtype
        That of the weights and of the values between layers.
    latent_channels : int

    Examples
    --------
    >>> import torch
    >>> from diffusers import AutoencoderKL
    >>> from cukern.vae import VaeDecoder
    >>> vae = AutoencoderKL(block_out_channels=(32,))  # or VaeDecoder.from_pretrained(path)
    >>> decoder = VaeDecoder.from_state_dict(vae.state_dict(), **vae.config)
    >>> decoder.decode(decoder.denormalize(torch.randn(1, 4, 8, 8))).shape
    torch.Size([1, 3, 8, 8])
    """

    _remedy = "Store the checkpoint, and load it again."

    def __init__(self, _checkpoint: Checkpoint, _dtype: DType) -> None:
        self._architecture, self._dtype = _checkpoint.architecture, _dtype
        self._latents = LatentSpace(_checkpoint)
        with begin_call(_checkpoint.tensor("conv_in.bias")) as call:
            self._device = call.device.name
            self._weights = StoredWeights(call, _checkpoint, _dtype)
            self._memory = call.share(self._weights)

    @classmethod
    def from_pretrained(
        cls,
        path_or_repo: str | os.PathLike[str],
        *,
        subfolder: str | None = None,
        variant: str | None = None,
        revision: str | None = None,
        token: str | bool | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        local_files_only: bool = False,
        dtype: Any = "bfloat16",
        **config: Any,
    ) -> Self:
        """Load a decoder onto the current GPU. This needs the extra ``vae``.

        Parameters
        ----------
        path_or_repo : str or path
            A safetensors file, a diffusers folder, or the name of a Hugging Face repository.
        subfolder : str, optional
            By default "vae" if that has a model, and else the folder or repository itself.
        variant : str, optional
            Such as "fp16". By default the plain weights, and else "fp32", "bf16" or "fp16".
        revision, token, cache_dir, local_files_only
            For a repository, as in ``huggingface_hub.hf_hub_download``.
        dtype : {"bfloat16", "float16", "float32"}, default="bfloat16"
        **config
            Entries of diffusers' config, such as `scaling_factor`, which replace the stored ones.
        """
        dtype = check_dtype(dtype)
        source = Source(
            path_or_repo, subfolder, variant, revision, token, cache_dir, local_files_only
        )
        with open_checkpoint(source, config) as checkpoint:
            return cls(checkpoint, dtype)

    @classmethod
    def from_state_dict(
        cls, tensors: Mapping[str, Any], *, dtype: Any = "bfloat16", **config: Any
    ) -> Self:
        """Make a decoder from arrays or tensors, on their GPU or else the current one.

        Parameters
        ----------
        tensors : mapping
            Under the names of diffusers, Black Forest Labs, LDM or ComfyUI. An encoder is ignored.
        dtype : {"bfloat16", "float16", "float32"}, default="bfloat16"
        **config
            Entries of diffusers' config. Widths and depth otherwise follow from the shapes.
        """
        if not isinstance(tensors, Mapping):
            raise TypeError(f"tensors must map names to arrays, got {type(tensors).__name__}.")
        return cls(Checkpoint.of(tensors, check_config(config)), check_dtype(dtype))

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def latent_channels(self) -> int:
        return self._architecture.latent_channels

    def denormalize(self, latents: Any, *, image_size: int | Sequence[int] | None = None) -> Any:
        """Turn a sampler's latents into the input of `decode`.

        Parameters
        ----------
        latents : array of shape (N, C, h, w), or tokens of shape (N, h * w, C)
            C is 128 for FLUX.2, 64 or 16 for FLUX.1, 16 for SD3, and 4 for SDXL and SD 1.5. The
            batch axis is optional.
        image_size : int or (int, int), optional
            The height and width in pixels, which tokens need.

        Returns
        -------
        array of shape (N, latent_channels, height / 8, width / 8)
            Of the kind and dtype of `latents`, and on its device.
        """
        with begin_call(latents) as call:
            latents = call.take(latents, "latents")
            return call.deliver(self._latents.denormalize(call, latents, image_size))

    def decode(self, z: Any, *, padding_mode: str = "zeros") -> Any:
        """Return the images of latents, as diffusers' ``vae.decode(z).sample`` does.

        Parameters
        ----------
        z : array of shape (N, latent_channels, h, w) or (latent_channels, h, w)
            float64, float32, float16 or bfloat16, whatever the decoder's dtype.
        padding_mode : {"zeros", "circular"}, default="zeros"
            "circular" gives an image that tiles without a seam.

        Returns
        -------
        array of shape (N, 3, 8 h, 8 w) or (3, 8 h, 8 w)
            From about -1 to 1. It has the kind and dtype of `z`, and is on its device.

        Raises
        ------
        OverflowError
            If the values between layers exceed the range of the decoder's dtype.
        """
        with begin_call(z) as call:
            if call.device.name != self._device:
                raise ValueError(
                    f"z is for {call.device.name}, but the decoder is on {self._device}."
                )
            z = call.take(z, "z")
            self._memory.use_on(call.stream)
            return call.deliver(
                decode(call, self._architecture, self._weights, z, self._dtype, padding_mode)
            )

    def __repr__(self) -> str:
        return (
            f"VaeDecoder(latent_channels={self.latent_channels}, dtype={self._dtype},"
            f" widths={self._architecture.widths[::-1]}, device={self._device!r})"
        )
