"""conv2d and linear."""
