"""VaeDecoder for images, against diffusers in float64."""

import json

import numpy as np
import pytest

from cukern.vae import VaeDecoder, VaeEncoder, to_uint8

torch, diffusers = pytest.importorskip("torch"), pytest.importorskip("diffusers")

from diffusers_reference import (  # noqa: E402
    DTYPES,
    assert_decodes_as_well,
    error,
    joined,
    ours,
    their_latents,
    theirs,
)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("family", ["flux2", "flux2-small", "flux1", "sdxl"])
def test_each_family_is_decoded_as_well_as_diffusers_does(make_vae, family, dtype):
    vae = make_vae(family)
    assert_decodes_as_well(vae, torch.randn(2, vae.config.latent_channels, 3, 5), dtype)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("family", "shape"),
    [
        ("flux2", (1, 64, 64)),
        ("flux2-small", (2, 37, 51)),
        ("flux1", (3, 1, 40)),
        ("sdxl", (1, 45, 18)),
    ],
)
def test_full_widths_are_too(torch, make_vae, family, shape, dtype):
    vae = make_vae(family, shrink=1).cuda()
    z = torch.randn(shape[0], vae.config.latent_channels, *shape[1:], device="cuda")
    assert_decodes_as_well(vae, z, dtype)


@pytest.mark.parametrize(
    "changes",
    [
        {"layers_per_block": 1, "mid_block_add_attention": False, "out_channels": 5},
        {"block_out_channels": (2, 4, 6, 4), "norm_num_groups": 2, "latent_channels": 3},
    ],
)
def test_other_sizes_of_the_same_design_work(make_vae, changes):
    vae = make_vae("sd15", **changes)
    assert_decodes_as_well(vae, torch.randn(1, vae.config.latent_channels, 4, 3), torch.float32)


@pytest.mark.parametrize("shape", [(1, 2), (3, 4)])
def test_circular_padding_is_that_of_torch(make_vae, shape):
    vae, z = make_vae(), torch.randn(1, 32, *shape)
    result = ours(vae).decode(z, padding_mode="circular")
    for layer in vae.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.padding_mode = "circular"
    assert error(result, theirs(vae, z)) < 1e-5


def test_a_group_far_from_zero_keeps_its_accuracy(make_vae):
    vae = make_vae()
    vae.decoder.conv_in.bias += 10
    assert_decodes_as_well(vae, torch.randn(1, 32, 6, 5), torch.float32)


def test_a_folder_that_diffusers_saved_is_loaded(make_vae, tmp_path):
    vae, z = make_vae("flux2-small"), torch.randn(1, 32, 2, 2)
    vae.save_pretrained(tmp_path)
    assert torch.equal(
        VaeDecoder.from_pretrained(tmp_path, dtype="float32").decode(z), ours(vae).decode(z)
    )


def test_ldm_names_mean_what_diffusers_takes_them_to(make_vae):
    from diffusers.loaders.single_file_utils import convert_ldm_vae_checkpoint
    from vae_reference import as_ldm

    vae, z = make_vae("sd15"), torch.randn(1, 4, 2, 3)
    ldm = as_ldm(vae.state_dict())
    converted = convert_ldm_vae_checkpoint(ldm, vae.config)
    vae.load_state_dict(converted)
    result = VaeDecoder.from_state_dict(ldm, dtype="float32", norm_num_groups=4).decode(z)
    assert error(result, theirs(vae, z)) < 1e-5
    latents = VaeEncoder.from_state_dict(ldm, dtype="float32", norm_num_groups=4).encode(result)
    assert error(joined(latents), their_latents(vae, result)) < 1e-5


def test_flux2_latents_are_denormalized_as_its_pipeline_does(make_vae):
    vae, packed = make_vae(), torch.randn(2, 128, 3, 5)
    scaled = (
        packed * (vae.bn.running_var + 1e-4).sqrt()[:, None, None]
        + vae.bn.running_mean[:, None, None]
    )
    expected, decoder = torch.pixel_shuffle(scaled, 2), ours(vae)
    tokens = packed.flatten(2).mT
    torch.testing.assert_close(decoder.denormalize(packed), expected)
    torch.testing.assert_close(decoder.denormalize(packed[1]), expected[1])
    torch.testing.assert_close(decoder.denormalize(tokens, image_size=(48, 80)), expected)
    torch.testing.assert_close(decoder.denormalize(tokens[1], image_size=(50, 95)), expected[1])


def test_flux1_latents_are_too_with_a_config_or_the_factors(make_vae):
    vae, z = make_vae("flux1"), torch.randn(2, 16, 6, 6)
    packed, expected = torch.pixel_unshuffle(z, 2), z / 0.3611 + 0.1159
    given = {"norm_num_groups": 4, "scaling_factor": 0.3611, "shift_factor": 0.1159}
    for decoder in ours(vae), VaeDecoder.from_state_dict(vae.state_dict(), **given):
        torch.testing.assert_close(
            decoder.denormalize(packed.flatten(2).mT, image_size=48), expected
        )
        torch.testing.assert_close(decoder.denormalize(packed), expected)
        torch.testing.assert_close(decoder.denormalize(z), expected)


@pytest.mark.parametrize(("family", "factor"), [("sdxl", 0.13025), ("sd15", 0.18215)])
def test_sd_latents_are_divided_by_their_factor(make_vae, family, factor):
    z = torch.randn(1, 4, 5, 3)
    torch.testing.assert_close(ours(make_vae(family)).denormalize(z), z / factor)
    vae = make_vae(family, latents_mean=[1, 2, 3, 4], latents_std=[2, 2, 2, 2])
    expected = 2 * z / factor + torch.arange(1, 5)[:, None, None]
    torch.testing.assert_close(ours(vae).denormalize(z), expected)


def test_a_config_from_before_scaling_factor_gets_the_default_of_diffusers(make_vae, tmp_path):
    make_vae("sd15").save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    del config["scaling_factor"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    factor = diffusers.AutoencoderKL.from_pretrained(tmp_path).config.scaling_factor
    z = torch.randn(1, 4, 5, 3)
    torch.testing.assert_close(VaeDecoder.from_pretrained(tmp_path).denormalize(z), z / factor)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_bytes_are_those_of_diffusers_pictures(dtype):
    images = torch.randn(2, 3, 40, 31, generator=torch.Generator().manual_seed(0)).to(dtype)
    pictures = diffusers.image_processor.VaeImageProcessor().postprocess(images.float())
    np.testing.assert_array_equal(to_uint8(images).numpy(), np.stack(pictures), strict=True)
