"""A patched diffusers VAE decodes through cukern, and behaves as before in every other way."""

import copy
import functools
import gc
import inspect
import pickle
import weakref

import pytest

from cukern._runtime.scope import choice

torch = pytest.importorskip("torch")
if choice()[0] == "cuda" and not torch.cuda.is_available():
    pytest.skip("this torch has no CUDA", allow_module_level=True)

from cukern.torch import accelerate_vae, restore_vae  # noqa: E402
from cukern.vae import VaeDecoder  # noqa: E402

PLACE, nn = choice()[0], torch.nn


@pytest.fixture
def make_vae(make_vae):
    """These tests are about the patch, so a shallow decoder will do."""
    return functools.partial(make_vae, layers_per_block=1)


@pytest.fixture
def vae(make_vae):
    return accelerate_vae(make_vae().to(PLACE))


@pytest.fixture
def z(vae):
    return torch.randn(2, 32, 2, 3, device=PLACE)


def assert_ours(vae, z, dtype=None, **options):
    image = vae.decode(z).sample
    decoder = VaeDecoder.from_state_dict(vae.state_dict(), dtype=dtype or z.dtype, **vae.config)
    assert image.dtype == (dtype or z.dtype)
    assert torch.equal(image, decoder.decode(z.to(image.dtype), **options))


def original(vae):
    return restore_vae(copy.deepcopy(vae))


def assert_theirs(vae, z):
    assert torch.equal(vae.decode(z).sample, original(vae).decode(z).sample)


def test_it_patches_in_place_once_and_restore_undoes_it(make_vae, z):
    vae = make_vae().to(PLACE)
    before, signature, keys = (
        vae.decode(z).sample,
        inspect.signature(vae.decode),
        set(vae.state_dict()),
    )
    assert accelerate_vae(accelerate_vae(vae)) is vae
    assert (inspect.signature(vae.decode), set(vae.state_dict())) == (signature, keys)
    assert_ours(vae, z)
    (image,) = vae.decode(z, return_dict=False, generator=None)
    assert 0 < (image - before).norm() < 5e-3 * before.norm()
    assert restore_vae(restore_vae(vae)) is vae
    assert torch.equal(vae.decode(z).sample, before)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_it_follows_a_change_of_dtype_and_autocast(vae, z, dtype):
    with torch.autocast(PLACE, dtype):
        assert_ours(vae, z, dtype)
    assert_ours(vae, z)
    assert_ours(torch.nn.Module.to(vae, dtype), z.to(dtype))


def test_it_follows_every_kind_of_change_to_the_weights(vae, z):
    layer = vae.decoder.up_blocks[1].resnets[0]
    changes = [
        lambda: layer.conv1.weight.mul_(-1),
        lambda: layer.norm2.bias.data.add_(1),
        lambda: setattr(layer.conv2, "bias", torch.nn.Parameter(layer.conv2.bias + 1, False)),
        lambda: vae.load_state_dict(
            {k: v.flip(0) for k, v in vae.decoder.state_dict(prefix="decoder.").items()}, False
        ),
    ]
    for change in changes:
        before = vae.decode(z).sample
        change()
        assert not torch.equal(vae.decode(z).sample, before)
        assert_ours(vae, z)


def test_a_pickle_decodes_through_cukern(vae, z):
    assert_ours(pickle.loads(pickle.dumps(vae)), z)


def compiled(function):
    return torch.compile(function, backend="aot_eager", fullgraph=True)


def compile_decode(vae):
    vae.decode = compiled(vae.decode)
    return vae


def compile_decoder(vae):
    vae.decoder = compiled(vae.decoder)
    return vae


@pytest.mark.parametrize("wrap", [compiled, compile_decode, compile_decoder])
@pytest.mark.parametrize("order", [1, -1], ids=["compiled first", "patched first"])
def test_torch_compile_decodes_through_cukern_in_either_order(make_vae, vae, z, wrap, order):
    torch.compiler.reset()
    other = make_vae().to(PLACE)
    for step in (wrap, accelerate_vae)[::order]:
        other = step(other)
    assert torch.equal(other.decode(z).sample, vae.decode(z).sample)
    assert torch.equal(restore_vae(other).decode(z).sample, restore_vae(vae).decode(z).sample)


