"""The public class VaeEncoder, which loads a checkpoint and encodes images and clips."""

from typing import Any

from .._runtime import begin_call
from ._distribution import LatentDistribution
from ._half import VaeHalf


class VaeEncoder(VaeHalf):
    """The encoder of the VAE of FLUX, Stable Diffusion, Qwen-Image or Wan.

    `from_pretrained` and `from_state_dict` make one. It holds a snapshot of the weights on one
    device, and cannot be pickled.

    Attributes
    ----------
    dtype : numpy.dtype
        That of the weights and of the values between layers.
    latent_channels : int
    is_video : bool
        Whether its arrays have an axis for time, as Wan's and Qwen-Image's do.

    Examples
    --------
    >>> import torch
    >>> from diffusers import AutoencoderKL
    >>> from cukern.vae import VaeEncoder
    >>> vae = AutoencoderKL(block_out_channels=(32,))  # or VaeEncoder.from_pretrained(path)
    >>> encoder = VaeEncoder.from_state_dict(vae.state_dict(), **vae.config)
    >>> encoder.normalize(encoder.encode(torch.rand(1, 3, 8, 8)).sample(0)).shape
    torch.Size([1, 4, 8, 8])
    """

    _half = "encoder"

    def encode(self, images: Any, *, padding_mode: str = "zeros") -> LatentDistribution:
        """Return the distribution of latents, as diffusers' ``vae.encode(x).latent_dist`` does.

        Parameters
        ----------
        images : array of shape (N, 3, H, W) or (3, H, W)
            From -1 to 1, in float64, float32, float16 or bfloat16, whatever the encoder's dtype.
            Wan and Qwen-Image take (N, 3, T, H, W), where T is 1 + 4 k. Sides are at least 8, and
            multiples of 16 for Wan 2.2.
        padding_mode : {"zeros", "circular"}, default="zeros"
            "circular" is what setting that mode on diffusers' convolutions does. Those that
            halve the sides still pad with zeros.

        Returns
        -------
        LatentDistribution
            Its arrays have shape (N, latent_channels, H // 8, W // 8), or for clips
            (N, latent_channels, 1 + k, H // 8, W // 8). Wan 2.2's sides are half as long. They have
            the kind and dtype of `images`, and are on its device.

        Raises
        ------
        OverflowError
            If the values between layers exceed the range of the encoder's dtype.
        """
        with begin_call(images) as call:
            job, images = self._begin(call, images, padding_mode)
            return LatentDistribution(*map(call.deliver, job.run_whole(call, images)))

    def normalize(self, z: Any, *, tokens: bool = False) -> Any:
        """Turn a mean or a sample into a sampler's latents. `VaeDecoder.denormalize` undoes it.

        Parameters
        ----------
        z : array of shape (N, latent_channels, h, w) or (N, latent_channels, T, h, w)
            The batch axis is optional for images.
        tokens : bool, default=False
            Whether to pack each 2 x 2 patch into a token, as the samplers of FLUX.1, FLUX.2 and
            Qwen-Image do.

        Returns
        -------
        array
            Of the kind and dtype of `z`, and on its device. It has the shape of `z`, but
            (N, 128, h / 2, w / 2) for FLUX.2. Tokens are (N, h * w / 4, 4 latent_channels).
        """
        with begin_call(z) as call:
            return call.deliver(self._latents.normalize(call, call.take(z, "z"), tokens))
