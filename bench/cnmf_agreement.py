"""Runs the cnmf package and GpuGenePrograms on the same counts, and compares results and times.

Usage: python -m bench.cnmf_agreement COUNTS.npz [--rank 7] [--restarts 100] [--dtype float32]
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import scipy.sparse
from cnmf import cNMF, load_df_from_npz

from cukern import GpuGenePrograms

SEED, GENES, THRESHOLD, MOST_DIFFERENCE = 14, 2000, 0.1, 0.01


def run_cnmf(counts: Any, rank: int, restarts: int) -> dict[str, Any]:
    """Time it from the file that it needs to its results, in one process."""
    anndata.settings.allow_write_nullable_strings = True  # As pandas 3's are.
    with tempfile.TemporaryDirectory() as folder:
        source = str(Path(folder) / "counts.h5ad")
        anndata.AnnData(scipy.sparse.csr_matrix(counts, dtype=np.float64)).write_h5ad(source)
        start, run = time.perf_counter(), cNMF(folder, "run")
        run.prepare(source, [rank], restarts, seed=SEED, num_highvar_genes=GENES)
        run.factorize()
        run.combine()
        run.consensus(rank, THRESHOLD, show_clustering=False, build_ref=False)
        usages, scores, tpm, _ = run.load_results(rank, THRESHOLD)
        return {
            "seconds": time.perf_counter() - start,
            "genes_": np.loadtxt(run.paths["nmf_genes_list"], int),
            "densities": load_df_from_npz(run.paths["local_density_cache"] % rank).to_numpy(),
            "results": {"usages_": usages, "gene_scores_": scores.T, "spectra_tpm_": tpm.T},
        }


def compare(counts: Any, rank: int, restarts: int, dtype: str) -> None:
    theirs = run_cnmf(counts, rank, restarts)
    options = {"n_restarts": restarts, "density_threshold": THRESHOLD, "random_state": SEED}
    start = time.perf_counter()
    model = GpuGenePrograms(rank, n_genes=GENES, dtype=dtype, **options).fit(counts)
    print(f"seconds: {time.perf_counter() - start:.1f}, and {theirs['seconds']:.1f} by cnmf")
    print(f"the same genes: {np.array_equal(model.genes_, theirs['genes_'])}")
    kept = (
        (model.consensus_.local_density_ < THRESHOLD).sum(),
        (theirs["densities"] < THRESHOLD).sum(),
    )
    print(f"spectra kept: {kept[0]}, and {kept[1]} by cnmf")
    for name, table in theirs["results"].items():
        difference = np.abs(getattr(model, name) - table.to_numpy()).max() / table.abs().max(
            axis=None
        )
        print(f"{name}: the greatest difference is {difference:.0e} of the greatest value")
        if not difference <= MOST_DIFFERENCE:
            raise SystemExit(f"That is over {MOST_DIFFERENCE}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", help="a sparse matrix of cells by genes, from save_npz")
    parser.add_argument("--rank", type=int, default=7)
    parser.add_argument("--restarts", type=int, default=100)
    parser.add_argument("--dtype", choices=("float64", "float32"), default="float32")
    arguments = parser.parse_args()
    compare(
        scipy.sparse.load_npz(arguments.counts), arguments.rank, arguments.restarts, arguments.dtype
    )


if __name__ == "__main__":
    main()
