"""The VAEs of FLUX, Stable Diffusion, Qwen-Image and Wan, with no PyTorch."""

from ._decoder import VaeDecoder
from ._distribution import LatentDistribution
from ._encoder import VaeEncoder
from ._images import from_uint8, to_uint8

__all__ = ["LatentDistribution", "VaeDecoder", "VaeEncoder", "from_uint8", "to_uint8"]
