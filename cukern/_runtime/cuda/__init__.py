"""The cuda device, which runs kernels on a GPU through CuPy."""
