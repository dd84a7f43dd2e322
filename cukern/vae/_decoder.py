"""The public class VaeDecoder, which loads a checkpoint and decodes latents."""

from collections.abc import Iterator, Sequence
from typing import Any

from .._runtime import Array, begin_call, progress_bar
from ._graph.job import Job
from ._half import VaeHalf


class VaeDecoder(VaeHalf):
    """The decoder of the VAE of FLUX, Stable Diffusion, Qwen-Image or Wan.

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
    >>> from cukern.vae import VaeDecoder
    >>> vae = AutoencoderKL(block_out_channels=(32,))  # or VaeDecoder.from_pretrained(path)
    >>> decoder = VaeDecoder.from_state_dict(vae.state_dict(), **vae.config)
    >>> decoder.decode(decoder.denormalize(torch.randn(1, 4, 8, 8))).shape
    torch.Size([1, 3, 8, 8])
    """

    _half = "decoder"

    def denormalize(self, latents: Any, *, image_size: int | Sequence[int] | None = None) -> Any:
        """Turn a sampler's latents into the input of `decode`.

        Parameters
        ----------
        latents : array of shape (N, C, h, w), or tokens of shape (N, h * w, C)
            C is 128 for FLUX.2, 64 or 16 for FLUX.1, 16 for SD3, and 4 for SDXL and SD 1.5. The
            batch axis is optional. Wan's and Qwen-Image's are (N, C, T, h, w), or Qwen-Image's
            tokens of 64 channels.
        image_size : int or (int, int), optional
            The height and width in pixels, which tokens need.

        Returns
        -------
        array of shape (N, latent_channels, h, w) or (N, latent_channels, T, h, w)
            Of the kind and dtype of `latents`, and on its device.
        """
        with begin_call(latents) as call:
            latents = call.take(latents, "latents")
            return call.deliver(self._latents.denormalize(call, latents, image_size))

    def decode(self, z: Any, *, padding_mode: str = "zeros") -> Any:
        """Return the images or clips of latents, as diffusers' ``vae.decode(z).sample`` does.

        Parameters
        ----------
        z : array of shape (N, latent_channels, h, w) or (latent_channels, h, w)
            float64, float32, float16 or bfloat16, whatever the decoder's dtype. Wan and Qwen-Image
            take (N, latent_channels, T, h, w).
        padding_mode : {"zeros", "circular"}, default="zeros"
            "circular" gives an image that tiles without a seam.

        Returns
        -------
        array of shape (N, 3, 8 h, 8 w) or (3, 8 h, 8 w)
            From about -1 to 1. It has the kind and dtype of `z`, and is on its device. Wan and
            Qwen-Image give (N, 3, 4 T - 3, 8 h, 8 w), clamped to that range. Wan 2.2's sides are
            twice as long.

        Raises
        ------
        OverflowError
            If the values between layers exceed the range of the decoder's dtype.
        """
        with begin_call(z) as call:
            job, z = self._begin(call, z, padding_mode)
            return call.deliver(*job.run_whole(call, z))

    def iter_frames(self, z: Any, *, padding_mode: str = "zeros") -> Iterator[Any]:
        """Yield the frames of `decode` one by one, so that the clip need never be in memory.

        Each is decoded when it is asked for, and has the same bits as in `decode`.

        Parameters
        ----------
        z : array of shape (N, latent_channels, T, h, w)
            It must not change until the last frame has been taken.
        padding_mode : {"zeros", "circular"}, default="zeros"

        Yields
        ------
        array of shape (N, 3, height, width)
            A new array of the kind and dtype of `z`, on its device.
        """
        if not self._architecture.is_video:
            raise ValueError(
                "iter_frames needs a VAE for video, but this one is for images. Use decode."
            )
        with begin_call(z) as call:
            if call.is_capturing():
                raise ValueError(
                    "iter_frames waits for each frame, so it cannot be captured in a CUDA graph."
                )
            job, latents = self._begin(call, z, padding_mode)
            job.shapes.check_frames()
            # The frames may be asked for on another stream.
            call.device.wait_for(call.stream)
        return self._frames(job, z, latents)

    def _frames(self, job: Job, z: Any, latents: Array) -> Iterator[Any]:
        ticks = job.shapes.ticks(job.shapes.frames)
        with progress_bar(ticks, "frame") as bar:
            for tick in range(ticks):
                with begin_call(z) as call:
                    self._use_in(call)
                    frame = call.deliver(job.run_frame(call, latents, tick))
                bar.update()
                yield frame
