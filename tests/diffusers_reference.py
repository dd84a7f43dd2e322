"""Holds VaeEncoder and VaeDecoder to diffusers in float64, and to its own error in each dtype."""

import copy

import pytest

from cukern.vae import VaeDecoder, VaeEncoder

torch = pytest.importorskip("torch")

DTYPES = torch.float32, torch.float16, torch.bfloat16


def ours(vae, dtype=torch.float32, half=VaeDecoder):
    return half.from_state_dict(vae.state_dict(), dtype=dtype, **vae.config)


def our_encoder(vae, dtype=torch.float32):
    return ours(vae, dtype, VaeEncoder)


def theirs(vae, z, dtype=torch.float64):
    return _converted(vae, dtype).decode(z.to(dtype)).sample


def their_latents(vae, images, dtype=torch.float64):
    return joined(_converted(vae, dtype).encode(images.to(dtype)).latent_dist)


def joined(distribution):
    return torch.stack([distribution.mean, distribution.logvar])


def error(result, expected):
    assert result.shape == expected.shape
    return (result - expected).norm() / expected.norm()


def assert_decodes_as_well(vae, z, dtype):
    _assert_as_good(ours(vae, dtype).decode(z.to(dtype)), theirs, vae, z, dtype)


def assert_encodes_as_well(vae, images, dtype):
    result = joined(our_encoder(vae, dtype).encode(images.to(dtype)))
    _assert_as_good(result, their_latents, vae, images, dtype)


def _assert_as_good(result, run_theirs, vae, x, dtype):
    assert (result.dtype, result.device) == (dtype, x.device)
    expected = run_theirs(vae, x)
    own = error(run_theirs(vae, x, dtype), expected)
    assert error(result, expected) <= (min(8 * own, 5e-5) if dtype == torch.float32 else own)


def _converted(vae, dtype):
    return torch.nn.Module.to(copy.deepcopy(vae), dtype)
