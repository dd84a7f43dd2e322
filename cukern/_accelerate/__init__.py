"""Runs scikit-learn's own estimators and functions on our kernels."""

from .acceleration import Acceleration, accelerate

__all__ = ["Acceleration", "accelerate"]
