"""Matrices for the NMF benchmark, and float64 references for one iteration on them."""

import scipy.sparse
import torch
from torch import Tensor

PLANTED_RANK = 32


def planted(n_rows: int, n_features: int, density: float = 1.0) -> Tensor:
    """A skewed low-rank matrix with noise, of which a random share is kept."""
    torch.manual_seed(0)
    X = torch.empty(n_rows, n_features, device="cuda")
    H = torch.rand(PLANTED_RANK, n_features, device="cuda") ** 4
    for rows in X.split(10**8 // n_features):
        rows[:] = torch.rand(len(rows), PLANTED_RANK, device="cuda") ** 4 @ H
        rows += 0.1 * torch.rand_like(rows)
        rows *= torch.rand_like(rows) < density
    return X


def compressed(X: Tensor) -> Tensor:
    """Return X as CSR with 32-bit indices. torch's own conversion stops at 2**31 values."""
    parts = [rows.contiguous().to_sparse_csr() for rows in X.split(10**8 // X.shape[1])]
    lengths = torch.cat([part.crow_indices().diff() for part in parts])
    starts = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()
    columns = torch.cat([part.col_indices().int() for part in parts])
    values = torch.cat([part.values() for part in parts])
    return torch.sparse_csr_tensor(starts, columns, values, X.shape)


def as_scipy(X: Tensor) -> scipy.sparse.csr_array:
    arrays = X.values(), X.col_indices(), X.crow_indices()
    return scipy.sparse.csr_array(tuple(each.cpu().numpy() for each in arrays), tuple(X.shape))


def exact_iteration(X: Tensor, W: Tensor, Ht: Tensor, beta: int) -> tuple[Tensor, Tensor]:
    """One iteration of HALS for beta = 2, and of multiplicative updates for beta = 1."""

    def improved(X: Tensor, own: Tensor, other: Tensor) -> Tensor:
        size = 10**8 // X.shape[1]
        blocks = zip(X.split(size), own.split(size), strict=True)
        if beta == 1:
            sums = torch.cat([rows / (mine @ other.T) @ other for rows, mine in blocks])
            return own * sums / other.sum(0)
        product, gram = torch.cat([rows.double() @ other for rows, _ in blocks]), other.T @ other
        for k, weights in enumerate(gram):
            if weights[k]:
                own[:, k] = (own[:, k] + (product[:, k] - own @ weights) / weights[k]).clamp(min=0)
        return own

    W = improved(X, W.double(), Ht.double())
    return W, improved(X.T, Ht.double(), W)
