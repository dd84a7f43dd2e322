"""accelerate_vae on encoders, and on the VAEs for video. test_accelerate_vae.py has the rest."""

import copy
import functools
import gc
import pickle
import weakref

import pytest

from cukern._runtime.scope import choice

torch = pytest.importorskip("torch")
if choice()[0] == "cuda" and not torch.cuda.is_available():
    pytest.skip("this torch has no CUDA", allow_module_level=True)

from diffusers_reference import error, joined, our_encoder, ours  # noqa: E402

from cukern.torch import accelerate_vae, restore_vae  # noqa: E402

PLACE, nn = choice()[0], torch.nn
SHALLOW_VIDEO = {"num_res_blocks": 1, "dim_mult": [1, 2, 2], "temperal_downsample": [True, True]}
#: Each family's changes to the config, and the shape of its images.
FAMILIES = {
    "flux2": ({"layers_per_block": 1}, (2, 3, 17, 24)),
    "qwen": (SHALLOW_VIDEO, (2, 3, 1, 9, 12)),
    "wan21": (SHALLOW_VIDEO | {"scale_factor_spatial": 4}, (1, 3, 9, 9, 12)),
    "wan22": (SHALLOW_VIDEO | {"scale_factor_spatial": 8, "shrink": 32}, (1, 3, 9, 8, 16)),
}
every_family = pytest.mark.parametrize("family", FAMILIES)
two_families = pytest.mark.parametrize("family", ["flux2", "wan21"])


@pytest.fixture
def plain(make_vae, family):
    return make_vae(family, **FAMILIES[family][0]).to(PLACE)


@pytest.fixture
def vae(plain):
    return accelerate_vae(copy.deepcopy(plain))


@pytest.fixture
def x(plain, family):
    return 2 * torch.rand(FAMILIES[family][1], device=PLACE) - 1


def round_trip(vae, x):
    latents = vae.encode(x).latent_dist
    return joined(latents), vae.decode(latents.mean).sample


def assert_same(results, expected):
    assert [(each.dtype, each.shape) for each in results] == [(y.dtype, y.shape) for y in expected]
    assert all(map(torch.equal, results, expected))


def assert_ours(vae, x, dtype=torch.float32):
    latents = our_encoder(vae, dtype).encode(x.to(dtype))
    assert_same(round_trip(vae, x), (joined(latents), ours(vae, dtype).decode(latents.mean)))


@every_family
def test_both_halves_are_ours_until_they_are_restored(plain, vae, x):
    assert_ours(vae, x)
    assert_same(round_trip(restore_vae(vae), x), round_trip(plain, x))
    assert [type(each) for each in vae.modules()] == [type(each) for each in plain.modules()]


@two_families
def test_they_follow_autocast_slicing_and_the_weights_and_survive_pickling(vae, x):
    vae = pickle.loads(pickle.dumps(vae))
    vae.enable_slicing()
    for _ in range(2):
        with torch.autocast(PLACE, torch.bfloat16), torch.inference_mode():
            assert_ours(vae, x, torch.bfloat16)
        for half in vae.encoder, vae.decoder:
            half.mid_block.resnets[0].conv1.weight.mul_(-1)


@two_families
def test_a_sample_takes_torchs_generator(plain, vae, x):
    samples = (
        each.encode(x).latent_dist.sample(torch.Generator(PLACE).manual_seed(1))
        for each in (vae, plain)
    )
    assert error(*samples) < 5e-3  # torch may round to TF32.


@pytest.mark.parametrize("family", ["wan21"])
def test_surplus_frames_are_dropped_as_diffusers_does(vae, x):
    assert_same(round_trip(vae, x[:, :, :8]), round_trip(vae, x[:, :, :5]))


@every_family
def test_tiling_is_followed_with_each_tile_going_through_cukern(plain, vae, x, family):
    for each in plain, vae:
        if family == "flux2":
            each.enable_tiling()
            each.tile_latent_min_size, each.tile_sample_min_size, each.tile_overlap_factor = (
                2,
                16,
                0.5,
            )
        else:
            each.enable_tiling(*[each.spatial_compression_ratio * size for size in (2, 2, 1, 1)])
    zoom = 8 if family == "flux2" else vae.spatial_compression_ratio
    x = torch.rand(1, 3, *x[:, :, :5].shape[2:-2], zoom, 3 * zoom, device=PLACE)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        results = round_trip(vae, x)
    assert not [event.key for event in profile.key_averages() if "conv" in event.key]
    for result, expected in zip(results, round_trip(plain.double(), x.double()), strict=True):
        assert error(result, expected) < 1e-4


