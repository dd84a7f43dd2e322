"""What encode, sample, normalize and from_uint8 take, give and refuse."""

import pickle

import numpy as np
import pytest
from dense_reference import DTYPES, assert_same_bits, normal
from PIL import Image
from scipy import stats
from vae_reference import as_ldm, assert_decoded, checkpoint, encode

from cukern.vae import LatentDistribution, VaeDecoder, VaeEncoder, from_uint8, to_uint8
from cukern.vae._graph import job


@pytest.fixture
def tensors(rng):
    return checkpoint(rng, 4, (8, 12, 16), depth=1, half="encoder")


def load(tensors, dtype="float32", **config):
    return VaeEncoder.from_state_dict(tensors, dtype=dtype, norm_num_groups=2, **config)


@pytest.mark.parametrize("dtype", DTYPES)
def test_latents_have_the_dtype_of_their_images(tensors, rng, dtype):
    images = normal(rng, (2, 3, 13, 18), dtype)
    result = load(tensors, "bfloat16").encode(images)
    assert result.mean.dtype == result.logvar.dtype == result.sample().dtype == dtype
    assert_decoded(result.mean, encode(tensors, images, 2)[0], "bfloat16")


@pytest.mark.parametrize("at_once", [2, 100])
def test_an_image_has_the_same_bits_alone_and_in_any_batch(tensors, rng, monkeypatch, at_once):
    monkeypatch.setattr(job, "_PIXELS_AT_ONCE", at_once * 38 * 36)
    encoder, images = load(tensors), normal(rng, (3, 3, 38, 36))
    alone = np.stack([encoder.encode(each).logvar for each in images])
    assert_same_bits(encoder.encode(images).logvar, alone)


@pytest.mark.parametrize(
    "rename",
    [
        lambda key: f"first_stage_model.{key}",
        lambda key: key.removeprefix("encoder."),
        lambda key: key.replace("quant_conv", "encoder.quant_conv"),
    ],
    ids=["whole model", "bare", "bfl"],
)
def test_every_layout_gives_the_same_bits(tensors, rng, rename):
    images, others = normal(rng, (3, 8, 9)), checkpoint(rng, 4, (8, 8, 8), depth=2)
    expected = load(tensors).encode(images).mean
    for stored in tensors, as_ldm(tensors):
        renamed = {rename(key): tensor for key, tensor in stored.items()}
        assert_same_bits(load(renamed | others).encode(images).mean, expected)


def test_any_missing_tensor_is_named(tensors):
    for key in tensors:
        with pytest.raises(ValueError, match=f"lacks the tensor {key.removeprefix('encoder.')}"):
            load({name: tensor for name, tensor in tensors.items() if name != key})


@pytest.mark.parametrize("prefix", ["", "encoder.", "decoder."])
def test_one_half_is_not_taken_for_the_other(tensors, rng, prefix):
    decoder = {key.removeprefix(prefix): x for key, x in checkpoint(rng, 4, (8, 8)).items()}
    encoder = {key.removeprefix(prefix): x for key, x in tensors.items()}
    for kind, half, other in (VaeEncoder, "encoder", decoder), (VaeDecoder, "decoder", encoder):
        with pytest.raises(ValueError, match=f"the checkpoint has no {half}"):
            kind.from_state_dict(other)


def test_other_kinds_of_blocks_are_refused(tensors):
    with pytest.raises(ValueError, match="Unknown architecture: down_block_types"):
        load(tensors, down_block_types=["AttnDownEncoderBlock2D"] * 3)


