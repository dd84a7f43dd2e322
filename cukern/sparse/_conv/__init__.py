"""Sparse convolutions and their gradients."""
