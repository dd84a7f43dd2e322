"""What the dense and the sparse layers of a network have in common."""
