"""Full-sized encodes and decodes, streams, graphs and memory."""

import numpy as np
import pytest
from dense_reference import assert_same_bits, normal, to_numpy
from vae_reference import assert_decoded, checkpoint, decode, encode

from cukern.vae import VaeDecoder, VaeEncoder, to_uint8

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def tensors():
    return checkpoint(np.random.default_rng(0), 32, (128, 256, 512, 512))


@pytest.fixture
def small(rng):
    return checkpoint(rng, 32, (32, 64), depth=1)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_each_card_decodes_full_widths_with_the_same_bits_every_time(card, tensors, rng, dtype):
    decoder, z = VaeDecoder.from_state_dict(tensors, dtype=dtype), normal(rng, (1, 32, 3, 2))
    assert_decoded(decoder.decode(z), decode(tensors, z), dtype)
    z = normal(rng, (1, 32, 40, 50))
    first = decoder.decode(z)
    for _ in range(10):  # A race between a stage's reads and its next copy spoils about half.
        assert_same_bits(decoder.decode(z), first)


def test_a_library_gets_its_own_arrays_with_numpys_bits(to_gpu, small, rng):
    def picture(decoder, latents):
        return to_uint8(decoder.decode(decoder.denormalize(latents)))

    latents, on_host = normal(rng, (2, 128, 9, 5)), VaeDecoder.from_state_dict(small)
    on_gpu = VaeDecoder.from_state_dict({key: to_gpu(tensor) for key, tensor in small.items()})
    for decoder in (on_host, on_gpu):
        result = picture(decoder, to_gpu(latents))
        assert type(result) is type(to_gpu(latents))
        assert_same_bits(to_numpy(result), picture(on_host, latents))


def test_work_is_queued_on_torchs_stream(torch, small):
    decoder, source = VaeDecoder.from_state_dict(small), torch.randn(1, 32, 20, 20, device="cuda")
    expected, z = decoder.decode(source), torch.zeros_like(source)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        assert torch.equal(decoder.decode(z.copy_(source)), expected)


def test_a_graph_replays_on_new_latents_unless_float16(torch, small):
    decoder, z = VaeDecoder.from_state_dict(small), torch.randn(1, 32, 20, 20, device="cuda")
    half, graph = VaeDecoder.from_state_dict(small, dtype="float16"), torch.cuda.CUDAGraph()
    expected = decoder.decode(2 * z)
    with torch.cuda.graph(graph):
        result = decoder.decode(z)
        with pytest.raises(ValueError, match="float16 decoder must wait"):
            half.decode(z)
    z *= 2
    graph.replay()
    assert torch.equal(result, expected)


def test_a_batch_of_16_takes_the_working_memory_of_one_image(torch, tensors):
    decoder = VaeDecoder.from_state_dict(tensors)
    z = torch.randn(16, 32, 128, 128, device="cuda", dtype=torch.bfloat16)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    images = decoder.decode(z)
    assert torch.cuda.max_memory_allocated() - before <= 1.25 * 2**30
    assert all(torch.equal(images[index], decoder.decode(z[index])) for index in (0, 15))


def test_a_4096_pixel_image_is_exact(room_for_huge, torch, tensors):
    """With circular padding, a latent that repeats gives the image of one period, repeated."""
    decoder, z = (
        VaeDecoder.from_state_dict(tensors, dtype="float32"),
        torch.randn(32, 16, 32, device="cuda"),
    )
    expected = decoder.decode(z, padding_mode="circular").tile(32, 16)
    for dtype, tolerance in ("bfloat16", 3e-2), ("float32", 5e-5):
        decoder = VaeDecoder.from_state_dict(tensors, dtype=dtype)
        difference = decoder.decode(z.tile(32, 16), padding_mode="circular") - expected
        assert difference.norm() <= tolerance * expected.norm()
        assert difference.abs().max() <= 4 * tolerance * expected.abs().max()
        torch.cuda.empty_cache()


def test_running_out_of_memory_says_how_much_and_leaves_the_decoder_usable(torch, tensors):
    decoder = VaeDecoder.from_state_dict(tensors)
    with pytest.raises(MemoryError, match=r"[\d,]{15,} bytes"):
        decoder.decode(torch.zeros(32, 2048, 2048, device="cuda", dtype=torch.bfloat16))
    assert decoder.decode(torch.zeros(32, 2, 2, device="cuda")).isfinite().all()
    torch.cuda.empty_cache()


@pytest.fixture(scope="module")
def wan():
    sizes = np.random.default_rng(0), 16, (96, 192, 384, 384)
    temporal = False, True, True
    return checkpoint(*sizes, temporal=temporal) | checkpoint(
        *sizes, depth=2, half="encoder", temporal=temporal
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_each_card_runs_wans_full_widths_with_the_same_bits_every_time(card, wan, rng, dtype):
    encoder, decoder = (half.from_state_dict(wan, dtype=dtype) for half in (VaeEncoder, VaeDecoder))
    clip = decoder.decode(z := normal(rng, (1, 16, 2, 1, 2)))
    assert_decoded(clip, decode(wan, z), dtype)
    assert_decoded(encoder.encode(clip).mean, encode(wan, clip)[0], dtype)
    clip = decoder.decode(z := normal(rng, (1, 16, 3, 20, 25)))
    assert_same_bits(decoder.decode(z), clip)
    assert_same_bits(encoder.encode(clip).mean, encoder.encode(clip).mean)


def test_five_seconds_of_wan_take_under_4_gib(torch, wan):
    encoder, decoder = (half.from_state_dict(wan) for half in (VaeEncoder, VaeDecoder))
    z = torch.randn(1, 16, 21, 60, 104, device="cuda", dtype=torch.bfloat16)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    encoder.encode(clip := decoder.decode(z))
    assert torch.cuda.max_memory_allocated() - before < 4 * 2**30
    for index, frame in enumerate(decoder.iter_frames(z)):
        assert torch.equal(frame, clip[:, :, index])


def test_frames_may_be_taken_on_any_stream(torch, wan):
    decoder, source = VaeDecoder.from_state_dict(wan), torch.randn(1, 16, 3, 9, 9, device="cuda")
    clip, z = decoder.decode(source), torch.zeros_like(source)
    torch.cuda._sleep(20_000_000)
    frames = decoder.iter_frames(z.copy_(source))
    for expected in clip.unbind(2):
        with torch.cuda.stream(torch.cuda.Stream()):
            assert torch.equal(next(frames), expected)
