"""conv2d, conv3d and linear."""
