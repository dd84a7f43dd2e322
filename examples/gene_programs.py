"""Goes from a count matrix to a plot for choosing the rank, and to each program's top genes.

The counts are cells by genes, in an .h5ad file (which needs anndata) or in an .npz file from
scipy.sparse.save_npz. With no file they are simulated. The plot needs Matplotlib.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.preprocessing import StandardScaler, normalize

from cukern.decomposition import GpuConsensusNMF, feature_scores, survey_ranks

N_TOP = 8


def read(path: Path) -> tuple[Any, Any]:
    """Return the counts and the genes' names."""
    if path.suffix == ".h5ad":
        import anndata

        data = anndata.read_h5ad(path)
        return data.X, data.var_names.to_numpy()
    counts = scipy.sparse.load_npz(path)
    return counts, np.array([f"gene{index}" for index in range(counts.shape[1])])


def simulate(n_cells: int = 2000, n_genes: int = 3000, rank: int = 7) -> tuple[Any, Any]:
    """Each program raises the genes whose names start with its letter."""
    rng = np.random.default_rng(0)
    owners = np.arange(n_genes) % (4 * rank)
    programs = rng.gamma(2, 0.1, n_genes) * np.where(owners == np.c_[:rank], 20, 1)
    counts = rng.poisson(rng.dirichlet([0.2] * rank, n_cells) @ programs)
    letters = [chr(ord("A") + owner) if owner < rank else "other" for owner in owners]
    return counts, np.array([f"{letter}{index}" for index, letter in enumerate(letters)])


def prepare(counts: Any, n_genes: int) -> tuple[Any, Any]:
    """Return the most overdispersed genes at unit variance, and all genes as shares of a cell."""
    counts = scipy.sparse.csr_array(counts, dtype=np.float32)
    shares = normalize(counts, "l1")
    moments = StandardScaler(with_mean=False).fit(shares)
    (seen,) = moments.mean_.nonzero()
    means, variances = moments.mean_[seen], moments.var_[seen]
    # Noise alone has a variance of a mean^2 + b mean. The commonest genes show a, and most show b.
    a, b = (variances / means**2)[means.argsort()[-20:]].min(), np.median(variances / means)
    chosen = np.sort(seen[(variances / (a * means**2 + b * means)).argsort()[-n_genes:]])
    return StandardScaler(with_mean=False).fit_transform(counts[:, chosen]), shares


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=Path, nargs="?")
    parser.add_argument("--ranks", type=int, nargs="+", default=range(5, 14))
    parser.add_argument(
        "--rank", type=int, help="of those ranks; by default, the largest of the most stable"
    )
    parser.add_argument("--restarts", type=int, default=100)
    parser.add_argument("--genes", type=int, default=2000)
    parser.add_argument("--threshold", type=float, default=0.5)
    parser.add_argument("--output", default="ranks.png")
    arguments = parser.parse_args(argv)
    if arguments.rank not in (None, *arguments.ranks):
        parser.error("--rank must be one of --ranks")

    counts, genes = read(arguments.counts) if arguments.counts else simulate()
    X, shares = prepare(counts, arguments.genes)
    survey = survey_ranks(X, arguments.ranks, n_restarts=arguments.restarts, random_state=0)
    survey.plot().figure.savefig(arguments.output)

    stability = np.nan_to_num(survey.stability, nan=-1)
    rank = arguments.rank or survey.ranks[stability >= stability.max() - 0.01].max()
    model = GpuConsensusNMF(rank, density_threshold=arguments.threshold)
    usages = model.fit_transform(X, spectra=survey.spectra[rank])
    kept = np.mean(model.local_density_ < arguments.threshold)
    print(
        f"Saved {arguments.output}. At rank {rank}, the threshold keeps {kept:.0%} of the spectra."
    )
    for program, scores in enumerate(feature_scores(shares, usages), 1):
        print(f"program {program}:", *genes[scores.argsort()[::-1][:N_TOP]])


if __name__ == "__main__":
    main()
