"""VaeEncoder for images, against diffusers in float64."""

import numpy as np
import pytest
from PIL import Image

from cukern.vae import VaeEncoder, from_uint8

torch, diffusers = pytest.importorskip("torch"), pytest.importorskip("diffusers")

from diffusers_reference import (  # noqa: E402
    DTYPES,
    assert_encodes_as_well,
    error,
    joined,
    our_encoder,
    their_latents,
)


def images(*shape):
    return 2 * torch.rand(shape) - 1


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("family", ["flux2-small", "flux1", "sdxl"])
def test_each_family_is_encoded_as_well_as_diffusers_does(make_vae, family, dtype):
    assert_encodes_as_well(make_vae(family), images(2, 3, 27, 46), dtype)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("family", "shape"),
    [("flux2", (1, 512, 512)), ("flux1", (3, 9, 333)), ("sdxl", (2, 365, 150))],
)
def test_full_widths_are_too(torch, make_vae, family, shape, dtype):
    vae = make_vae(family, shrink=1).cuda()
    assert_encodes_as_well(vae, images(shape[0], 3, *shape[1:]).cuda(), dtype)


@pytest.mark.parametrize("sides", [(8, 15), (9, 16), (23, 10)])
def test_any_size_that_diffusers_takes_works(make_vae, sides):
    assert_encodes_as_well(make_vae("sd15"), images(1, 3, *sides), torch.float32)


@pytest.mark.parametrize(
    "changes",
    [
        {"layers_per_block": 1, "mid_block_add_attention": False, "in_channels": 5},
        {"block_out_channels": (2, 4, 6, 4), "norm_num_groups": 2, "latent_channels": 3},
    ],
)
def test_other_sizes_of_the_same_design_work(make_vae, changes):
    vae = make_vae("sd15", **changes)
    assert_encodes_as_well(vae, images(1, vae.config.in_channels, 32, 24), torch.float32)


def test_the_log_variance_is_clamped_and_the_mean_is_not(make_vae):
    vae, x = make_vae("sd15"), images(1, 3, 16, 16)
    vae.quant_conv.bias += torch.tensor([50, -50, 0, 0]).repeat(2)
    result = our_encoder(vae).encode(x)
    assert (result.logvar.min(), result.logvar.max()) == (-30, 20)
    assert error(joined(result), their_latents(vae, x)) < 1e-6


def test_circular_padding_is_that_of_torch(make_vae):
    vae, x = make_vae(), images(1, 3, 17, 24)
    result = our_encoder(vae).encode(x, padding_mode="circular")
    for layer in vae.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.padding_mode = "circular"
    assert error(joined(result), their_latents(vae, x)) < 1e-5


def test_a_folder_that_diffusers_saved_is_loaded(make_vae, tmp_path):
    vae, x = make_vae("flux2-small"), images(1, 3, 8, 8)
    vae.save_pretrained(tmp_path)
    loaded = VaeEncoder.from_pretrained(tmp_path, dtype="float32")
    assert torch.equal(joined(loaded.encode(x)), joined(our_encoder(vae).encode(x)))


def test_flux2_latents_are_normalized_as_its_pipeline_does(make_vae):
    vae, z = make_vae(), torch.randn(2, 32, 6, 10)
    deviation = (vae.bn.running_var + 1e-4).sqrt()
    expected = (torch.pixel_unshuffle(z, 2) - vae.bn.running_mean[:, None, None]) / deviation[
        :, None, None
    ]
    encoder = our_encoder(vae)
    torch.testing.assert_close(encoder.normalize(z), expected)
    torch.testing.assert_close(encoder.normalize(z[1]), expected[1])
    torch.testing.assert_close(encoder.normalize(z, tokens=True), expected.flatten(2).mT)
    with pytest.raises(ValueError, match=r"Crop the images to multiples of \(16, 16\)"):
        encoder.normalize(z[..., :9])


def test_flux1_and_sd_latents_are_too(make_vae):
    encoder, z = our_encoder(make_vae("flux1")), torch.randn(2, 16, 6, 4)
    expected = (z - 0.1159) * 0.3611
    torch.testing.assert_close(encoder.normalize(z), expected)
    tokens = torch.pixel_unshuffle(expected, 2).flatten(2).mT
    torch.testing.assert_close(encoder.normalize(z, tokens=True), tokens)
    z = torch.randn(4, 5, 3)
    torch.testing.assert_close(our_encoder(make_vae("sdxl")).normalize(z), z * 0.13025)


def test_bytes_become_the_values_that_diffusers_makes_of_pictures(rng):
    values = rng.permutation(2 * 16 * 24 * 3).astype(np.uint8).reshape(2, 16, 24, 3)
    pictures = [Image.fromarray(each) for each in values]
    expected = diffusers.image_processor.VaeImageProcessor().preprocess(pictures)
    np.testing.assert_array_equal(from_uint8(pictures), expected.numpy(), strict=True)
    assert torch.equal(from_uint8(torch.tensor(values), dtype=torch.bfloat16), expected.bfloat16())