def halved(function):
    return functools.wraps(function)(lambda *given, **named: function(*given, **named) / 2)


def block(half):
    return half.mid_block.resnets[0]


#: By what the warning names. Each takes a half, and what sets an attribute until the test ends.
CHANGES = {
    "a hook": lambda half, put: block(half).register_forward_hook(lambda *given: given[2] / 2),
    "forward has been patched": lambda half, put: put(
        type(block(half).norm1), "forward", lambda self, x: x
    ),
    "functional.pad": lambda half, put: put(nn.functional, "pad", halved(nn.functional.pad)),
    "bias": lambda half, put: put(block(half).conv1, "bias", None),
    "stride": lambda half, put: put(half.conv_out, "stride", [1] * (half.conv_out.weight.ndim - 2)),
}


@two_families
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_half_is_left_to_torch_with_one_warning(vae, x, monkeypatch, change):
    for half in vae.encoder, vae.decoder:
        CHANGES[change](half, monkeypatch.setattr)
    with pytest.warns(UserWarning, match=f"through PyTorch.*{change}") as caught:
        results = [round_trip(vae, x) for _ in range(2)]
    assert [str(each.message).split()[3] for each in caught] == ["encoding", "decoding"]
    assert_same(results[1], round_trip(restore_vae(vae), x))


@pytest.mark.parametrize("family", ["wan21"])
def test_circular_padding_beside_causal_zeros_is_left_to_torch(vae, x):
    for layer in vae.decoder.modules():
        if isinstance(layer, nn.Conv2d):
            layer.padding_mode = "circular"
    z = vae.encode(x).latent_dist.mean
    with pytest.warns(UserWarning, match="Its padding"):
        assert torch.equal(vae.decode(z).sample, restore_vae(vae).decode(z).sample)


@two_families
def test_gradients_come_from_the_original(plain, vae, x):
    gradients = [
        torch.autograd.grad(round_trip(each, x.requires_grad_())[1].square().sum(), x)[0]
        for each in (vae, plain)
    ]
    assert error(*gradients) < 1e-3


@pytest.mark.parametrize("family", ["wan21"])
def test_a_cache_that_other_code_holds_stays_that_of_diffusers(plain, vae, x):
    for each in plain, vae:
        each.clear_cache()
        for piece in x[:, :, :1], x[:, :, 1:5]:
            each.encoder(piece, feat_cache=each._enc_feat_map, feat_idx=[0])
    assert torch.equal(vae._enc_feat_map[0], plain._enc_feat_map[0])


@pytest.mark.parametrize("family", ["wan21"])
def test_a_failed_clip_leaves_nothing_behind_for_the_next(vae, x):
    broken = x.clone()
    broken[:, :, -1] = torch.nan
    with pytest.raises(ValueError, match="images must be finite"):
        vae.encode(broken)
    assert_ours(vae, x)


@pytest.mark.parametrize("family", ["flux2", "qwen"])
def test_torch_compile_works_with_a_full_graph(plain, vae, x, family):
    """It has our kernels for images, and the original's for video."""
    torch.compiler.reset()
    encode = torch.compile(vae.encode, backend="eager", fullgraph=True)
    expected = (vae if family == "flux2" else plain).encode(x).latent_dist
    assert torch.equal(joined(encode(x).latent_dist), joined(expected))


@two_families
def test_a_deleted_vae_is_freed_at_once(plain, x):
    vae = accelerate_vae(copy.deepcopy(plain))
    round_trip(vae, x)
    alive = [weakref.ref(each) for each in (vae, *vae.parameters())]
    gc.disable()
    try:
        del vae
        assert not any(each() is not None for each in alive)
    finally:
        gc.enable()


@two_families
def test_a_vae_may_have_dropped_its_encoder(plain, x):
    z, decoder = plain.encode(x).latent_dist.mean, ours(plain)
    plain.encoder = None
    assert torch.equal(accelerate_vae(plain).decode(z).sample, decoder.decode(z))
