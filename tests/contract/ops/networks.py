"""The ops of `cukern.torch`. A layer's op is its forward and its backward pass."""

import copy

import numpy as np
import pytest
import torch
from contract.libraries import Torch, TorchOnGpu, as_tensor
from contract.op import Op
from contract.ops.decoding import GROUPS, TENSORS, Decode
from contract.ops.voxels import CHANNELS, FILTERS, HALVING, grid, pooled
from dense_reference import normal, wide
from sparse_reference import (
    gathered_conv,
    gathered_gradients,
    reversed_table,
    strided_table,
    table,
    transposed_table,
)
from vae_reference import decode

import cukern.torch as spconv
from cukern._runtime.interop import to_host
from cukern._runtime.scope import choice


def tensors(*values):
    return [as_tensor(each) if isinstance(each, np.ndarray) else each for each in values]


class Layer(Op):
    arrays, scalable, needs_torch = ("features", "indices"), ("features",), True

    def make(self, size):
        torch.manual_seed(0)
        self.indices, self.shape = grid(self.rng, size)
        self.module = self.layer().to(getattr(torch, self.dtype))
        return {"features": self.normal(150 * size, CHANNELS), "indices": self.indices}

    def gradient(self, shape):
        return normal(np.random.default_rng(1), shape, self.dtype)

    def run(self, features, indices):
        x = spconv.SparseConvTensor(*tensors(features, indices), self.shape, 2)
        module = copy.deepcopy(self.module).to(x.features.device)
        leaf = x.features.detach().requires_grad_(x.features.is_floating_point())
        y = module(self.enter(x, leaf)).features
        dy = as_tensor(self.gradient(y.shape)).to(y.device)
        return y.detach(), *torch.autograd.grad(y, [leaf, *module.parameters()], dy)

    def enter(self, x, features):
        return x.replace_feature(features)

    def rows(self):
        return strided_table(self.indices, *HALVING.values(), spatial_shape=self.shape)[1]


class Strided(Layer):
    name = "torch.SparseConv3d.forward"
    returns = "y", "features_gradient", "weight_gradient", "bias_gradient"

    def layer(self):
        return spconv.SparseConv3d(CHANNELS, FILTERS, **HALVING)

    def reference(self, features, indices):
        rows, (weight, bias) = self.rows(), map(to_host, self.module.parameters())
        y = gathered_conv(features, rows, weight, bias)
        return y, *gathered_gradients(self.gradient(y.shape), features, rows, weight)


class Transposed(Strided):
    name, window = "torch.SparseConvTranspose3d.forward", (2, 2, 0)

    def layer(self):
        return spconv.SparseConvTranspose3d(CHANNELS, FILTERS, *self.window)

    def rows(self):
        return transposed_table(self.indices, *self.window, self.shape)[1]


class Submanifold(Strided):
    name = "torch.SubMConv3d.forward"

    def layer(self):
        return spconv.SubMConv3d(CHANNELS, FILTERS, 3)

    def rows(self):
        return table(self.indices)


class Sequential(Submanifold):
    name = "torch.SparseSequential.forward"

    def layer(self):
        return spconv.SparseSequential(super().layer(), torch.nn.Identity())


class Inverse(Strided):
    """It follows a pooling that keeps every voxel, so the first features are the coarse ones."""

    name = "torch.SparseInverseConv3d.forward"
    window = 2, 2, 0

    def layer(self):
        return spconv.SparseInverseConv3d(CHANNELS, FILTERS, 2, "down")

    def enter(self, x, features):
        coarse = spconv.SparseAvgPool3d(*self.window, indice_key="down")(x)
        return coarse.replace_feature(features[: len(coarse.indices)])

    def rows(self):
        forward = strided_table(self.indices, *self.window, spatial_shape=self.shape)[1]
        return reversed_table(forward, len(self.indices))


class AvgPool(Layer):
    name, returns = "torch.SparseAvgPool3d.forward", Strided.returns[:2]

    def layer(self):
        return self.kind(**HALVING)

    kind = spconv.SparseAvgPool3d

    def pool(self, features, rows):
        """Return the result, and the share of its gradient that goes to each tap's input."""
        return pooled(np.nanmean, features, rows), 1 / (rows >= 0).sum(axis=1)[:, None, None]

    def reference(self, features, indices):
        rows, dx = self.rows(), np.zeros((len(features) + 1, CHANNELS))
        y, shares = self.pool(features, rows)
        np.add.at(dx, rows, wide(self.gradient(y.shape))[0][:, None] * shares)
        return y, dx[:-1]


class MaxPool(AvgPool):
    name, kind = "torch.SparseMaxPool3d.forward", spconv.SparseMaxPool3d

    def pool(self, features, rows):
        y = np.maximum(pooled(np.nanmax, features, rows), 0)
        return y, features[rows] == y[:, None]


class AccelerateVae(Decode):
    name, needs_torch, capturable = "torch.accelerate_vae", True, False
    arrays = finite = ()

    def make(self, size):
        vae = pytest.importorskip("diffusers").AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 2,
            up_block_types=("UpDecoderBlock2D",) * 2,
            block_out_channels=(16, 16),
            layers_per_block=1,
            norm_num_groups=GROUPS,
            latent_channels=16,
        )
        del vae.decoder.up_blocks[0].resnets[1], vae.decoder.up_blocks[1].resnets[1]
        vae.register_to_config(layers_per_block=0)
        vae.load_state_dict(dict(zip(TENSORS, tensors(*TENSORS.values()), strict=True)), False)
        self.z = self.normal(size, 16, 3, 2)
        library = TorchOnGpu() if choice()[0] == "cuda" else Torch()
        placed = torch.nn.Module.to(vae, library.place, getattr(torch, self.dtype))
        return {"vae": placed.requires_grad_(False)}

    def read(self, result):
        return {"result": result.decode(as_tensor(self.z).to(result.device)).sample}

    def reference(self, vae):
        rounded = {key: to_host(value) for key, value in vae.state_dict().items()}
        return decode(rounded, self.z, GROUPS)
