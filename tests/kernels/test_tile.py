from itertools import product
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from cukern._runtime import Kernel
from cukern._runtime.signature import c_name

SHAPES = [(1, 16), (1, 32), (2, 48), (1, 64), (1, 96), (2, 128), (1, 256)]
TILE_PRODUCT = Kernel(
    Path(__file__).parent / "sources/tile_product.cu",
    "tile_product",
    [(element, *shape) for element, shape in product(("Half", "BFloat16"), SHAPES)],
)


def multiply(device, a, b, atoms_m, first_row=0):
    """Return 64 * atoms_m rows of a @ b.T, and the error that the tile layer allows a step."""

    def vec8s(matrix):
        return device.upload(matrix.reshape(len(matrix), -1, 8).transpose(1, 0, 2))

    result = device.empty(64 * atoms_m * len(b) + 1, np.float32)
    arguments = vec8s(a), vec8s(b), a.shape[1] // 16, first_row, len(a), result
    TILE_PRODUCT[c_name(a.dtype), atoms_m, len(b)](1, 128, *arguments, shared=a.nbytes + b.nbytes)
    values = device.download(result)
    return values[:-1].reshape(-1, len(b)), values[-1]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(("atoms_m", "width"), SHAPES)
def test_the_product_is_numpys_from_any_first_row(device, rng, dtype, atoms_m, width):
    a = rng.normal(size=(64 * atoms_m + 11, 48)).astype(dtype)
    b = rng.normal(size=(width, 48)).astype(dtype)
    expected = a[5 : 5 + 64 * atoms_m].astype(float) @ b.astype(float).T
    np.testing.assert_allclose(multiply(device, a, b, atoms_m, 5)[0], expected, rtol=0, atol=2e-5)


@pytest.mark.parametrize("steps", [1, 8])
def test_truncation_stays_within_the_stated_step_error(device, rng, steps):
    """One large product and many small ones of the same sign is the worst case for truncation."""
    shape = 64, 16 * steps
    a = rng.uniform(1, 2, shape) * 2.0 ** rng.integers(-14, -6, (64, 1))
    b = rng.uniform(1, 2, shape) * 2.0 ** rng.integers(-14, -6, (64, 1))
    a[:, 0] = b[:, 0] = 2
    a, b = a.astype(np.float16), b.astype(np.float16)
    result, step_error = multiply(device, a, b, 1)
    exact = a.astype(float) @ b.astype(float).T
    assert 0 < (np.abs(result - exact) / exact).max() <= steps * step_error
