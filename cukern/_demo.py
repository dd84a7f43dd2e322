"""Runs each op on real data beside scikit-learn, and draws the results."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, load_sample_image

from ._about import device_report
from ._runtime.scope import choice
from .cluster import GpuKMeans

_COLORS = 16
#: The cpu device fits the colors on a sample, to keep the demo short.
_CPU_PIXEL_STEP = 16


def run_demo(output: Path) -> None:
    print(f"Running on {device_report()['device']}. The first run also compiles the kernels.\n")
    print(
        f"{'k-means':26}{'same labels':>12}{'inertia ratio':>15}{'cukern':>11}{'scikit-learn':>14}"
    )
    digits = _compare("digits", load_digits().data, 10)

    photograph = load_sample_image("china.jpg")
    pixels = photograph.reshape(-1, 3) / 255
    colors = _compare("colors", pixels[:: _CPU_PIXEL_STEP if choice()[0] == "cpu" else 1], _COLORS)
    repainted = colors.cluster_centers_[colors.predict(pixels)].reshape(photograph.shape)

    _draw(photograph, 255 * repainted, digits.cluster_centers_).save(output)
    print(
        f"\nSaved {output}: the photograph, the same in {_COLORS} colors, and the digits' centers."
    )


def _compare(name: str, rows: NDArray[Any], n_clusters: int) -> GpuKMeans:
    ours, theirs = GpuKMeans(n_clusters, random_state=0), KMeans(n_clusters, random_state=0)
    our_ms, their_ms = _warm_fit_ms(ours, rows), _warm_fit_ms(theirs, rows)
    case = f"{name} {len(rows)}x{rows.shape[1]} k={n_clusters}"
    same, ratio = np.mean(ours.labels_ == theirs.labels_), ours.inertia_ / theirs.inertia_
    print(f"{case:26}{same:12.1%}{ratio:15.6f}{our_ms:8.1f} ms{their_ms:11.1f} ms")
    return ours


def _warm_fit_ms(model: Any, rows: NDArray[Any]) -> float:
    model.fit(rows)
    start = time.perf_counter()
    model.fit(rows)
    return 1e3 * (time.perf_counter() - start)


def _draw(photograph: NDArray[Any], repainted: NDArray[Any], digits: NDArray[Any]) -> Any:
    pair = np.hstack([photograph, repainted.round()]).astype(np.uint8)
    height, width, _ = pair.shape
    strip = np.hstack(list(255 - digits.reshape(-1, 8, 8) * 255 / 16)).astype(np.uint8)
    side = width // len(digits)
    picture = Image.new("RGB", (width, height + side))
    picture.paste(Image.fromarray(pair))
    picture.paste(
        Image.fromarray(strip).resize((width, side), Image.Resampling.NEAREST), (0, height)
    )
    return picture
