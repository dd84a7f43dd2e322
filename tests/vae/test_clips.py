"""Clips go through a frame at a time: their bits, memory, progress and refusals."""

import itertools
import re

import numpy as np
import pytest
from dense_reference import assert_same_bits, normal
from vae_reference import as_wan, assert_decoded, checkpoint, decode

from cukern._runtime import Call, Kernel, progress
from cukern.vae import VaeDecoder, VaeEncoder
from cukern.vae._graph import job

WAN_22 = {"is_residual": True, "patch": 2, "image_channels": 12}
every_family = pytest.mark.parametrize("options", [{}, WAN_22], ids=["Wan 2.1", "Wan 2.2"])


def both_halves(rng, latent_channels=4, **options):
    sizes = rng, latent_channels, (4, 8, 8)
    options["temporal"] = True, True
    return checkpoint(*sizes, depth=2, **options) | checkpoint(
        *sizes, depth=1, half="encoder", **options
    )


def load(tensors, dtype="float32", **config):
    return [
        half.from_state_dict(tensors, dtype=dtype, **config) for half in (VaeEncoder, VaeDecoder)
    ]


@every_family
def test_the_start_of_a_clip_has_the_same_bits_whatever_follows(rng, options):
    encoder, decoder = load(both_halves(rng, **options))
    clip = decoder.decode(z := normal(rng, (1, 4, 4, 2, 3)))
    mean = encoder.encode(clip).mean
    for count in 1, 2:
        start = decoder.decode(z[:, :, :count])
        assert_same_bits(start, clip[:, :, : 4 * count - 3])
        assert_same_bits(encoder.encode(start).mean, mean[:, :, :count])


@every_family
def test_frames_have_the_bits_of_a_decode_in_any_batch(rng, monkeypatch, options):
    _, decoder = load(both_halves(rng, **options))
    clips = decoder.decode(z := normal(rng, (3, 4, 3, 2, 3)), padding_mode="circular")
    monkeypatch.setattr(job, "_CLIP_PIXELS_AT_ONCE", 2 * 32**2)
    assert_same_bits(decoder.decode(z, padding_mode="circular"), clips)
    assert_same_bits(np.stack(list(decoder.iter_frames(z, padding_mode="circular")), 2), clips)


def test_iterators_are_independent_and_decode_only_what_is_asked_for(rng):
    _, decoder = load(both_halves(rng))
    clip = decoder.decode(z := normal(rng, (1, 4, 3, 2, 2)))
    z[:, :, 2] = np.nan
    first, second = decoder.iter_frames(z), decoder.iter_frames(z)
    for index, pair in enumerate(itertools.islice(zip(first, second, strict=True), 5)):
        assert_same_bits(np.stack(pair), np.stack([clip[:, :, index]] * 2))
    with pytest.raises(ValueError, match="z must be finite"):
        next(first)


def test_circular_padding_wraps_each_frame_but_not_time(rng):
    tensors, z = both_halves(rng), normal(rng, (1, 4, 2, 3, 2))
    result = load(tensors)[1].decode(z, padding_mode="circular")
    assert_decoded(result, decode(tensors, z, padding_mode="circular"), "float32")


@pytest.fixture
def allocated(monkeypatch):
    """Return a list that gets the size of each arena and frame."""
    sizes, parts = [], Call.parts
    monkeypatch.setattr(
        Call, "parts", lambda call, each: sizes.append(each.nbytes) or parts(call, each)
    )
    return sizes


@every_family
def test_working_memory_does_not_grow_with_the_clip(rng, allocated, options):
    encoder, decoder = load(both_halves(rng, **options))
    totals = []
    for count in 1, 5, 9:
        allocated.clear()
        encoder.encode(decoder.decode(normal(rng, (1, 4, count, 1, 1))))
        totals.append((len(allocated), sum(allocated)))
    assert totals[0][0] == 2  # A single frame has no history.
    assert totals[1] == totals[2]


def test_a_single_frame_does_no_work_on_zero_frames(rng):
    """A NaN times zero would be NaN."""
    tensors, z = both_halves(rng), normal(rng, (1, 4, 1, 2, 3))
    encoder, decoder = load(tensors)
    image = decoder.decode(z)
    for key, tensor in tensors.items():
        if key.endswith("weight") and tensor.ndim == 5:
            tensor[:, :, : None if "time_conv" in key else -1] = np.nan
    poisoned_encoder, poisoned_decoder = load(tensors)
    assert_same_bits(poisoned_decoder.decode(z), image)
    assert_same_bits(poisoned_encoder.encode(image).mean, encoder.encode(image).mean)


def test_no_length_or_size_compiles_anything_new(rng):
    def compiled():
        return sum(
            len(each._launches) for k in Kernel.declared for each in k.specializations.values()
        )

    encoder, decoder = load(both_halves(rng))
    encoder.encode(decoder.decode(normal(rng, (1, 4, 1, 1, 1))))
    before = compiled()
    encoder.encode(decoder.decode(normal(rng, (2, 4, 3, 5, 2))))
    assert compiled() == before


