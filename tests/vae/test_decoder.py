"""What decode and denormalize take, give and refuse."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from dense_reference import DTYPES, assert_same_bits, normal, relative_error
from vae_reference import assert_decoded, checkpoint, decode

from cukern._runtime import Kernel
from cukern.vae import VaeDecoder, to_uint8
from cukern.vae._graph import job


@pytest.fixture
def tensors(rng):
    return checkpoint(rng, 4, (8, 16), depth=1)


def load(tensors, dtype="float32", **config):
    return VaeDecoder.from_state_dict(tensors, dtype=dtype, norm_num_groups=2, **config)


@pytest.mark.parametrize("dtype", DTYPES)
def test_images_have_the_dtype_of_their_latents(tensors, rng, dtype):
    z = normal(rng, (2, 4, 5, 3), dtype)
    result = load(tensors, "bfloat16").decode(z)
    assert result.dtype == dtype
    assert_decoded(result, decode(tensors, z, 2), "bfloat16")


@pytest.mark.parametrize("at_once", [1, 2, 100])
def test_an_image_has_the_same_bits_alone_and_in_any_batch(tensors, rng, monkeypatch, at_once):
    monkeypatch.setattr(job, "_PIXELS_AT_ONCE", at_once * 38 * 36)
    decoder, z = load(tensors), normal(rng, (3, 4, 19, 18))
    assert_same_bits(decoder.decode(z), np.stack([decoder.decode(each) for each in z]))


def test_views_give_the_bits_of_a_clean_copy(tensors, rng):
    decoder, z = load(tensors), normal(rng, (1, 4, 3, 5))
    for view in (np.asfortranarray(z), z.astype(">f4"), z.repeat(2, axis=3)[..., ::2]):
        assert_same_bits(decoder.decode(view), decoder.decode(z))


def test_circular_padding_has_no_seam(tensors, rng):
    decoder, z = load(tensors), normal(rng, (4, 7, 6))
    rolled = decoder.decode(np.roll(z, (3, 2), (1, 2)), padding_mode="circular")
    assert (
        relative_error(rolled, np.roll(decoder.decode(z, padding_mode="circular"), (6, 4), (1, 2)))
        < 1e-4
    )


def test_no_size_compiles_anything_new(tensors, rng):
    def compiled():
        return sum(
            len(each._launches) for k in Kernel.declared for each in k.specializations.values()
        )

    decoder = load(tensors)
    decoder.decode(normal(rng, (1, 4, 1, 1)))
    before = compiled()
    for shape in [(3, 4, 2, 9), (4, 33, 17)]:
        decoder.decode(normal(rng, shape), padding_mode="circular")
    assert compiled() == before


@pytest.mark.parametrize("shape", [(0, 4, 3, 5), (2, 4, 0, 5)])
def test_empty_latents_give_empty_images(tensors, shape):
    decoder = load(tensors, scaling_factor=0.5)
    images = decoder.decode(decoder.denormalize(np.zeros(shape)))
    assert to_uint8(images).shape == (shape[0], 2 * shape[2], 10, 3)


@pytest.mark.parametrize(
    "layer",
    [
        "conv_in",
        "mid_block.attentions.0.to_v",
        "up_blocks.0.upsamplers.0.conv",
        "up_blocks.1.resnets.0.conv2",
        "conv_out",
    ],
)
@pytest.mark.parametrize("value", [1e5, -1e5])
def test_a_float16_overflow_recommends_bfloat16_which_works(tensors, rng, layer, value):
    tensors[f"decoder.{layer}.bias"][1] = value
    z = normal(rng, (1, 4, 3, 4))
    with pytest.raises(OverflowError, match="Use bfloat16"):
        load(tensors, "float16").decode(z)
    assert np.isfinite(load(tensors, "bfloat16").decode(z)).all()


def test_values_whose_squares_overflow_do_not_give_a_blank_image(tensors, rng):
    with pytest.raises(OverflowError, match="z is far too large"):
        load(tensors).decode(normal(rng, (1, 4, 3, 4), scale=1e22))


@pytest.mark.parametrize(
    ("z", "options", "error", "message"),
    [
        (
            np.zeros((1, 5, 2, 2)),
            {},
            ValueError,
            r"z must have shape \(N, 4, h, w\) .* denormalize",
        ),
        (np.zeros((4, 4)), {}, ValueError, "z must have shape"),
        (np.zeros((4, 2, 2), int), {}, TypeError, "z must be float64"),
        (np.full((4, 2, 2), np.nan), {}, ValueError, "z must be finite"),
        (np.full((4, 2, 2), -np.inf), {}, ValueError, "z must be finite"),
        (np.zeros((0, 4, 2**15, 2**15)), {}, ValueError, "pixels, but the limit is"),
        (np.zeros((4, 2, 2)), {"padding_mode": "reflect"}, ValueError, "padding_mode must be"),
    ],
)
def test_bad_input_to_decode(tensors, z, options, error, message):
    with pytest.raises(error, match=message):
        load(tensors).decode(z, **options)


@pytest.mark.parametrize(
    ("shape", "size", "message"),
    [
        ((1, 32, 4, 4), None, "ready for decode, as the Klein pipeline's are"),
        ((1, 12, 128), None, "tokens, which need image_size"),
        ((1, 12, 128), 16, r"image_size=\(16, 16\) needs 16 tokens, but latents has 12"),
        ((1, 128, 3, 4), 16, r"image_size is \(16, 16\), but .* give \(12, 16\)"),
        ((1, 64, 3, 4), None, r"latents must have shape \(N, 128, h, w\)"),
    ],
)
def test_bad_input_to_denormalize(rng, shape, size, message):
    with pytest.raises(ValueError, match=message):
        load(checkpoint(rng, 32, (8, 8), depth=1)).denormalize(np.zeros(shape), image_size=size)


def test_denormalize_asks_for_a_factor_that_the_checkpoint_lacks(tensors):
    with pytest.raises(ValueError, match=r"scaling_factor=0\.13025 for SDXL, or .*0\.18215"):
        load(tensors).denormalize(np.ones((4, 1, 1)))
    assert (load(tensors, scaling_factor=0.25).denormalize(np.ones((4, 1, 1))) == 4).all()


def test_latents_of_another_model_are_not_taken_for_packed_ones(tensors):
    with pytest.raises(ValueError, match=r"latents must have shape \(N, 4, h, w\)"):
        load(tensors, scaling_factor=1).denormalize(np.ones((1, 16, 2, 2)))


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_to_uint8_refuses_nan_and_clamps_infinity(dtype):
    assert to_uint8(np.array([[[np.inf, -np.inf]]], dtype)).ravel().tolist() == [255, 0]
    with pytest.raises(ValueError, match="images must not have NaN"):
        to_uint8(np.array([[[0, np.nan]]], dtype))


def test_bad_input_to_to_uint8():
    with pytest.raises(ValueError, match="images must have the axes"):
        to_uint8(np.zeros((3, 3)))


def test_threads_may_share_a_decoder(tensors, rng):
    decoder, latents = load(tensors), [normal(rng, (4, 3, 2 + i % 2)) for i in range(8)]
    with ThreadPoolExecutor(4) as pool:
        for z, image in zip(latents, pool.map(decoder.decode, latents), strict=True):
            assert_same_bits(image, decoder.decode(z))


def test_a_decoder_describes_itself_and_refuses_to_be_pickled(tensors):
    decoder = load(tensors, np.float16)
    assert (decoder.dtype, decoder.latent_channels) == ("float16", 4)
    assert "widths=(8, 16)" in repr(decoder)
    with pytest.raises(TypeError, match="VaeDecoder cannot be pickled"):
        pickle.dumps(decoder)


def test_importing_cukern_brings_in_no_optional_package():
    code = "import sys, cukern.vae; assert not {'torch', 'safetensors'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
