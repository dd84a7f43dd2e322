"""A patched diffusers VAE decodes through cukern, and behaves as before in every other way."""

import copy
import inspect
import pickle

import pytest

from cukern._runtime.scope import choice

torch = pytest.importorskip("torch")
if choice()[0] == "cuda" and not torch.cuda.is_available():
    pytest.skip("this torch has no CUDA", allow_module_level=True)

from cukern.torch import accelerate_vae, restore_vae  # noqa: E402
from cukern.vae import VaeDecoder  # noqa: E402

PLACE = choice()[0]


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


def assert_theirs(vae, z):
    assert torch.equal(vae.decode(z).sample, restore_vae(copy.deepcopy(vae)).decode(z).sample)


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


def test_torch_compile_and_pickle_leave_it_working(vae, z):
    expected = vae.decode(z).sample
    assert torch.equal(torch.compile(vae.decode, backend="eager")(z).sample, expected)
    assert torch.equal(pickle.loads(pickle.dumps(vae)).decode(z).sample, expected)


def test_a_copy_has_its_own_weights(vae, z):
    other = copy.deepcopy(vae)
    other.decoder.conv_out.bias += 1
    assert_ours(other, z)
    assert_ours(vae, z)


def test_slicing_tiling_fusing_and_memory_format_change_nothing(vae, z):
    expected = vae.decode(z).sample
    vae.enable_slicing(), vae.enable_tiling(), vae.to(memory_format=torch.channels_last)
    vae.decoder.mid_block.attentions[0].fuse_projections()
    vae.tile_latent_min_size = 1
    with torch.inference_mode():
        assert torch.equal(vae.decode(z).sample, expected)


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


def test_a_hook_or_an_adapter_on_a_layer_is_not_skipped(vae, z):
    hook = vae.decoder.conv_out.register_forward_hook(lambda *arguments: 0 * arguments[2])
    with pytest.warns(UserWarning, match="Conv2d has a hook"):
        assert not vae.decode(z).sample.any()
    hook.remove()
    vae.decoder.conv_out = torch.nn.Sequential(vae.decoder.conv_out, torch.nn.Tanh())
    with pytest.warns(UserWarning, match="lacks the tensor conv_out"):
        assert_theirs(vae, z)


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

    with pytest.raises(TypeError, match="vae must be one of diffusers' autoencoders, got Linear"):
        accelerate_vae(torch.nn.Linear(1, 1))
    with pytest.raises((TypeError, ValueError), match="AutoencoderTiny"):
        accelerate_vae(diffusers.AutoencoderTiny())
    with pytest.raises(ValueError, match="Unknown architecture: act_fn"):
        accelerate_vae(make_vae(act_fn="relu"))