def test_long_work_shows_its_frames_on_a_terminal_alone(rng, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    (encoder, decoder), z = load(both_halves(rng)), normal(rng, (2, 4, 2, 1, 1))
    clips = decoder.decode(z)
    assert not capsys.readouterr().err
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    for work, total in (
        (lambda: decoder.decode(z), 10),
        (lambda: encoder.encode(clips), 10),
        (lambda: list(decoder.iter_frames(z)), 5),
    ):
        work()
        assert re.search(rf"\d/{total} .*frame", capsys.readouterr().err)


@pytest.mark.parametrize("layer", ["conv_in", "up_blocks.0.upsamplers.0.time_conv", "conv_out"])
def test_an_overflow_is_not_hidden_by_the_clamp(rng, layer):
    tensors, z = both_halves(rng), normal(rng, (1, 4, 2, 1, 2))
    tensors[f"decoder.{layer}.bias"][1] = 1e5
    with pytest.raises(OverflowError, match="Use bfloat16"):
        load(tensors, "float16")[1].decode(z)
    assert np.isfinite(load(tensors, "bfloat16")[1].decode(z)).all()


def test_values_whose_squares_overflow_are_decoded_all_the_same(rng):
    tensors, z = both_halves(rng), normal(rng, (1, 4, 1, 2, 2), scale=1e22)
    assert_decoded(load(tensors)[1].decode(z), decode(tensors, z), "float32")


def test_a_pixel_of_zeros_stays_finite(rng):
    tensors, z = both_halves(rng), np.zeros((1, 4, 2, 2, 2), np.float32)
    for key in "post_quant_conv.bias", "decoder.conv_in.bias":
        tensors[key][:] = 0
    assert_decoded(load(tensors)[1].decode(z), decode(tensors, z), "float32")


@pytest.mark.parametrize("shape", [(0, 4, 2, 3, 5), (2, 4, 0, 3, 5), (2, 4, 2, 0, 5)])
def test_empty_clips_work(rng, shape):
    encoder, decoder = load(both_halves(rng))
    clips = decoder.decode(z := np.zeros(shape))
    assert clips.shape == (shape[0], 3, max(4 * shape[2] - 3, 0), 4 * shape[3], 20)
    assert [frame.shape for frame in decoder.iter_frames(z)] == [
        clips[:, :, :1].sum(2).shape
    ] * clips.shape[2]
    assert encoder.encode(clips).mean.shape == shape


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((1, 3, 2, 8, 8), r"1 \+ 4k frames, such as 1 or 5, got 2"),
        ((1, 3, 80, 8, 8), "such as 77 or 81, got 80"),
        ((1, 3, 1, 20, 8), r"multiples of 8, such as \(16, 8\)"),
        ((3, 3, 8, 8), r"shape \(N, 3, T, H, W\).*One image has T = 1"),
    ],
)
def test_a_clip_that_does_not_fit_is_refused(rng, shape, message):
    with pytest.raises(ValueError, match=message):
        load(both_halves(rng, **WAN_22))[0].encode(np.zeros(shape))


def test_iter_frames_refuses_at_once(rng):
    with pytest.raises(ValueError, match=r"z must have shape \(N, 4, T, h, w\)"):
        load(both_halves(rng))[1].iter_frames(np.zeros((4, 1, 2, 2)))
    decoder = VaeDecoder.from_state_dict(checkpoint(rng, 4, (8,), depth=1), norm_num_groups=2)
    with pytest.raises(ValueError, match="iter_frames needs a VAE for video"):
        decoder.iter_frames(np.zeros((1, 4, 2, 2)))


def test_only_published_channel_counts_have_their_statistics_built_in(rng):
    with pytest.raises(ValueError, match="Load it with latents_mean and latents_std"):
        load(both_halves(rng))[1].denormalize(np.ones((1, 4, 1, 1, 1)))
    _, decoder = load(both_halves(rng, 48, **WAN_22))
    values = decoder.denormalize(np.ones((1, 48, 1, 1, 1))).ravel()
    assert values[[0, -1]] == pytest.approx([0.4765 - 0.2289, 0.7744 - 0.0667])


@every_family
def test_any_missing_or_misshapen_tensor_is_named(rng, options):
    tensors = both_halves(rng, **options)
    for key, own in zip(tensors, as_wan(tensors), strict=True):
        half = VaeDecoder if key.startswith(("decoder", "post")) else VaeEncoder
        with pytest.raises(ValueError, match=f"lacks the tensor {re.sub('^..coder.', '', key)}"):
            half.from_state_dict({name: x for name, x in tensors.items() if name != key})
        with pytest.raises(ValueError, match=f"tensor {own} must have"):
            half.from_state_dict(as_wan(tensors | {key: tensors[key][None]}))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"_class_name": "AutoencoderKL"}, "that of an AutoencoderKL, but the tensors"),
        ({"_class_name": "AutoencoderKLQwenImage21"}, "Unknown architecture: _class_name"),
        ({"attn_scales": [1.0]}, "Unknown architecture: attn_scales"),
        ({"temperal_downsample": [True]}, "temperal_downsample must have 2 values"),
        ({"temperal_downsample": [True, False]}, "no place for the tensor .*time_conv"),
        ({"patch_size": 2}, "patch_size=2 does not suit"),
        ({"is_residual": True, "dim_mult": [1, 3, 2]}, "no shortcut joins"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(rng, config, message):
    with pytest.raises(ValueError, match=message):
        load(both_halves(rng), **config)
