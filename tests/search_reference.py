"""Rankings of centers and silhouettes, from all the float64 distances."""

import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_samples


def dense(X):
    return np.asarray(X.toarray() if scipy.sparse.issparse(X) else X, np.float64)


def cosine_distances(X, Y):
    """Take them from differences, which keeps the digits of small angles."""
    lengths = [np.linalg.norm(each, axis=1, keepdims=True) for each in (X, Y)]
    units = [each / np.where(size > 0, size, 1) for each, size in zip((X, Y), lengths, strict=True)]
    return np.where(lengths[0] * lengths[1].T > 0, cdist(*units, "sqeuclidean") / 2, 1)


def ranked(X, centers, count, metric="euclidean"):
    measure = {"euclidean": cdist, "cosine": cosine_distances, "inner_product": np.inner}[metric]
    values = measure(dense(X), dense(centers))
    labels = np.argsort(-values if metric == "inner_product" else values, 1, "stable")[:, :count]
    return labels, np.take_along_axis(values, labels, 1)


def silhouettes(X, labels, metric="euclidean"):
    distances = (cosine_distances if metric == "cosine" else cdist)(dense(X), dense(X))
    np.fill_diagonal(distances, 0)
    return silhouette_samples(distances, labels, metric="precomputed")
