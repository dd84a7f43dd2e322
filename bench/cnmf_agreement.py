"""Compares consensus NMF with the cnmf package, on the matrix and seeds that cnmf prepares.

Usage: python -m bench.cnmf_agreement COUNTS.npz [--rank 7] [--restarts 100] [--dtype float64]
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import scipy.sparse
from cnmf import cNMF, load_df_from_npz
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.pairwise import cosine_similarity, paired_cosine_distances

from cukern.decomposition import GpuConsensusNMF, feature_scores

SEED, GENES, THRESHOLD, LEAST_COSINE = 14, 2000, 0.1, 0.99


def run_cnmf(counts: Any, rank: int, restarts: int) -> dict[str, Any]:
    anndata.settings.allow_write_nullable_strings = True  # As pandas 3's are.
    with tempfile.TemporaryDirectory() as folder:
        source = str(Path(folder) / "counts.h5ad")
        anndata.AnnData(scipy.sparse.csr_matrix(counts, dtype=np.float64)).write_h5ad(source)
        run = cNMF(folder, "run")
        run.prepare(source, [rank], restarts, seed=SEED, num_highvar_genes=GENES)
        run.factorize()
        run.combine()
        statistics = run.consensus(rank, skip_density_and_return_after_stats=True)
        run.consensus(rank, THRESHOLD, show_clustering=False, build_ref=False)
        key = rank, str(THRESHOLD).replace(".", "_")
        keys: dict[str, Any] = {"merged_spectra": rank, "local_density_cache": rank}
        keys |= {"consensus_spectra": key, "gene_spectra_score": key}
        return {
            **{name: load_df_from_npz(run.paths[name] % keys[name]).to_numpy() for name in keys},
            **{name: anndata.read_h5ad(run.paths[name]).X for name in ("normalized_counts", "tpm")},
            "silhouette": statistics.loc["silhouette", "stats"],
        }


def compare(theirs: dict[str, Any], rank: int, restarts: int, dtype: str) -> None:
    model = GpuConsensusNMF(
        rank, n_restarts=restarts, density_threshold=THRESHOLD, random_state=SEED, verbose=1
    )
    usages = model.fit_transform(theirs["normalized_counts"].toarray().astype(dtype))
    cosines = cosine_similarity(model.components_.astype(float), theirs["consensus_spectra"])
    ours, matches = linear_sum_assignment(cosines, maximize=True)
    scores, densities = feature_scores(theirs["tpm"], usages), theirs["local_density_cache"].ravel()
    pairs = {
        "spectra": (model.spectra_.reshape(-1, GENES), theirs["merged_spectra"]),
        "programs": (model.components_, theirs["consensus_spectra"][matches]),
        "gene scores": (scores, theirs["gene_spectra_score"][matches]),
    }
    for name, (mine, other) in pairs.items():
        distance = paired_cosine_distances(mine.astype(float), other).max()
        print(f"{name}: the least cosine is 1 - {distance:.0e}")
    print(f"the programs are in the same order: {(ours == matches).all()}")
    kept = (model.local_density_ < THRESHOLD).sum(), (densities < THRESHOLD).sum()
    print(f"spectra kept: {kept[0]}, and {kept[1]} by cnmf")
    print(f"stability: {model.stability_:.6f}, and {theirs['silhouette']:.6f} by cnmf")
    if not cosines[ours, matches].min() >= LEAST_COSINE:
        raise SystemExit(f"A program's cosine is under {LEAST_COSINE}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", help="a sparse matrix of cells by genes, from save_npz")
    parser.add_argument("--rank", type=int, default=7)
    parser.add_argument("--restarts", type=int, default=100)
    parser.add_argument("--dtype", choices=("float64", "float32"), default="float64")
    arguments = parser.parse_args()
    sizes = arguments.rank, arguments.restarts
    compare(run_cnmf(scipy.sparse.load_npz(arguments.counts), *sizes), *sizes, arguments.dtype)


if __name__ == "__main__":
    main()
