"""The sparse layers of cukern.torch, against PyTorch's dense ones in float64."""

import copy
import pickle
import subprocess
import sys
from collections import OrderedDict

import numpy as np
import pytest
from dense_reference import DTYPES
from layer_reference import (
    PLACE,
    SHAPE,
    F,
    compare,
    filled,
    gradients,
    small_network,
    sparse,
    spconv,
    torch,
)


def draw(seed):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    kernel = rng.integers([2, 1, 1], 5)
    sizes = kernel, rng.integers(1, 4, 3), rng.integers(0, kernel // 2 + 1), rng.integers(1, 3, 3)
    groups = int(rng.choice([1, 1, 1, 2, 8]))
    channels = (groups * rng.choice([1, 3, 8, 19, 40, 72][: 6 - groups // 2], 2)).tolist()
    return rng, [each.tolist() for each in sizes], groups, channels, DTYPES[seed % 4]


@pytest.mark.parametrize("seed", range(32))
def test_a_submanifold_layer_and_its_gradients_are_the_dense_ones(seed):
    rng, (kernel, _, _, dilation), groups, channels, dtype = draw(seed)
    kernel = [size | (seed % 3 > 0) for size in kernel]
    x = sparse(rng, 300, channels[0], dtype)
    sides = np.stack([np.array(kernel) // 2, (np.array(kernel) - 1) // 2], 1) * np.c_[dilation]

    def dense(features, weight, bias):
        grid = F.pad(filled(features, x), sides[::-1].ravel().tolist())
        return F.conv3d(grid, weight.movedim(4, 1), bias, 1, 0, dilation, groups)

    assert (
        compare(
            spconv.SubMConv3d(*channels, kernel, dilation=dilation, groups=groups), x, dense
        ).indices
        is x.indices
    )


@pytest.mark.parametrize("seed", range(32))
def test_a_strided_layer_and_its_gradients_are_the_dense_ones(seed):
    rng, window, groups, channels, dtype = draw(seed)
    x = sparse(rng, 200, channels[0], dtype)

    def dense(features, weight, bias):
        return F.conv3d(filled(features, x), weight.movedim(4, 1), bias, *window[1:], groups)

    y = compare(spconv.SparseConv3d(*channels, *window, groups), x, dense)
    reached = F.conv3d(
        filled(torch.ones(200, 1), x), torch.ones(1, 1, *window[0]), None, *window[1:]
    )
    assert torch.equal(y.indices.cpu().long(), (reached[:, 0] > 0.5).nonzero())


@pytest.mark.parametrize("seed", range(24))
def test_an_inverse_layer_and_its_gradients_are_the_dense_transposed_ones(seed):
    rng, (kernel, stride, padding, dilation), _, channels, dtype = draw(seed)
    x = sparse(rng, 200, channels[0], dtype)
    coarse = spconv.SparseAvgPool3d(kernel, stride, padding, dilation, "down")(x)
    coarse = coarse.replace_feature(torch.randn_like(coarse.features, requires_grad=True))

    def dense(features, weight, bias):
        grid = F.conv_transpose3d(
            filled(features, coarse), weight.movedim(4, 0), None, stride, dilation=dilation
        )
        crop = [slice(before, before + size) for before, size in zip(padding, SHAPE, strict=True)]
        return F.pad(grid, (0, 9) * 3)[:, :, *crop] + bias[:, None, None, None]

    assert (
        compare(spconv.SparseInverseConv3d(*channels, kernel, "down"), coarse, dense).indices
        is x.indices
    )


@pytest.mark.parametrize("seed", range(12))
def test_pooling_layers_and_their_gradients_are_the_dense_ones(seed):
    rng, (kernel, stride, padding, dilation), _, (channels, _), dtype = draw(seed)
    x, ones = sparse(rng, 200, channels, dtype), torch.ones(channels, 1, *kernel).double()
    distinct = torch.tensor(rng.permuted(np.tile(np.c_[:200] - 99.5, channels), axis=0))
    x = x.replace_feature(distinct.to(x.features).requires_grad_())

    def greatest(features):
        return F.max_pool3d(
            filled(features, x, -torch.inf), kernel, stride, padding, dilation
        ).relu()

    def mean(features):
        sums, counts = (
            F.conv3d(filled(each, x), ones, None, stride, padding, dilation, channels)
            for each in (features, torch.ones_like(features))
        )
        return sums / counts.clamp(min=1)

    compare(spconv.SparseMaxPool3d(kernel, stride, padding, dilation), x, greatest)
    compare(spconv.SparseAvgPool3d(kernel, stride, padding, dilation), x, mean)


@pytest.mark.parametrize("kind", ["SubMConv3d", "SparseConv3d", "SparseInverseConv3d"])
def test_a_pointwise_layer_reads_its_weight_as_spconv_does(rng, kind):
    x, layer = sparse(rng, 100, 5), getattr(spconv, kind)(5, 9, 1, indice_key="none")
    compare(layer, x, lambda features, weight, bias: filled(features @ weight.view(5, 9) + bias, x))


def test_a_network_passes_gradcheck(rng):
    x, network = sparse(rng, 40, 2, "float64"), small_network().double()
    names = dict(network.named_parameters())

    def run(features, *values):
        parameters = dict(zip(names, values, strict=True))
        return torch.func.functional_call(network, parameters, x.replace_feature(features)).features

    assert torch.autograd.gradcheck(run, (x.features, *names.values()), fast_mode=True)


def test_a_second_derivative_is_refused(rng):
    x = sparse(rng, 30, 2)
    y = spconv.SubMConv3d(2, 2, 3).to(PLACE)(x).features
    (dx,) = torch.autograd.grad(y.square().sum(), x.features, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        dx.sum().backward()


@pytest.mark.parametrize("count", [300, pytest.param(2500, marks=pytest.mark.gpu)])
def test_gradients_have_the_same_bits_every_time(rng, count):
    x, network = sparse(rng, count, 16), small_network(16)
    assert all(map(torch.equal, gradients(network, x), gradients(network, x)))


def test_a_grid_with_no_voxels_gives_gradients_of_zero(rng):
    y, dx, *others = gradients(small_network(8), sparse(rng, 0, 8))
    assert y.shape == dx.shape == (0, 8)
    assert not any(each.any() for each in others)


def test_only_the_gradients_that_are_needed_are_made(rng):
    x, layer = sparse(rng, 50, 8), spconv.SubMConv3d(8, 8, 3).to(PLACE)
    expected = gradients(layer, x)[3]
    layer.weight.requires_grad_(False)
    layer(x.replace_feature(x.features.detach())).features.square().sum().backward()
    assert layer.weight.grad is None
    assert torch.equal(layer.bias.grad, expected)


def test_results_may_be_changed_in_place(rng):
    x = sparse(rng, 50, 8)
    layers = spconv.SubMConv3d(8, 8, 3).to(PLACE), spconv.SparseMaxPool3d(2)
    found, expected = (
        gradients(spconv.SparseSequential(layers[0], relu, layers[1], relu), x)
        for relu in (torch.nn.ReLU(inplace=True), torch.nn.ReLU())
    )
    assert all(map(torch.equal, found, expected))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_convolves_in_its_dtype_and_leaves_gradients_in_float32(rng, dtype):
    x, network = sparse(rng, 100, 8), small_network(8)
    expected = gradients(copy.deepcopy(network).to(dtype), x.replace_feature(x.features.to(dtype)))
    with torch.autocast(PLACE, dtype):
        y, *found = gradients(network, x)
    assert y.dtype == dtype
    assert all(each.dtype == torch.float32 for each in found)
    assert all(map(torch.equal, [y, *(each.to(dtype) for each in found)], expected))


def test_under_autocast_a_parameters_gradient_may_exceed_float16(rng):
    x, layer = sparse(rng, 100, 8), spconv.SubMConv3d(8, 8, 1).to(PLACE)
    with torch.autocast(PLACE, torch.float16):
        y = layer(x.replace_feature(torch.ones_like(x.features))).features
    with torch.no_grad():
        layer.weight.zero_()  # As with torch's layers, backward reads the copy that was cast.
    y.backward(torch.full_like(y, 1025))
    assert layer.weight.grad.unique().tolist() == layer.bias.grad.unique().tolist() == [102_500]


def test_a_model_can_be_compiled_checkpointed_and_pickled(rng):
    x, network = sparse(rng, 60, 2), small_network()
    expected = gradients(network, x)
    recomputed = torch.utils.checkpoint.checkpoint(network, x, use_reentrant=False).features
    assert torch.equal(torch.autograd.grad(recomputed.square().sum(), x.features)[0], expected[1])
    for other in torch.compile(network, backend="aot_eager"), pickle.loads(pickle.dumps(network)):
        torch.testing.assert_close(gradients(other, x), expected)


def test_layers_with_one_key_share_a_map_and_leave_their_input_alone(rng):
    x, layer = sparse(rng, 50, 2), spconv.SubMConv3d(2, 2, 3, indice_key="a").to(PLACE)
    once = layer(x)
    assert layer(once).indice_dict["a"] is once.indice_dict["a"]
    assert not x.indice_dict


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_indices_that_change_in_place_get_a_new_map(rng, mode):
    layer = spconv.SubMConv3d(2, 2, 3, indice_key="a").to(PLACE)
    with mode():
        once = layer(sparse(rng, 300, 2))
        stale = layer(once).features
        once.indices.copy_(once.indices.flip(0))
        fresh = spconv.SparseConvTensor(once.features, once.indices.clone(), SHAPE, 2)
        twice = layer(once)
        assert torch.equal(twice.features, layer(fresh).features)
        assert not torch.equal(twice.features, stale)
        assert layer(twice).indice_dict["a"] is twice.indice_dict["a"]


def test_host_indices_that_change_through_numpy_get_a_new_map(rng):
    layer, x = spconv.SubMConv3d(2, 2, 3, indice_key="a"), sparse(rng, 300, 2)
    once = layer(spconv.SparseConvTensor(x.features.cpu(), x.indices.cpu(), SHAPE, 2))
    rng.shuffle(once.indices.numpy())
    fresh = spconv.SparseConvTensor(once.features, once.indices.clone(), SHAPE, 2)
    assert torch.equal(layer(once).features, layer(fresh).features)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_inverse_layer_never_returns_to_other_voxels_than_were_read(rng, mode):
    down = spconv.SparseConv3d(2, 2, 2, 2, indice_key="a").to(PLACE)
    up = spconv.SparseInverseConv3d(2, 2, 2, "a").to(PLACE)
    with mode():
        x = sparse(rng, 50, 2)
        coarse, indices = down(x), x.indices.clone()
        x.spatial_shape[0] = 1
        fine = up(coarse)
        assert torch.equal(fine.indices, indices)
        assert fine.spatial_shape == list(SHAPE)
        other = down(sparse(rng, 50, 2))
        for changed, given in (fine, coarse), (other, other):
            changed.indices[0, 1] += 1
            with pytest.raises(ValueError, match="changed in place"):
                up(given)


def test_a_state_dict_has_spconvs_names_and_shapes(rng):
    network = spconv.SparseSequential(
        OrderedDict(first=spconv.SubMConv3d(2, 4, (3, 1, 5), algo="any", bias=False)),
        last=spconv.SparseConv3d(4, 6, 2, 2, record_voxel_count=True),
    ).to(PLACE)
    count, state = len(network(sparse(rng, 50, 2)).indices), network.state_dict()
    assert state.pop("last.max_num_voxels_during_training").tolist() == [count]
    shapes = {"first.weight": (4, 3, 1, 5, 2), "last.weight": (6, 2, 2, 2, 4), "last.bias": (6,)}
    assert {name: value.shape for name, value in state.items()} == shapes
    assert not network.load_state_dict(state).missing_keys
    assert network[-1] is network.last
    assert "SparseConv3d(4, 6, kernel_size=(2, 2, 2), stride=(2, 2, 2))" in repr(network)


def test_a_tensor_adds_and_becomes_dense_and_back(rng):
    x = sparse(rng, 50, 3)
    expected = filled(x.features.cpu(), x)
    again = spconv.SparseConvTensor.from_dense(x.dense(channels_first=False))
    assert torch.equal(again.dense().cpu(), expected)
    total = x.features + x
    total += spconv.SparseConvTensor(x.features, x.indices.clone(), SHAPE, 2)
    assert torch.equal(total.dense().cpu(), 3 * expected)
    assert (torch.autograd.grad(total.dense().sum(), x.features)[0] == 3).all()


def run(x, *layers):
    return spconv.SparseSequential(*layers).to(PLACE)(x)


def same(kernel=3, **options):
    return spconv.SubMConv3d(2, 2, kernel, indice_key="a", **options)


def down(key="a"):
    return spconv.SparseConv3d(2, 2, 2, 2, indice_key=key)


def moved(x, indices):
    return spconv.SparseConvTensor(x.features, indices, SHAPE, 2, indice_dict=x.indice_dict)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: run(x, same(), same(5)), "kernel_size"),
        (lambda x: run(x, same(), same(dilation=2)), "dilation"),
        (lambda x: run(x, same(), down("b"), same()), "spatial_shape"),
        (lambda x: run(moved(run(x, same()), x.indices.flip(0)), same()), "other indices"),
        (lambda x: run(x, down(), same()), "belongs to a strided layer"),
        (lambda x: run(x, down(), down()), "is taken"),
        (lambda x: run(x, down("b"), spconv.SparseInverseConv3d(2, 2, 2, "a")), r"one of \['b'\]"),
        (lambda x: run(x, down(), spconv.SparseInverseConv3d(2, 2, 3, "a")), "kernel_size"),
        (lambda x: run(x.features, same()), "must be a SparseConvTensor, got Tensor"),
        (lambda x: run(x.replace_feature(x.features[1:]), same()), r"shape \(20, C\)"),
        (lambda x: run(x.replace_feature(x.features.double()), same()), "must be float64"),
        (lambda x: run(x, spconv.SubMConv3d(3, 2, 3)), r"shape \(n, 3\)"),
        (lambda x: run(moved(x, x.indices + 9), down()), "spatial_shape"),
        (lambda x: moved(x, x.indices - 9).dense(), "must lie in"),
        (lambda x: moved(x, x.indices.float()), "integers"),
        (lambda x: moved(x, x.indices[:, 1:]), "each of 2 axes"),
        (lambda x: moved(x, x.indices[:, 0]), r"shape \(n, 1 \+ ndim\)"),
        (lambda x: run(x, spconv.SubMConv2d(2, 2, 3)), r"shape \(n, 3\) for a 2-D layer"),
        (lambda x: x + moved(x, x.indices.flip(0)), "same indices"),
        (lambda x: spconv.SubMConv3d(3, 4, 3, groups=2), "must divide"),
        (lambda x: spconv.SparseSequential(same(), **{"0": same()}), "already"),
    ],
)
def test_bad_input_is_refused(rng, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(sparse(rng, 20, 2))


@pytest.mark.gpu
def test_training_runs_on_torchs_stream_and_in_its_memory(rng, cupy):
    x, network = sparse(rng, 2000, 16), small_network(16)
    expected, late = gradients(network, x), torch.zeros_like(x.features, requires_grad=True)
    torch.cuda.synchronize()
    before = cupy.get_default_memory_pool().used_bytes()
    with torch.cuda.stream(torch.cuda.Stream()):
        mapped = network[0](x).replace_feature(late)
        torch.cuda._sleep(100_000_000)
        late.detach().copy_(x.features)
        y = network(mapped).features
        assert cupy.get_default_memory_pool().used_bytes() <= before
        torch.cuda._sleep(100_000_000)
        found = torch.autograd.grad(y.square().sum(), [late, *network.parameters()])
        assert all(map(torch.equal, (y, *found), expected))


@pytest.mark.gpu
def test_a_u_net_gives_spconv_tritons_results_from_its_state_dict(rng):
    peer, triton = map(pytest.importorskip, ("spconv_triton.pytorch", "triton"))
    from spconv_triton.pytorch._impl import gemm, pair_kernels, pool

    from examples.segment_room import UNet

    for kernel in (each for module in (gemm, pair_kernels, pool) for each in vars(module).values()):
        if isinstance(kernel, triton.runtime.Autotuner):
            del kernel.configs[1:]
    torch.manual_seed(0)
    x = sparse(rng, 900, 16)
    ours, theirs = (UNet(16, [16, 16], layers).to(PLACE) for layers in (spconv, peer))
    ours.load_state_dict(theirs.state_dict())
    given = x, peer.SparseConvTensor(x.features, x.indices, SHAPE, 2)

    def results(layers, network, x):
        greatest, mean = (
            kind(3, 2, 1)(x) for kind in (layers.SparseMaxPool3d, layers.SparseAvgPool3d)
        )
        outputs = mean.indices, mean.features, greatest.features, network(x)
        # Rounding can put a value on either side of a ReLU's kink, which changes its gradient.
        for block in network.modules():
            if isinstance(getattr(block, "2", None), torch.nn.ReLU):
                block.add_module("2", torch.nn.Tanh())
        # The mean is left out: spconv multiplies its gradient by the count, where it should divide.
        loss = network(x).square().sum() + greatest.features.square().sum()
        return *outputs, *torch.autograd.grad(loss, [x.features, *network.parameters()])

    for found, expected in zip(*map(results, (spconv, peer), (ours, theirs), given), strict=True):
        assert found.shape == expected.shape
        assert (found - expected).double().norm() <= 1e-3 * expected.double().norm()


def test_a_pickled_layer_names_only_the_public_package():
    assert b"cukern.torch._" not in pickle.dumps(small_network().cpu())


def test_importing_cukern_leaves_torch_alone():
    code = "import sys, cukern, cukern.sparse; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
