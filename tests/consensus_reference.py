"""Consensus NMF by scikit-learn and NumPy, and counts with programs to find."""

from types import SimpleNamespace

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.decomposition import NMF, non_negative_factorization
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import normalize


def programs_and_counts(rng, n_cells=60, n_genes=25, rank=3):
    """Each program raises its own share of the genes, and some are used more than others."""
    programs = rng.random((rank, n_genes)) + 8 * (np.arange(n_genes) % rank == np.c_[:rank])
    usages = rng.dirichlet(np.linspace(0.5, 0.2, rank), n_cells)
    return normalize(programs, "l1"), rng.poisson(usages @ programs).astype(float)


def consensus(X, rank, n_restarts, random_state, density_threshold=0.5, **options):
    seeds = np.random.RandomState(random_state).randint(1, 2**31 - 1, n_restarts)
    options = {"max_iter": 1000, **options}
    fits = [NMF(rank, init="random", random_state=seed, **options).fit(X) for seed in seeds]
    spectra = np.array([fit.components_ for fit in fits])
    units = normalize(np.vstack(spectra))
    neighbors = max(1, int(0.3 * n_restarts))
    densities = np.sort(cdist(units, units))[:, 1 : neighbors + 1].mean(axis=1)
    kmeans = KMeans(rank, n_init=10, random_state=1)
    kept = units[densities < density_threshold]
    labels = kmeans.fit_predict(kept)
    H = normalize([np.median(kept[labels == each], axis=0) for each in range(rank)], "l1")

    def usages(H):
        return non_negative_factorization(X, H=H, update_H=False, **options)[0]

    unordered = usages(H)
    error, H = np.linalg.norm(X - unordered @ H), H[np.argsort(-normalize(unordered, "l1").sum(0))]
    return SimpleNamespace(
        spectra=spectra,
        n_iter=[fit.n_iter_ for fit in fits],
        densities=densities.reshape(n_restarts, rank),
        stability=silhouette_score(units, kmeans.fit_predict(units)),
        error=error,
        H=H,
        W=usages(H),
    )
