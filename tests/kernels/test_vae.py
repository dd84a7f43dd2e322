"""Each path through the VAE's kernels, with each card's tiles."""

import numpy as np
import pytest
from dense_reference import normal
from vae_reference import assert_decoded, checkpoint, decode, encode

from cukern.vae import LatentDistribution, VaeDecoder, VaeEncoder, from_uint8, to_uint8


def check(rng, dtype, widths, shape, groups, padding_mode="zeros", **options):
    tensors = checkpoint(rng, shape[1], widths, dtype, depth=1, **options)
    decoder = VaeDecoder.from_state_dict(
        tensors,
        dtype=dtype,
        norm_num_groups=groups,
        mid_block_add_attention=options.get("has_attention", True),
    )
    z = normal(rng, shape, dtype)
    result = decoder.decode(z, padding_mode=padding_mode)
    assert_decoded(result, decode(tensors, z, groups, padding_mode), dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("padding_mode", ["zeros", "circular"])
def test_a_batch_of_several_ragged_tiles(card, rng, dtype, padding_mode):
    check(rng, dtype, (6, 16), (2, 4, 17, 19), 2, padding_mode)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("widths", "groups"), [((96, 40), 8), ((24, 128), 4), ((16, 168), 8)])
def test_panels_of_each_width_and_groups_of_any_size(card, rng, dtype, widths, groups):
    check(rng, dtype, widths, (1, 18, 3, 5), groups, has_quant_conv=False)


def test_windows_inside_the_image_need_no_padding(card, rng):
    check(rng, "bfloat16", (8, 8), (1, 4, 34, 33), 2, has_attention=False)


def test_a_float32_weight_may_have_many_lines(card, rng):
    check(rng, "float32", (16,), (1, 300, 5, 4), 4, has_attention=False)


@pytest.mark.parametrize(
    ("dtype", "widths", "padding_mode"),
    [
        ("bfloat16", (8, 16), "zeros"),
        ("float32", (6, 16), "circular"),
        ("bfloat16", (72, 8), "circular"),
    ],
)
def test_an_encoder_halves_odd_and_even_sides(card, rng, dtype, widths, padding_mode):
    tensors = checkpoint(rng, 5, widths, dtype, depth=1, half="encoder")
    encoder = VaeEncoder.from_state_dict(tensors, dtype=dtype, norm_num_groups=2)
    images = normal(rng, (2, 3, 19 if widths[0] > 8 else 35, 36), dtype)
    result = encoder.encode(images, padding_mode=padding_mode)
    for found, expected in zip(
        (result.mean, result.logvar), encode(tensors, images, 2, padding_mode), strict=True
    ):
        assert_decoded(found, expected, dtype)


WAN_22 = {"is_residual": True, "patch": 2, "image_channels": 12}
every_clip = pytest.mark.parametrize(
    ("dtype", "widths", "options", "size"),
    [
        pytest.param("bfloat16", (8, 12), {}, (2, 4, 9, 3), id="Wan 2.1"),
        pytest.param("float32", (4, 8, 4), WAN_22, (2, 3, 2, 5), id="Wan 2.2"),
        pytest.param("bfloat16", (6, 144), {}, (1, 2, 2, 3), id="several panels"),
    ],
)


@every_clip
def test_a_clip_is_decoded_from_its_history(card, rng, dtype, widths, options, size):
    temporal = (True,) * (len(widths) - 1)
    tensors = checkpoint(rng, 5, widths, dtype, depth=2, temporal=temporal, **options)
    z = normal(rng, (size[0], 5, *size[1:]), dtype)
    assert_decoded(
        VaeDecoder.from_state_dict(tensors, dtype=dtype).decode(z), decode(tensors, z), dtype
    )


@every_clip
def test_a_clip_is_encoded_from_its_history(card, rng, dtype, widths, options, size):
    temporal, period = (True,) * (len(widths) - 1), 2 ** (len(widths) - 1)
    tensors = checkpoint(rng, 5, widths, dtype, 1, half="encoder", temporal=temporal, **options)
    sides = period * options.get("patch", 1) * np.array(size[2:])
    clips = normal(rng, (size[0], 3, 1 + period * (size[1] - 1), *sides), dtype)
    result = VaeEncoder.from_state_dict(tensors, dtype=dtype).encode(clips)
    for found, expected in zip((result.mean, result.logvar), encode(tensors, clips), strict=True):
        assert_decoded(found, expected, dtype)


def test_a_sample_has_its_mean_and_deviation(card, rng):
    mean, logvar = normal(rng, (2, 3, 20, 31))
    noise = LatentDistribution(0 * mean, 0 * logvar).sample(7)
    expected = mean + np.exp(logvar / 2) * noise
    np.testing.assert_allclose(LatentDistribution(mean, logvar).sample(7), expected, atol=1e-5)
    assert noise.std() == pytest.approx(1, abs=0.05)


def test_latents_are_unpacked_and_images_become_bytes(card, rng):
    tensors = checkpoint(rng, 32, (8,), depth=1)
    decoder, packed = (
        VaeDecoder.from_state_dict(tensors, norm_num_groups=1),
        normal(rng, (2, 128, 3, 5)),
    )
    scaled = (
        packed.T * np.sqrt(tensors["bn.running_var"] + 1e-4)[:, None]
        + tensors["bn.running_mean"][:, None]
    )
    expected = scaled.T.reshape(2, 32, 2, 2, 3, 5).transpose(0, 1, 4, 2, 5, 3).reshape(2, 32, 6, 10)
    np.testing.assert_allclose(decoder.denormalize(packed), expected, atol=1e-6)
    bytes_ = ((packed / 2 + 0.5).clip(0, 1) * 255).round().transpose(0, 2, 3, 1)
    np.testing.assert_array_equal(to_uint8(packed), bytes_.astype(np.uint8), strict=True)
    np.testing.assert_array_equal(to_uint8(from_uint8(bytes_.astype(np.uint8))), bytes_)
