"""Sparse tensors to test the layers of `cukern.torch` on, and comparisons with dense layers."""

import numpy as np
import pytest
from dense_reference import assert_close
from sparse_reference import scattered

from cukern._runtime.interop import to_host
from cukern._runtime.scope import choice

torch = pytest.importorskip("torch")
spconv = pytest.importorskip("cukern.torch")

F = torch.nn.functional
PLACE = "cuda" if choice()[0] == "cuda" and torch.cuda.is_available() else "cpu"
SHAPE = 9, 11, 13


def sparse(rng, count, channels, dtype="float32"):
    indices = torch.tensor(scattered(rng, count, scenes=2) + np.array([0, 4, 7, 2])).int()
    features = torch.tensor(rng.normal(size=(count, channels))).to(PLACE, getattr(torch, dtype))
    return spconv.SparseConvTensor(features.requires_grad_(), indices.to(PLACE), SHAPE, 2)


def filled(features, like, empty=0.0):
    """Return the dense grids. Where `empty` is 0, a cell has the sum of its rows."""
    grid = features.new_full((2, *like.spatial_shape, features.shape[1]), empty)
    return grid.index_put(
        like.indices.cpu().long().unbind(1), features, accumulate=not empty
    ).movedim(-1, 1)


def compare(layer, x, dense):
    """`dense` takes the features and parameters in float64, and returns the grids or the rows."""
    layer.to(x.features)
    y, leaves = layer(x), [x.features, *layer.parameters()]
    wide = [leaf.detach().cpu().double().requires_grad_() for leaf in leaves]
    expected, dy = dense(*wide), torch.randn_like(y.features)
    if expected.ndim > 2:
        assert y.spatial_shape == list(expected.shape[2:])
        expected = expected.movedim(1, -1)[y.indices.cpu().long().unbind(1)]
    found = y.features, *torch.autograd.grad(y.features, leaves, dy)
    exact = expected, *torch.autograd.grad(expected, wide, dy.cpu().double())
    for result, wanted in zip(found, exact, strict=True):
        assert_close(to_host(result), to_host(wanted), str(x.features.dtype).removeprefix("torch."))
    return y


def crowded(rng, count, channels, dtype="float32", shape=(5, 6, 7)):
    """Return a tensor of any rank, in which many rows share a cell with one or several others."""
    indices = torch.tensor(rng.integers((2, *shape), size=(count, 1 + len(shape)))).int()
    features = torch.tensor(rng.normal(size=(count, channels))).to(PLACE, getattr(torch, dtype))
    return spconv.SparseConvTensor(features.requires_grad_(), indices.to(PLACE), shape, 2)


def small_network(channels=2):
    torch.manual_seed(0)
    return spconv.SparseSequential(
        spconv.SubMConv3d(channels, channels, 3, indice_key="fine"),
        spconv.SparseConv3d(channels, channels, 3, 2, 1, indice_key="down"),
        spconv.SparseMaxPool3d(2, indice_key="pool"),
        spconv.SparseInverseConv3d(channels, channels, 2, "pool", bias=False),
        torch.nn.Tanh(),
        spconv.SparseInverseConv3d(channels, channels, 3, "down"),
        spconv.SubMConv3d(channels, channels, 3, indice_key="fine"),
        spconv.SparseAvgPool3d(3, 2),
    ).to(PLACE)


def gradients(network, x):
    y = network(x).features
    return y, *torch.autograd.grad(y.float().square().sum(), [x.features, *network.parameters()])
