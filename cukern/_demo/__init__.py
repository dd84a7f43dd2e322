"""Runs a few jobs of each family, most beside scikit-learn or SciPy, and draws the results."""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

from .._about import device_report
from .._runtime.scope import select_device
from . import clustering, completing, factorizing, filtering, programs, searching, smoothing


def run_demo(output: Path) -> None:
    select_device()  # Any warning about it then comes before the tables.
    print(f"Running on {device_report()['device']}. The first run also compiles the kernels.")
    photograph = load_sample_image("china.jpg")
    parts = clustering, searching, factorizing, completing, programs, filtering, smoothing
    picture = np.vstack([part.run(photograph) for part in parts])
    Image.fromarray(picture.round().clip(0, 255).astype(np.uint8)).save(output)
    print(f"\nSaved {output}, with:", *(part.CAPTION for part in parts), sep="\n- ")
