"""The VAEs of Qwen-Image and Wan, against diffusers in float64."""

import pytest
from vae_reference import as_wan

from cukern.vae import VaeDecoder, VaeEncoder

torch, diffusers = pytest.importorskip("torch"), pytest.importorskip("diffusers")

from diffusers_reference import (  # noqa: E402
    DTYPES,
    assert_decodes_as_well,
    assert_encodes_as_well,
    error,
    joined,
    our_encoder,
    ours,
    theirs,
)


def latents(vae, images, *sides):
    return torch.randn(images, vae.config.z_dim, *sides)


def clips(images, *sides):
    return 2 * torch.rand(images, 3, *sides) - 1


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("family", "shape"), [("qwen", (2, 1, 3, 5)), ("wan21", (1, 4, 1, 3)), ("wan22", (1, 3, 2, 3))]
)
def test_each_family_is_decoded_as_well_as_diffusers_does(make_vae, family, shape, dtype):
    vae = make_vae(family, 16 if family == "wan22" else 6)
    assert_decodes_as_well(vae, latents(vae, *shape), dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("family", "shape"),
    [("qwen", (2, 1, 27, 46)), ("wan21", (1, 13, 17, 30)), ("wan22", (1, 13, 16, 32))],
)
def test_each_family_is_encoded_as_well_as_diffusers_does(make_vae, family, shape, dtype):
    assert_encodes_as_well(make_vae(family), clips(*shape), dtype)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("family", "shape"),
    [("qwen", (2, 1, 37, 51)), ("wan21", (2, 5, 9, 20)), ("wan22", (1, 4, 5, 9))],
)
def test_full_widths_are_too(torch, make_vae, family, shape, dtype):
    vae = make_vae(family, shrink=1).cuda()
    assert_decodes_as_well(vae, latents(vae, *shape).cuda(), dtype)
    sides = (vae.spatial_compression_ratio * side for side in shape[2:])
    assert_encodes_as_well(vae, clips(shape[0], 4 * shape[1] - 3, *sides).cuda(), dtype)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("qwen", {"num_res_blocks": 1, "input_channels": 4, "z_dim": 3}),
        (
            "wan21",
            {"dim_mult": [2, 4, 2], "temperal_downsample": [True, True], "num_res_blocks": 1},
        ),
        (
            "wan22",
            {"dim_mult": [1, 2, 1], "temperal_downsample": [True, True], "num_res_blocks": 1},
        ),
    ],
)
def test_other_sizes_of_the_same_design_work(make_vae, family, changes):
    vae = make_vae(family, 32, **{"base_dim": 4} | changes)
    z = latents(vae, 1, 3, 2, 1)
    assert_decodes_as_well(vae, z, torch.float32)
    assert_encodes_as_well(vae, theirs(vae, z, torch.float32), torch.float32)


def test_frames_are_clamped_as_in_diffusers(make_vae):
    vae = make_vae("qwen")
    vae.decoder.conv_out.weight *= 10
    result = ours(vae).decode(z := latents(vae, 1, 1, 2, 2))
    assert (result.min(), result.max()) == (-1, 1)
    assert error(result, theirs(vae, z)) < 1e-5


def test_wans_own_names_mean_what_diffusers_takes_them_to(make_vae):
    from diffusers.loaders.single_file_utils import convert_wan_vae_to_diffusers

    tensors = make_vae("wan21").state_dict()
    converted = convert_wan_vae_to_diffusers(as_wan(tensors))
    assert converted.keys() == tensors.keys()
    assert all(converted[key] is tensors[key] for key in tensors)


@pytest.mark.parametrize("family", ["qwen", "wan22"])
def test_folders_and_files_with_no_config_give_the_same_bits(make_vae, tmp_path, family):
    from safetensors.torch import save_file

    vae, dtype = make_vae(family, 32, num_res_blocks=1), torch.bfloat16
    vae.save_pretrained(tmp_path / "pipeline" / "vae")
    save_file(as_wan(vae.state_dict()), tmp_path / "original.safetensors")
    whole = {f"vae.{key}": tensor for key, tensor in as_wan(vae.state_dict()).items()}
    save_file(whole | {"model.head.head.bias": torch.ones(3)}, tmp_path / "whole.safetensors")
    save_file(vae.state_dict(), tmp_path / "diffusers.safetensors")
    clip = ours(vae, dtype).decode(z := latents(vae, 1, 2, 1, 1))
    expected = joined(our_encoder(vae, dtype).encode(clip))
    for path in tmp_path.iterdir():
        assert torch.equal(VaeDecoder.from_pretrained(path).decode(z), clip)
        encoder = VaeEncoder.from_pretrained(path)
        assert torch.equal(joined(encoder.encode(clip)), expected)


@pytest.mark.parametrize(
    ("family", "has_config"), [("qwen", False), ("wan21", False), ("wan22", True)]
)
def test_latents_are_scaled_as_the_pipelines_do(make_vae, family, has_config):
    vae = make_vae(family)
    mean, deviation = (
        torch.tensor(vae.config[name]).view(-1, 1, 1, 1) for name in ("latents_mean", "latents_std")
    )
    z, config = latents(vae, 2, 3, 4, 5), vae.config if has_config else {}
    encoder, decoder = (
        half.from_state_dict(vae.state_dict(), **config) for half in (VaeEncoder, VaeDecoder)
    )
    torch.testing.assert_close(encoder.normalize(z), (z - mean) / deviation)
    torch.testing.assert_close(decoder.denormalize(z), z * deviation + mean)


def test_qwen_images_tokens_are_its_pipelines(make_vae):
    vae = make_vae("qwen")
    encoder, z = our_encoder(vae), latents(vae, 2, 1, 4, 6)
    tokens = torch.pixel_unshuffle(encoder.normalize(z)[:, :, 0], 2).flatten(2).mT
    assert torch.equal(encoder.normalize(z, tokens=True), tokens)
    torch.testing.assert_close(ours(vae).denormalize(tokens, image_size=(32, 48)), z)
