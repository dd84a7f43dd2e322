"""Decodes a sampler's latents into a PNG file.

Usage: python examples/decode_latents.py MODEL [LATENTS.npy] [--size HEIGHT WIDTH] [--seamless]

MODEL is a safetensors file, a diffusers folder or a Hugging Face repository, such as
black-forest-labs/FLUX.2-small-decoder. Without latents, the example decodes smooth noise.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from cukern.vae import VaeDecoder, to_uint8


def smooth_noise(channels: int, height: int, width: int) -> np.ndarray:
    noise = np.random.default_rng(0).normal(size=(channels, height // 8, width // 8))
    smooth = ndimage.gaussian_filter(noise, (0, 2, 2), mode="wrap")
    return smooth / smooth.std()


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("latents", nargs="?", type=Path)
    parser.add_argument("--size", type=int, nargs=2, help="in pixels, for tokens or for noise")
    parser.add_argument("--scaling-factor", type=float, help="for a file with no config")
    parser.add_argument("--shift-factor", type=float, help="for FLUX.1 or SD3 with no config")
    parser.add_argument("--seamless", action="store_true", help="make an image that tiles")
    parser.add_argument("--output", type=Path, default=Path("decoded.png"))
    arguments = parser.parse_args(argv)

    factors = {"scaling_factor": arguments.scaling_factor, "shift_factor": arguments.shift_factor}
    given = {name: value for name, value in factors.items() if value is not None}
    decoder = VaeDecoder.from_pretrained(arguments.model, **given)
    if arguments.latents:
        z = decoder.denormalize(np.load(arguments.latents), image_size=arguments.size)
    else:
        z = smooth_noise(decoder.latent_channels, *arguments.size or (512, 512))
    images = decoder.decode(z, padding_mode="circular" if arguments.seamless else "zeros")
    pictures = to_uint8(images if images.ndim == 4 else images[None])
    Image.fromarray(np.hstack(pictures)).save(arguments.output)
    print(f"Saved {arguments.output}.")


if __name__ == "__main__":
    main(sys.argv[1:])