def test_a_compiled_decode_follows_later_changes_and_other_sizes(vae, z):
    torch.compiler.reset()
    decode = compiled(vae.decode)
    for latents in z, z[:1, :, :1], z[..., :2]:
        assert torch.equal(decode(latents).sample, vae.decode(latents).sample)
    with torch.autocast(PLACE, torch.bfloat16):
        assert torch.equal(decode(z).sample, vae.decode(z).sample)
    vae.decoder.conv_out.bias += 1
    assert torch.equal(decode(z).sample, vae.decode(z).sample)
    vae.decoder.mid_block.resnets[0].output_scale_factor = 2
    # A compiled post_quant_conv stays ours, and TF32 would magnify its other rounding.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        with pytest.warns(UserWarning, match="output_scale_factor"):
            image = decode(z).sample
        expected = original(vae).decode(z).sample
    assert (image - expected).norm() < 1e-4 * expected.norm()


def test_a_compiled_decode_has_a_gradient(vae, z):
    torch.compiler.reset()
    compiled(vae.decode)(z.requires_grad_()).sample.square().sum().backward()
    assert z.grad.abs().sum() > 0


@pytest.mark.filterwarnings("ignore")
def test_what_records_or_transforms_a_decode_gets_the_original(vae, z):
    theirs, other = original(vae), torch.randn_like(z)
    expected = theirs.decoder(other)
    torch.testing.assert_close(torch.jit.trace(vae.decoder, z)(other), expected)
    torch.testing.assert_close(torch.export.export(vae.decoder, (z,)).module()(other), expected)
    torch.testing.assert_close(
        torch.vmap(vae.post_quant_conv)(z[None])[0], theirs.post_quant_conv(z)
    )
    with torch.autograd.forward_ad.dual_level():
        dual = vae.post_quant_conv(torch.autograd.forward_ad.make_dual(z, other))
        assert torch.autograd.forward_ad.unpack_dual(dual).tangent is not None


def test_a_deleted_vae_is_freed_at_once(make_vae, z):
    vae = accelerate_vae(make_vae().to(PLACE))
    vae.decode(z)
    alive = [weakref.ref(each) for each in (vae, *vae.parameters())]
    gc.disable()
    try:
        del vae
        assert not any(each() is not None for each in alive)
    finally:
        gc.enable()


def test_a_copy_has_its_own_weights(vae, z):
    other = copy.deepcopy(vae)
    other.decoder.conv_out.bias += 1
    assert_ours(other, z)
    assert_ours(vae, z)


def test_slicing_fusing_and_memory_format_change_nothing(vae, z):
    expected = vae.decode(z).sample
    vae.enable_slicing(), vae.to(memory_format=torch.channels_last), vae.train()
    vae.enable_gradient_checkpointing(), vae.set_default_attn_processor()
    vae.decoder.mid_block.attentions[0].fuse_projections()
    with torch.inference_mode(), torch.device(PLACE):
        assert torch.equal(vae.decode(z).sample, expected)


def test_a_fused_processor_reads_the_fused_weights(make_vae):
    vae, z = accelerate_vae(make_vae("sdxl").to(PLACE)), torch.randn(1, 4, 2, 3, device=PLACE)
    expected = vae.decode(z).sample
    vae.fuse_qkv_projections()
    attention = vae.requires_grad_(False).decoder.mid_block.attentions[0]
    attention.to_v.weight.zero_()
    assert torch.equal(vae.decode(z).sample, expected)


def test_tiling_is_followed_with_each_tile_going_through_cukern(vae):
    vae.enable_tiling()
    vae.tile_latent_min_size, vae.tile_sample_min_size = 4, 32
    z = torch.randn(1, 32, 5, 4, device=PLACE)
    expected = original(vae).double().decode(z.double()).sample
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        image = vae.decode(z).sample
    assert not [event.key for event in profile.key_averages() if "conv" in event.key]
    assert (image - expected).norm() < 1e-4 * expected.norm()
    vae.disable_tiling()
    assert (vae.decode(z).sample - expected).norm() > 0.01 * expected.norm()


