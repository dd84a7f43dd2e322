"""Turns a folder of images into cached latents, as training does before its first epoch.

Usage: python examples/cache_latents.py MODEL IMAGES CACHE [--size HEIGHT WIDTH] [--batch N]

MODEL is a safetensors file, a diffusers folder or a Hugging Face repository, such as
stabilityai/sd-vae-ft-mse. Each image is scaled and cropped to the size, and its distribution goes
to CACHE under its own name plus .npz. An epoch then draws new latents with
encoder.normalize(LatentDistribution(**numpy.load(file)).sample()).
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

from cukern.vae import VaeEncoder, from_uint8

SUFFIXES = ".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"


def read(path: Path, height: int, width: int) -> np.ndarray:
    """Return the image as a viewer shows it: upright, and on white where it is transparent."""
    with Image.open(path) as stored:
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I;16"):  # Pillow would clip 16-bit gray to 255.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise SystemExit(
            f"{path} has 32-bit values, whose white is not known. Save it with 8 bits."
        )
    opaque = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(ImageOps.fit(opaque.convert("RGB"), (width, height)))


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("images", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--size", type=int, nargs=2, default=(512, 512))
    parser.add_argument("--batch", type=int, default=16)
    arguments = parser.parse_args(argv)

    # macOS leaves a hidden file of the same suffix beside each image.
    found = sorted(arguments.images.rglob("[!.]*"))
    paths = [path for path in found if path.suffix.lower() in SUFFIXES and path.is_file()]
    if not paths:
        parser.error(f"{arguments.images} has no images.")
    encoder = VaeEncoder.from_pretrained(arguments.model)

    for first in tqdm(range(0, len(paths), arguments.batch), unit="batch", disable=None):
        batch = paths[first : first + arguments.batch]
        images = from_uint8(np.stack([read(path, *arguments.size) for path in batch]))
        latents = encoder.encode(images[:, :, None] if encoder.is_video else images)
        for path, mean, logvar in zip(batch, latents.mean, latents.logvar, strict=True):
            target = arguments.cache / f"{path.relative_to(arguments.images)}.npz"
            target.parent.mkdir(parents=True, exist_ok=True)
            np.savez(target, mean=mean[None], logvar=logvar[None])
    print(f"Cached {len(paths)} images in {arguments.cache}.")


if __name__ == "__main__":
    main(sys.argv[1:])
