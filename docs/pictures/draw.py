"""Draws the manual's pictures, with the calls that their pages describe.

Usage: python docs/pictures/draw.py
"""

import runpy
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import make_blobs

from cukern import GpuGenePrograms
from cukern.cluster import survey_clusters

FOLDER = Path(__file__).parent


def save(figure: Figure, name: str, width: float) -> None:
    figure.set_size_inches(width, 3.4)
    figure.savefig(FOLDER / name, dpi=90, metadata={"Software": None})


def choosing_k() -> None:
    X, _ = make_blobs(200, 8, centers=4, random_state=0)
    save(survey_clusters(X, range(2, 7), random_state=0).plot().figure, "choosing-k.png", 6)


def gene_programs() -> None:
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.dirichlet([0.2] * 5, 300) @ rng.gamma(0.5, 2, (5, 200)))
    model = GpuGenePrograms(5, n_genes=100, n_restarts=20, tol=1e-3, random_state=0)
    save(model.survey(counts, range(3, 9), holdout=0.2).plot().figure, "ranks.png", 7)
    save(model.set_params(n_components=6).fit(counts).plot(), "consensus.png", 8)


def normals() -> None:
    path, example = FOLDER / "normals.png", FOLDER.parents[1] / "examples/surface_normals.py"
    runpy.run_path(str(example))["main"](["--output", str(path)])
    Image.open(path).reduce(3).save(path)


if __name__ == "__main__":
    choosing_k()
    gene_programs()
    normals()
