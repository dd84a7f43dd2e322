"""The kernels that find faults in a user's input."""

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse

from cukern._linalg import CsrRows, Magnitudes, magnitudes
from cukern._linalg.csr import check_features
from cukern._runtime import FLOAT_DTYPES
from cukern.vae import to_uint8


@pytest.mark.parametrize("seed", range(4))
def test_a_sparse_matrixs_columns_are_judged_as_scipy_judges_them(device, seed):
    rng = np.random.default_rng(seed)
    clean = scipy.sparse.csr_array(rng.random((70, 150)) < rng.choice([0, 0.02, 0.9], (70, 1)))
    for place in 0, -1, *rng.integers(clean.nnz, size=6):
        for value in -1, 150, rng.integers(150), clean.indices[place], clean.indices[place - 1]:
            indices = clean.indices.copy()
            indices[place] = value
            theirs = scipy.sparse.csr_array((clean.data, indices, clean.indptr), clean.shape)
            starts = device.upload(clean.indptr, np.int64)
            rows = CsrRows(device.empty(clean.nnz, np.float32), device.upload(indices), starts, 150)
            assert check_features(rows) == (not 0 <= value < 150, not theirs.has_canonical_format)


def test_a_nan_is_found_wherever_it_is_in_an_image(card, rng):
    images = rng.normal(size=(2, 3, 19, 17)).astype(np.float32)
    for place in 0, -1, *rng.integers(images.size, size=4):
        spoiled = images.copy()
        spoiled.flat[place] = np.nan
        with pytest.raises(ValueError, match="NaN"):
            to_uint8(spoiled)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
@pytest.mark.parametrize(("first", "end"), [(0, 1), (1, 4), (0, 64), (3, 9001)])
def test_the_range_is_found_wherever_its_ends_are(device, rng, dtype, first, end):
    tiniest = float(ml_dtypes.finfo(dtype).smallest_subnormal)
    for place in first, end - 1, rng.integers(first, end):
        for odd in -300, 300, -tiniest, tiniest, np.nan:
            values = rng.uniform(-2, 2, 9010).astype(dtype)
            values[:first] = values[end:] = np.nan
            values[place] = odd
            given, wide = device.upload(values)[first:end], values[first:end].astype(np.float64)
            if np.isnan(odd):
                with pytest.raises(ValueError, match="X contains NaN"):
                    magnitudes(given, "X")
            else:
                sizes = np.abs(wide[wide != 0])
                assert magnitudes(given, "X") == Magnitudes(sizes.max(), sizes.min(), wide.min())
