"""The cpu device, which runs the same kernels on the host."""