def test_circular_padding_is_followed_and_a_mix_is_left_to_torch(vae, z):
    convs = [layer for layer in vae.decoder.modules() if isinstance(layer, torch.nn.Conv2d)]
    convs[0].padding_mode = "circular"
    with pytest.warns(UserWarning, match="through PyTorch. Its padding"):
        assert_theirs(vae, z)
    for conv in convs:
        conv.padding_mode = "circular"
    assert_ours(vae, z, padding_mode="circular")


def test_a_gradient_comes_from_the_original(vae, z):
    vae.decode(z.requires_grad_()).sample.square().sum().backward()
    assert z.grad.abs().sum() > 0
    vae.requires_grad_()
    assert vae.decode(z.detach()).sample.requires_grad
    with torch.no_grad():
        assert_ours(vae, z)


def test_float64_is_left_to_torch(vae, z):
    assert_theirs(vae.double(), z.double())


class Halving:
    def __call__(self, attention, hidden_states, **_):
        return hidden_states / 2


def wrapped(function, scale):
    return functools.wraps(function)(lambda *given, **named: scale * function(*given, **named))


def block(vae):
    return vae.decoder.up_blocks[1].resnets[0]


#: By what the warning names. Each takes the VAE, and what sets an attribute until the test ends.
CHANGES = {
    "conv_act": lambda vae, put: put(vae.decoder, "conv_act", nn.Identity()),
    "conv_out": lambda vae, put: put(vae.decoder, "conv_out", nn.Sequential(vae.decoder.conv_out)),
    "Halving": lambda vae, put: vae.set_attn_processor(Halving()),
    "output_scale_factor": lambda vae, put: put(block(vae), "output_scale_factor", 2.0),
    "rescale_output_factor": lambda vae, put: put(
        vae.decoder.mid_block.attentions[0],
        "rescale_output_factor",
        torch.ones(3, device=PLACE) * 2,
    ),
    "eps": lambda vae, put: put(block(vae).norm1, "eps", 1.0),
    "padding": lambda vae, put: vars(block(vae).conv1).update(padding=(2, 2), dilation=(2, 2)),
    "dropout": lambda vae, put: put(block(vae).dropout.train(), "p", 1.0),
    "bias": lambda vae, put: put(block(vae).conv1, "bias", None),
    "other layers": lambda vae, put: vae.decoder.up_blocks[0].resnets.pop(1),
    "a hook": lambda vae, put: block(vae).register_forward_hook(lambda *given: given[2] / 2),
    "another forward": lambda vae, put: put(block(vae), "forward", wrapped(block(vae).forward, 2)),
    "ParametrizedConv2d": lambda vae, put: nn.utils.parametrize.register_parametrization(
        block(vae).conv1, "weight", nn.Tanh()
    ),
    "_conv_forward": lambda vae, put: put(
        nn.Conv2d, "_conv_forward", wrapped(nn.Conv2d._conv_forward, 0.9)
    ),
    "SiLU.forward": lambda vae, put: put(nn.SiLU, "forward", nn.ReLU.forward),
    "ResnetBlock2D.forward": lambda vae, put: put(
        type(block(vae)), "forward", wrapped(type(block(vae)).forward, 0.9)
    ),
    "functional.silu": lambda vae, put: put(nn.functional, "silu", nn.functional.relu),
    "functional.linear": lambda vae, put: put(
        nn.functional, "linear", wrapped(nn.functional.linear, 2)
    ),
    "All modules": lambda vae, put: put(
        nn.modules.module, "_global_forward_hooks", {0: lambda *given: given[2] * 0.9}
    ),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("order", [1, -1], ids=["changed first", "patched first"])
def test_a_changed_decoder_is_left_to_torch_with_one_warning(
    make_vae, z, monkeypatch, change, order
):
    vae = make_vae().to(PLACE)
    for step in (lambda vae: CHANGES[change](vae, monkeypatch.setattr), accelerate_vae)[::order]:
        step(vae)
    with pytest.warns(UserWarning, match=f"through PyTorch.*{change}") as caught:
        images = [vae.decode(z).sample for _ in range(2)]
    assert len(caught) == 1
    assert torch.equal(images[1], restore_vae(vae).decode(z).sample)


def test_a_change_that_is_undone_brings_cukern_back(vae, z, monkeypatch):
    CHANGES["_conv_forward"](vae, monkeypatch.setattr)
    with pytest.warns(UserWarning, match="through PyTorch"):
        vae.decode(z)
    monkeypatch.undo()
    assert_ours(vae, z)


def test_a_decoder_that_is_left_to_torch_gets_the_latents_as_they_are(vae, z):
    vae.decoder.conv_act = nn.Identity()
    hidden = vae.post_quant_conv(z).mul_(2)
    with pytest.warns(UserWarning, match="conv_act"):
        assert torch.equal(vae.decoder(hidden), original(vae).decoder(hidden.clone()))


def test_a_hook_on_the_whole_decoder_runs_around_cukern(vae, z):
    expected = vae.decode(z).sample
    vae.decoder.register_forward_hook(lambda *given: -given[2])
    assert torch.equal(vae.decode(z).sample, -expected)


@pytest.mark.parametrize("order", [1, -1], ids=["adapted first", "patched first"])
def test_a_lora_is_applied_until_it_is_merged(make_vae, z, order):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(target_modules=["to_v", "post_quant_conv"], init_lora_weights=False)
    vae = make_vae().to(PLACE)
    for step in (lambda vae: peft.get_peft_model(vae, config), accelerate_vae)[::order]:
        vae = step(vae)
    with torch.no_grad():
        with pytest.warns(UserWarning, match="to_v is a peft"):
            image, expected = vae.decode(z).sample, original(vae).decode(z).sample
        # A base layer inside an adapter may still be ours, which rounds in another way.
        assert (image - expected).norm() < 0.01 * (
            make_vae().to(PLACE).decode(z).sample - expected
        ).norm()
        assert_ours(vae.merge_and_unload(), z)


def test_sequential_offload_is_left_to_torch_until_it_is_removed(vae, z):
    accelerate = pytest.importorskip("accelerate")
    expected = original(vae).decode(z).sample
    accelerate.cpu_offload(vae, torch.device(PLACE))
    with pytest.warns(UserWarning, match="through PyTorch"):
        assert torch.equal(vae.decode(z).sample, expected)
    accelerate.hooks.remove_hook_from_module(vae, recurse=True)
    assert_ours(vae, z)


def test_an_offload_hook_runs_before_the_decode(vae, z):
    accelerate = pytest.importorskip("accelerate")
    expected = vae.decode(z).sample
    _, hook = accelerate.cpu_offload_with_hook(vae, torch.device(PLACE))
    for _ in range(2):
        assert vae.device.type == "cpu"
        assert torch.equal(vae.decode(z).sample, expected)
        hook.offload()


@pytest.mark.gpu
def test_a_vae_that_leaves_the_gpu_takes_everything_with_it(vae, z):
    vae.decode(z)
    weights = sum(tensor.nbytes for tensor in vae.state_dict().values())
    before = torch.cuda.memory_allocated()
    assert_theirs(vae.cpu(), z.cpu())
    assert torch.cuda.memory_allocated() <= before - weights
    assert_ours(vae.cuda(), z)


def test_other_models_are_refused(make_vae):
    import diffusers

    for model in nn.Linear(1, 1), diffusers.AutoencoderTiny():
        message = f"AutoencoderKL, .*AutoencoderKLWan, got {type(model).__name__}"
        with pytest.raises(TypeError, match=message):
            accelerate_vae(model)
    with pytest.raises(ValueError, match="Unknown architecture: act_fn"):
        accelerate_vae(make_vae(act_fn="relu"))
