"""The public class LatentDistribution, which is what an encoder gives."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._layers.checks import check_integer
from .._layers.elements import REALS, THREADS
from .._runtime import Kernel, begin_call
from .._runtime.signature import c_name

_SAMPLE = Kernel("vae/sample_latents.cu", "sample_latents", REALS)


@dataclass(frozen=True, eq=False)
class LatentDistribution:
    """An independent normal distribution for each latent.

    Attributes
    ----------
    mean : array
        Also the mode, which FLUX.2, Qwen-Image's editing and Wan's image-to-video take.
    logvar : array
        The logarithm of the variance. An encoder clamps it between -30 and 20.

    Examples
    --------
    >>> import numpy as np
    >>> from cukern.vae import LatentDistribution
    >>> cached = LatentDistribution(mean=np.array([1.0, 2.0]), logvar=np.array([-30.0, -30.0]))
    >>> cached.sample(random_state=0).round(3)
    array([1., 2.])
    """

    # Pickles name the package, so that they outlive this file.
    __module__ = "cukern.vae"

    mean: Any
    logvar: Any

    def sample(self, random_state: Any = None) -> Any:
        """Return ``mean + exp(logvar / 2) * noise``, with noise that is drawn on the device.

        Parameters
        ----------
        random_state : int, numpy.random.Generator or numpy.random.RandomState, optional
            Where the noise's seed comes from. By default that is NumPy's global generator. A seed
            gives the same noise for every kind and dtype of array, but not NumPy's or torch's.

        Returns
        -------
        array
            Of the kind, shape and dtype of `mean`, and on its device.
        """
        with begin_call(self.mean) as call:
            if call.is_capturing():
                raise ValueError(
                    "sample cannot be captured in a CUDA graph, which would repeat its noise."
                )
            mean = call.take(self.mean, "mean")
            logvar = call.take(self.logvar, "logvar", mean.dtype)
            if logvar.shape != mean.shape:
                raise ValueError(f"logvar must have mean's shape {mean.shape}, got {logvar.shape}.")
            seed, z = _draw_seed(random_state), call.empty(mean.shape, mean.dtype)
            blocks = call.device.limits.blocks(z.size, THREADS)
            launch = _SAMPLE[c_name(z.dtype)].bind(call.device, blocks, THREADS, z.size, seed)
            launch(call.stream, mean, logvar, z)
            return call.deliver(z)


def _draw_seed(random_state: Any) -> int:
    if isinstance(random_state, numbers.Integral):
        random_state = np.random.default_rng(
            check_integer(random_state, "random_state", 0, 2**64 - 1)
        )
    elif not isinstance(random_state, np.random.Generator | np.random.RandomState | None):
        raise TypeError(
            "random_state must be an integer, or NumPy's Generator or RandomState, got"
            f" {type(random_state).__module__}.{type(random_state).__name__}."
        )
    return int.from_bytes((random_state or np.random).bytes(8), "little", signed=True)
