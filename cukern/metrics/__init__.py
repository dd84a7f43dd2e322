"""Scores of a clustering."""

from ._silhouettes import silhouette_samples, silhouette_score

__all__ = ["silhouette_samples", "silhouette_score"]