@pytest.mark.parametrize("shape", [(0, 3, 8, 12), (2, 3, 0, 12)])
def test_empty_images_give_empty_latents(tensors, shape):
    encoder = load(tensors, scaling_factor=0.5)
    z = encoder.encode(np.zeros(shape)).sample()
    assert encoder.normalize(z).shape == (shape[0], 4, shape[2] // 4, 3)


@pytest.mark.parametrize(
    "layer", ["encoder.down_blocks.0.downsamplers.0.conv", "encoder.conv_out", "quant_conv"]
)
def test_a_float16_overflow_is_not_hidden_by_the_clamp(tensors, rng, layer):
    tensors[f"{layer}.bias"][-1] = 1e5
    images = normal(rng, (3, 8, 8))
    with pytest.raises(OverflowError, match=r"The encoder's values .* Use bfloat16"):
        load(tensors, "float16").encode(images)
    assert np.isfinite(load(tensors, "bfloat16").encode(images).logvar).all()


@pytest.mark.parametrize(
    ("images", "error", "message"),
    [
        (np.zeros((1, 8, 8, 3)), ValueError, r"images must have shape \(N, 3, H, W\).*from_uint8"),
        (np.zeros((1, 3, 1, 8, 8)), ValueError, "images must have shape"),
        (np.zeros((3, 8, 8), np.uint8), TypeError, "images must be float64"),
        (np.zeros((3, 3, 9)), ValueError, r"at least 4, got \(3, 9\)"),
        (np.full((3, 4, 4), np.nan), ValueError, "images must be finite"),
        (np.zeros((0, 3, 2**15, 2**15)), ValueError, "pixels, but the limit is"),
    ],
)
def test_bad_input_to_encode(tensors, images, error, message):
    with pytest.raises(error, match=message):
        load(tensors).encode(images)


def test_normalize_asks_for_a_factor_and_checks_the_shape(tensors):
    with pytest.raises(ValueError, match=r"scaling_factor=0\.13025 for SDXL"):
        load(tensors).normalize(np.ones((4, 1, 1)))
    with pytest.raises(ValueError, match=r"z must have shape \(N, 4, h, w\)"):
        load(tensors, scaling_factor=1).normalize(np.ones((1, 8, 2, 2)))


def noise(random_state, size=100, dtype="float32"):
    return LatentDistribution(*np.zeros((2, size), dtype)).sample(random_state)


def test_noise_is_standard_normal_and_independent():
    """If it is, the tests' p-values are uniform."""
    draws = np.stack([noise(seed, 10_000) for seed in range(60)]).astype(float)
    pvalues = [stats.kstest(draws, "norm", axis=1).pvalue]
    for other in np.roll(draws, 1, 0), np.roll(draws, 1, 1), np.roll(draws, 256, 1):
        pvalues += [stats.pearsonr(draws**power, other**power, axis=1).pvalue for power in (1, 2)]
    assert stats.kstest(pvalues, "uniform", axis=1).pvalue.min() > 0.001


def test_a_seed_repeats_its_noise_and_a_generator_moves_on():
    assert_same_bits(noise(3, 100), noise(np.random.default_rng(3), 100))
    assert_same_bits(noise(3, 100, "float16"), noise(3, 100).astype("float16"))
    for source in np.random.default_rng(0), np.random.RandomState(0), None:
        assert (noise(source, 100) != noise(source, 100)).all()
    np.random.seed(5)  # noqa: NPY002
    assert_same_bits(noise(None, 100), noise(np.random.RandomState(5), 100))


def test_bad_input_to_sample():
    with pytest.raises(TypeError, match="random_state must be an integer, or NumPy's"):
        noise(0.5)
    with pytest.raises(ValueError, match="random_state must be from 0"):
        noise(-1)
    with pytest.raises(ValueError, match="logvar must have mean's shape"):
        LatentDistribution(np.zeros(3), np.zeros(2)).sample()


def test_a_distribution_is_pickled_under_its_public_name(tensors, rng):
    latents = load(tensors).encode(normal(rng, (3, 8, 8)))
    stored = pickle.dumps(latents)
    assert b"_distribution" not in stored
    assert_same_bits(pickle.loads(stored).sample(0), latents.sample(0))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_byte_survives_the_round_trip(rng, dtype):
    clips = rng.permutation(2 * 5 * 7 * 4 * 3).astype(np.uint8).reshape(2, 5, 7, 4, 3)
    values = from_uint8(clips, dtype=dtype, video=True)
    assert_same_bits(values, from_uint8(clips, dtype=dtype).swapaxes(1, 2))
    assert_same_bits(to_uint8(values, video=True), clips)


@pytest.mark.parametrize(
    ("images", "options", "error", "message"),
    [
        (np.zeros((2, 2, 3)), {}, TypeError, "images must be uint8, got float64"),
        ([[[0, 256, 0]]], {}, TypeError, "images must be uint8"),
        ([[[0, -1, 0]]], {}, TypeError, "images must be uint8"),
        (np.zeros((2, 2), np.uint8), {}, ValueError, r"axes \(\.\.\., H, W, C\)"),
        (np.zeros((2, 2, 3), np.uint8), {"video": True}, ValueError, "T, H, W, C"),
        (np.zeros((2, 2, 3), np.uint8), {"dtype": int}, ValueError, "dtype must be one of"),
        ([Image.new("P", (3, 2))] * 2, {}, ValueError, r"mode P\. Call its convert"),
        (Image.new("YCbCr", (3, 2)), {}, ValueError, "mode YCbCr"),
    ],
)
def test_bad_input_to_from_uint8(images, options, error, message):
    with pytest.raises(error, match=message):
        from_uint8(images, **options)
