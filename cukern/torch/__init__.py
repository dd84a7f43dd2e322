"""Puts cukern's kernels into PyTorch models. ``import cukern`` does not import this, or torch."""

from ._vae import accelerate_vae, restore_vae

__all__ = ["accelerate_vae", "restore_vae"]
