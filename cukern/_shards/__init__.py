"""Where a user's rows live, and how they reach the device."""

from .blocks import Block, Blocks
from .matrix import Matrix, check_matrix, check_weights

__all__ = ["Block", "Blocks", "Matrix", "check_matrix", "check_weights"]
