"""Layers of each rank and kind, on rows that share cells, against PyTorch's dense ones."""

import copy
import io
import pickle

import numpy as np
import pytest
from dense_reference import DTYPES
from layer_reference import (
    PLACE,
    F,
    compare,
    crowded,
    filled,
    gradients,
    small_network,
    sparse,
    spconv,
    torch,
)

SHAPES = {1: (150,), 2: (11, 13), 3: (5, 6, 7)}


def draw(seed):
    rng, ndim = np.random.default_rng(seed), 1 + seed % 3
    torch.manual_seed(seed)
    kernel = rng.integers(2, 4, ndim)
    sizes = (
        kernel,
        rng.integers(1, 3, ndim),
        rng.integers(kernel // 2 + 1),
        rng.integers(1, 3, ndim),
    )
    channels = rng.choice([3, 16, 19], 2).tolist()
    x = crowded(rng, 200, channels[0], DTYPES[seed % 4], SHAPES[ndim])
    return x, f"{ndim}d", channels, [each.tolist() for each in sizes]


def at_rows(grid, x):
    return grid.movedim(1, -1)[x.indices.cpu().long().unbind(1)]


@pytest.mark.parametrize("seed", range(12))
def test_a_submanifold_layer_reads_whole_cells_but_its_own_row(seed):
    x, rank, channels, (kernel, _, _, dilation) = draw(seed)
    sides = np.stack([np.array(kernel) // 2, (np.array(kernel) - 1) // 2], 1) * np.c_[dilation]

    def rows(features, weight, bias):
        grid = filled(features, x)
        padded = F.pad(grid, sides[::-1].ravel().tolist())
        whole = getattr(F, f"conv{rank}")(padded, weight.movedim(-1, 1), bias, dilation=dilation)
        center = weight[:, *[size // 2 for size in kernel]]
        return at_rows(whole, x) + (features - at_rows(grid, x)) @ center.T

    compare(getattr(spconv, f"SubMConv{rank}")(*channels, kernel, dilation=dilation), x, rows)


@pytest.mark.parametrize("seed", range(12))
def test_a_strided_layer_and_its_inverse_count_every_row(seed):
    x, rank, channels, window = draw(seed)
    kernel, stride, padding, dilation = window

    def down(features, weight, bias):
        return getattr(F, f"conv{rank}")(
            filled(features, x), weight.movedim(-1, 1), bias, *window[1:]
        )

    y = compare(getattr(spconv, f"SparseConv{rank}")(*channels, *window, indice_key="a"), x, down)
    y = y.replace_feature(y.features.detach().requires_grad_())

    def up(features, weight, bias):
        spread = getattr(F, f"conv_transpose{rank}")
        grid = spread(filled(features, y), weight.movedim(-1, 0), None, stride, dilation=dilation)
        crop = [slice(before, None) for before in padding]
        return at_rows(F.pad(grid, (0, 9) * len(kernel))[:, :, *crop], x) + bias

    compare(getattr(spconv, f"SparseInverseConv{rank}")(*channels[::-1], kernel, "a"), y, up)


@pytest.mark.parametrize("seed", range(12))
def test_a_transposed_layer_is_the_dense_one_on_spconvs_grid(seed):
    x, rank, channels, window = draw(seed)
    kernel, stride, padding, dilation = window
    shape = (np.array(x.spatial_shape) - 1) * stride - 2 * np.array(padding) + kernel

    def dense(features, weight, bias=None):
        spread = getattr(F, f"conv_transpose{rank}")
        grid = spread(
            filled(features, x), weight.movedim(-1, 0), bias, stride, padding, 0, 1, dilation
        )
        return grid[:, :, *map(slice, shape)]

    y = compare(getattr(spconv, f"SparseConvTranspose{rank}")(*channels, *window), x, dense)
    reached = dense(torch.ones(200, 1), torch.ones(1, *kernel, 1))
    assert torch.equal(y.indices.cpu().long(), (reached[:, 0] > 0.5).nonzero())


@pytest.mark.parametrize("ndim", SHAPES)
def test_pooling_takes_every_row(rng, ndim):
    x = crowded(rng, 200, 5, shape=[size - size % 2 for size in SHAPES[ndim]])
    windows = x.indices.cpu() // torch.tensor([1, *[2] * ndim])

    def pooled(reduce):
        return lambda features: torch.stack(
            [reduce(features[(windows == each).all(1)], 0) for each in windows.unique(dim=0)]
        )

    greatest = pooled(lambda rows, axis: rows.amax(axis).relu())
    compare(getattr(spconv, f"SparseMaxPool{ndim}d")(2), x, greatest)
    compare(getattr(spconv, f"SparseAvgPool{ndim}d")(2), x, pooled(torch.mean))


def test_the_documented_example_of_shared_cells():
    indices = torch.tensor([[0, 0], [0, 0], [0, 1]], device=PLACE)
    x = spconv.SparseConvTensor(torch.tensor([[1.0], [10], [100]], device=PLACE), indices, [2], 1)
    for layer, expected in (
        (spconv.SubMConv1d(1, 1, 3, bias=False), [101, 110, 111]),
        (spconv.SparseConv1d(1, 1, 2, 2, bias=False), [111]),
    ):
        torch.nn.init.ones_(layer.to(PLACE).weight)
        assert layer(x).features[:, 0].tolist() == expected
    assert x.dense().tolist() == [[[11, 100]]]


@pytest.mark.parametrize("count", [300, pytest.param(100_000, marks=pytest.mark.gpu)])
def test_shared_cells_give_the_same_bits_every_time(rng, count):
    x, network = crowded(rng, count, 16, shape=[round(count ** (1 / 3)) + 6] * 3), small_network(16)
    assert all(map(torch.equal, gradients(network, x), gradients(network, x)))
    assert torch.equal(x.dense(), x.dense())


@pytest.mark.parametrize("kernel", [1, 3])
def test_add_input_is_added(rng, kernel):
    x, layer = sparse(rng, 50, 4), spconv.SubMConv3d(4, 4, kernel).to(PLACE)
    assert torch.equal(layer(x, x).features, layer(x).features + x.features)
    with pytest.raises(ValueError, match="same indices"):
        layer(x, sparse(rng, 50, 4))


def test_the_base_class_makes_any_kind(rng):
    x, options = crowded(rng, 50, 2, "float64", (5, 6)), {"device": PLACE, "dtype": torch.float64}
    layer = spconv.SparseConvolution(2, 2, 3, 3, 2, 1, transposed=True, output_padding=1, **options)
    compare(
        layer,
        x,
        lambda rows, weight, bias: F.conv_transpose2d(
            filled(rows, x), weight.movedim(-1, 0), bias, 2, 1, 1
        ),
    )
    assert (layer.ndim, layer.kernel_size, layer.subm, layer.conv1x1) == (2, [3, 3], False, False)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: spconv.SubMConv4d(2, 2, 3), "SubMConv4d has 4 axes"),
        (lambda: spconv.SparseMaxPool4d(2), "up to 3"),
        (lambda: spconv.SparseConvolution(3, 2, 2, act_type=1), "act_type must be none"),
    ],
)
def test_what_is_not_supported_is_refused(make, message):
    with pytest.raises(NotImplementedError, match=message):
        make()


def saved_and_loaded(value):
    torch.save(value, file := io.BytesIO())
    assert b"cukern.torch._" not in file.getvalue()
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


COPIES = [copy.deepcopy, saved_and_loaded, lambda value: pickle.loads(pickle.dumps(value))]


@pytest.mark.parametrize("duplicate", COPIES)
@torch.no_grad()
def test_a_tensor_with_maps_can_be_copied_and_stored(rng, duplicate):
    x, layers = crowded(rng, 80, 2, shape=(9, 9, 9)), list(small_network())
    start = spconv.SparseSequential(spconv.SubMConv3d(2, 2, 1).to(PLACE), *layers[:3])
    middle, rest = start(x), spconv.SparseSequential(*layers[3:])
    assert torch.equal(rest(duplicate(middle)).features, rest(middle).features)
    x.indices[0, 1] += 1
    with pytest.raises(ValueError, match="changed in place"):
        rest(duplicate(middle))


def test_an_entry_describes_its_layer(rng):
    x = sparse(rng, 50, 2)
    y = spconv.SparseConv3d(2, 2, 3, 2, (0, 1, 1), indice_key="a").to(PLACE)(x)
    entry = y.find_indice_pair("a")
    assert (entry.indices, entry.out_indices) == (x.indices, y.indices)
    assert (entry.spatial_shape, entry.out_spatial_shape) == ([9, 11, 13], [4, 6, 7])
    assert [entry.ksize, entry.stride, entry.dilation] == [[3] * 3, [2] * 3, [1] * 3]
    assert (entry.padding, entry.is_subm) == ([0, 1, 1], False)
    assert y.find_indice_pair("b") is y.find_indice_pair(None) is None
