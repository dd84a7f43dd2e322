"""Planted single-cell counts, and cNMF's workflow in NumPy and scikit-learn."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
from consensus_reference import consensus
from scipy import stats
from sklearn.decomposition import non_negative_factorization


def planted_counts(rng, n_cells=60, n_genes=72, rank=3, depth=1):
    """Program p raises the genes whose number is p modulo 2 * rank."""
    owners = np.arange(n_genes) % (2 * rank)
    programs = rng.gamma(2, 0.5, n_genes) * np.where(owners == np.c_[:rank], 15, 1)
    usages = rng.dirichlet([0.3] * rank, n_cells) * rng.uniform(0.5, 2, (n_cells, 1))
    return rng.poisson(depth * usages @ programs)


def named(counts):
    cells, genes = (
        [f"{kind}{index}" for index in range(size)]
        for kind, size in zip(("cell", "gene"), counts.shape, strict=True)
    )
    return pd.DataFrame(counts, cells, genes)


def per_million(counts):
    return 1e6 * counts / counts.sum(axis=1, keepdims=True)


def overdispersed(counts, n):
    tpm = pd.DataFrame(per_million(counts))
    means, fanos = tpm.mean(), tpm.var(ddof=0) / tpm.mean()
    slope = (fanos / means)[means.nlargest(20).index].min()
    inside = [each.between(*each.quantile([0.1, 0.9]), "neither") for each in (means, fanos)]
    ratios = fanos / (slope * means + fanos[inside[0] & inside[1]].median())
    return np.sort(ratios.dropna().nlargest(n).index)


def shares(X, H, **options):
    W = non_negative_factorization(X, H=H, update_H=False, **options)[0]
    return W / W.sum(axis=1, keepdims=True)


def gene_programs(counts, rank, n_genes, n_restarts, seed, **options):
    genes, tpm = overdispersed(counts, n_genes), per_million(counts)
    X = counts[:, genes] / counts[:, genes].std(axis=0, ddof=1)
    found, deviations = (
        consensus(X, rank, n_restarts, seed, 2, **options),
        tpm[:, genes].std(axis=0),
    )
    fixed = (found.W / found.W.sum(axis=1, keepdims=True)).T
    spectra = non_negative_factorization(tpm.T, H=fixed, update_H=False, **options)[0].T

    def transform(counts):
        return shares(
            per_million(counts)[:, genes] / deviations, spectra[:, genes] / deviations, **options
        )

    scores = np.linalg.lstsq(found.W, np.nan_to_num(stats.zscore(tpm)))[0]
    return SimpleNamespace(
        genes_=genes,
        usages_=transform(counts),
        gene_scores_=scores,
        spectra_tpm_=spectra,
        transform=transform,
        consensus=found,
    )
