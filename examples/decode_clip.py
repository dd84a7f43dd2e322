"""Decodes a sampler's video latents into PNG files, each saved as soon as its frame is finished.

Usage: python examples/decode_clip.py MODEL LATENTS.npy FOLDER

MODEL is Wan's VAE as a safetensors file, a diffusers folder or a Hugging Face repository, such as
Wan-AI/Wan2.1-T2V-1.3B-Diffusers. The latents are (1, C, T, h, w). The clip is never in memory as
a whole, so it may be of any length. To make a video of the frames, run
ffmpeg -framerate 16 -i FOLDER/%05d.png clip.mp4.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from cukern.vae import VaeDecoder, to_uint8


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("latents", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args(argv)
    if any(arguments.folder.glob("*.png")):
        parser.error(f"{arguments.folder} has frames already, which would mix with the new ones.")

    decoder = VaeDecoder.from_pretrained(arguments.model)
    frames = decoder.iter_frames(decoder.denormalize(np.load(arguments.latents)))
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for index, frame in enumerate(frames):
        Image.fromarray(np.hstack(to_uint8(frame))).save(arguments.folder / f"{index:05}.png")
    print(f"Saved the frames in {arguments.folder}.")


if __name__ == "__main__":
    main(sys.argv[1:])
