"""Each path through the decoder's kernels, with each card's tiles."""

import numpy as np
import pytest
from dense_reference import normal
from vae_reference import assert_decoded, checkpoint, decode

from cukern.vae import VaeDecoder, to_uint8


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
