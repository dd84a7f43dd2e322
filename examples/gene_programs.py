"""Goes from single-cell counts to a rank, and to each program's top genes.

Usage: python examples/gene_programs.py COUNTS.h5ad [--layer NAME] [--ranks 5 6 7] [--rank K]

It writes ranks.png, consensus.png and programs.h5ad into a new folder. It needs the extras anndata
and plot.
"""

import argparse
from pathlib import Path

import anndata
import numpy as np

from cukern import GpuGenePrograms


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("counts", type=Path)
    parser.add_argument("--layer", help="the one with the raw counts, unless X has them")
    parser.add_argument("--ranks", type=int, nargs="+", default=range(5, 14))
    parser.add_argument("--rank", type=int, help="by default, that of the least held-out error")
    parser.add_argument("--restarts", type=int, default=100)
    parser.add_argument("--output", type=Path, default=Path("programs"))
    arguments = parser.parse_args(argv)
    adata = anndata.read_h5ad(arguments.counts)
    if arguments.output.exists():
        parser.error(f"{arguments.output} exists already. Choose another --output.")

    model = GpuGenePrograms(layer=arguments.layer, n_restarts=arguments.restarts, random_state=0)
    survey = model.survey(adata, arguments.ranks, holdout=0.2)
    arguments.output.mkdir(parents=True)
    survey.plot().figure.savefig(arguments.output / "ranks.png")

    rank = arguments.rank or survey.ranks[np.nanargmin(survey.heldout_error)]
    model.set_params(n_components=rank).fit(adata)
    model.plot().savefig(arguments.output / "consensus.png")
    model.annotate(adata)
    anndata.settings.allow_write_nullable_strings = True  # As pandas 3's names are.
    adata.write_h5ad(arguments.output / "programs.h5ad")
    print(model.top_genes(8).T.to_string(header=False))


if __name__ == "__main__":
    main()
