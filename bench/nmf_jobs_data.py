"""Matrices of the kinds that people factorize, on the host."""

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray
from sklearn.preprocessing import StandardScaler

from cukern.decomposition import overdispersed_features


def planted(n_rows: int = 200_000, n_features: int = 2000, rank: int = 20) -> NDArray[np.float32]:
    """A skewed low-rank matrix with noise."""
    torch.manual_seed(0)
    W, H = (torch.rand(shape, device="cuda") ** 4 for shape in ((n_rows, rank), (rank, n_features)))
    return (W @ H + 0.1 * torch.rand(n_rows, n_features, device="cuda")).cpu().numpy()


def cells(counts: scipy.sparse.csr_array, copies: int = 40) -> scipy.sparse.csr_array:
    """Copies of a matrix of counts, each count with its own noise, on a logarithmic scale."""
    X = scipy.sparse.csr_array(scipy.sparse.vstack([counts.astype(np.float32)] * copies))
    X.data = np.log1p(2 * X.data * np.random.default_rng(0).random(X.nnz, np.float32))
    return X


def resampled(counts: scipy.sparse.csr_array, copies: int = 40) -> scipy.sparse.csr_array:
    """Copies of a matrix of counts, each count replaced by a Poisson draw with that mean."""
    X = scipy.sparse.csr_array(scipy.sparse.vstack([counts.astype(np.float32)] * copies))
    X.data = np.random.default_rng(0).poisson(X.data).astype(np.float32)
    X.eliminate_zeros()
    return X


def common_genes(counts: scipy.sparse.csr_array, n_genes: int = 2000) -> scipy.sparse.csr_array:
    """The columns of `cells` that are stored most often."""
    stored = np.bincount(counts.indices, minlength=counts.shape[1])
    return cells(counts[:, np.sort(np.argsort(-stored, kind="stable")[:n_genes])], copies=20)


def overdispersed_genes(counts: scipy.sparse.csr_array, n_genes: int) -> scipy.sparse.csr_array:
    """The columns that gene programs are fitted to, at unit variance."""
    chosen = counts[:, overdispersed_features(counts, n_genes)].astype(np.float32)
    return scipy.sparse.csr_array(StandardScaler(with_mean=False).fit_transform(chosen))
