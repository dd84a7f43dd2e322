"""Decodes the latents of FLUX.2, FLUX.1, SD3, SDXL and SD 1.5 into images, with no PyTorch."""

from ._decoder import VaeDecoder
from ._images import to_uint8

__all__ = ["VaeDecoder", "to_uint8"]
