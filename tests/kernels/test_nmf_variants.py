"""The kernels of NMF with missing values, and of mini-batch NMF."""

import masked_reference
import numpy as np
import pytest
from dense_reference import relative_error
from sklearn.decomposition import MiniBatchNMF

from cukern import GpuMiniBatchNMF, GpuNMF
from cukern._linalg import DenseRows, Stack, tiling
from cukern.decomposition._nmf.missing import Masked

TOLERANCES = {"float32": 2e-4, "float64": 1e-10}


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    ("rank", "shape"), [(1, (9, 5)), (13, (270, 259)), (27, (35, 41)), (128, (3, 37))]
)
def test_a_sweep_takes_each_rows_own_gram_matrix(card, rng, dtype, rank, shape):
    X = np.where(rng.random(shape) < 0.3, np.nan, rng.random(shape)).astype(dtype)
    W, H = (
        rng.random(sides).astype(dtype) / rank**0.5
        for sides in ((shape[0], rank), (rank, shape[1]))
    )
    model = GpuNMF(
        rank, init="custom", missing="nan", max_iter=1, tol=0, alpha_W=1e-3, l1_ratio=0.5
    )
    found = model.fit_transform(X, W=W, H=H), model.components_
    expected = masked_reference.factorize(
        *(each.astype(float) for each in (X, W, H)), 1, alpha=1e-3
    )
    assert max(map(relative_error, found, expected)) < TOLERANCES[dtype]
    exact = masked_reference.error(*(each.astype(float) for each in (X, *found)))
    assert model.reconstruction_err_ == pytest.approx(exact, 1e-9)


@pytest.mark.parametrize(
    ("rank", "shape"), [(3, (140, 1203)), (16, (261, 68)), (17, (33, 130)), (40, (70, 33))]
)
def test_one_read_gives_the_product_and_each_rows_gram_matrix(
    device, rng, monkeypatch, rank, shape
):
    monkeypatch.setattr(tiling, "_MIN_TILED_VALUES", 0)
    is_observed, values = rng.random(shape) < 0.7, rng.random(shape, np.float32)
    matrix = Masked.of(DenseRows(device.upload(np.where(is_observed, values, np.nan))))
    first, second = np.tril_indices(rank)
    for side, mask, X in (matrix, is_observed, values), (matrix.T, is_observed.T, values.T):
        factor = np.zeros((X.shape[1], Stack(rank).width), np.float32)
        factor[:, :rank] = rng.random((len(factor), rank)) * np.geomspace(1e-6, 1e6, rank)
        sums = side.product_and_gram(Stack(rank))(device.upload(factor))
        products, grams = map(device.download, sums)
        exact = factor.astype(float)
        np.testing.assert_allclose(products, (X * mask) @ exact, 2e-6)
        pairs = exact[:, first] * exact[:, second]
        np.testing.assert_allclose(grams[:, : len(first)], mask @ pairs, 2e-6)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("beta", [2, 1, 0.5])
def test_steps_blend_their_sums_with_the_running_ones(card, rng, dtype, beta):
    X = rng.uniform(0.1, 1, (70, 19)).astype(dtype)
    options = {
        "batch_size": 33,
        "max_iter": 2,
        "beta_loss": beta,
        "init": "random",
        "random_state": 0,
    }
    ours, theirs = (kind(5, tol=1e-9, **options) for kind in (GpuMiniBatchNMF, MiniBatchNMF))
    with pytest.warns(match="Maximum number of iterations 2"):
        ours.fit(X), theirs.fit(X.astype(float))
    assert relative_error(ours.components_, theirs.components_) < TOLERANCES[dtype]
