"""In inference, BatchNorm and ReLU run inside the convolution only where nothing could notice."""

import copy

import pytest
from dense_reference import DTYPES, assert_close
from layer_reference import PLACE, sparse, spconv, torch

from cukern._runtime.interop import to_host
from cukern.torch import _convolutions

nn = torch.nn


def block(inputs=8, outputs=8, **options):
    torch.manual_seed(0)
    norm = nn.BatchNorm1d(outputs, eps=0.01, **options)
    for values in [*norm.parameters(), *list(norm.buffers())[:2]]:
        nn.init.uniform_(values, 0.1 if values is norm.running_var else -1)
    layers = spconv.SubMConv3d(inputs, outputs, 3), norm, nn.ReLU(inplace=True)
    return spconv.SparseSequential(*layers).to(PLACE).eval()


@pytest.fixture
def folded(monkeypatch):
    """For each convolution that has run without gradients, whether it took a norm and a ReLU."""
    calls, convolve = [], _convolutions.layer_conv

    def noted(*arguments):
        calls.append((arguments[-2] is not None, arguments[-1]))
        return convolve(*arguments)

    monkeypatch.setattr(_convolutions, "layer_conv", noted)
    return calls


def assert_as_with_gradients(network, x, dtype="float32"):
    expected = copy.deepcopy(network)(x).features.detach()
    with torch.no_grad():
        found = network(x).features
    assert found.dtype == expected.dtype
    assert_close(to_host(found), to_host(expected.double()), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("affine", [True, False])
def test_a_folded_block_is_the_float64_one(rng, folded, dtype, affine):
    x = sparse(rng, 200, 19, dtype)
    network = block(19, 21, affine=affine).to(x.features)
    expected = copy.deepcopy(network).double()(x.replace_feature(x.features.double())).features
    with torch.inference_mode():
        assert_close(to_host(network(x).features), to_host(expected.detach()), dtype)
    assert folded == [(True, True)]


def test_autocast_folds_float32_statistics(rng, folded):
    x, network = sparse(rng, 100, 8), block()
    with torch.autocast(PLACE, torch.float16):
        assert_as_with_gradients(network, x, "float16")
    assert folded == [(True, True)]


def test_every_change_of_the_statistics_is_followed(rng):
    x, network = sparse(rng, 50, 8), block()
    assert_as_with_gradients(network, x)
    network[1].running_mean.data += 1
    network[1].eps = 0.5
    assert_as_with_gradients(network, x)


def test_nan_passes_through(rng):
    x = sparse(rng, 50, 8)
    with torch.no_grad():
        assert block()(x.replace_feature(x.features * torch.nan)).features.isnan().all()


class OwnNorm(nn.BatchNorm1d):
    pass


class OwnConv(spconv.SubMConv3d):
    pass


def doubled(module, inputs, output):
    return output + output


#: Each change, and what is still folded after it.
CHANGES = {
    "training": (lambda net, patch: net[1].train(), (False, False)),
    "batch statistics": (
        lambda net, patch: net.add_module("1", block(track_running_stats=False)[1]),
        (False, False),
    ),
    "conv hook": (lambda net, patch: net[0].register_forward_hook(doubled), (False, False)),
    "norm hook": (lambda net, patch: net[1].register_forward_hook(doubled), (False, False)),
    "relu hook": (
        lambda net, patch: net[2].register_forward_pre_hook(lambda _, x: -x[0]),
        (True, False),
    ),
    "conv subclass": (lambda net, patch: setattr(net[0], "__class__", OwnConv), (False, False)),
    "norm subclass": (lambda net, patch: setattr(net[1], "__class__", OwnNorm), (False, False)),
    "own forward": (lambda net, patch: setattr(net[2], "forward", torch.tanh), (True, False)),
    "patched class": (
        lambda net, patch: patch(nn.BatchNorm1d, "forward", lambda _, x: -x),
        (False, False),
    ),
    "patched function": (
        lambda net, patch: patch(nn.functional, "relu", lambda x, inplace: -x),
        (False, False),
    ),
    "other activation": (lambda net, patch: net.add_module("2", nn.ReLU6()), (True, False)),
    "parametrized": (
        lambda net, patch: nn.utils.parametrize.register_parametrization(
            net[1], "weight", nn.Tanh()
        ),
        (False, False),
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_module_runs_itself(rng, monkeypatch, folded, name):
    (change, expected), network = CHANGES[name], block()
    change(network, monkeypatch.setattr)
    assert_as_with_gradients(network, sparse(rng, 50, 8))
    assert folded == [expected]


def test_a_global_hook_sees_every_module(rng):
    seen = []
    with (
        nn.modules.module.register_module_forward_hook(lambda each, *_: seen.append(each)),
        torch.no_grad(),
    ):
        (network := block())(sparse(rng, 50, 8))
    assert seen == [*network, network]


def test_a_norm_of_another_width_is_refused_as_ever(rng):
    network = block()
    network.add_module("1", block(8, 9)[1])
    with torch.no_grad(), pytest.raises(RuntimeError, match="running_mean"):
        network(sparse(rng, 50, 8))
