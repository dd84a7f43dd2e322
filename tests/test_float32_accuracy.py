"""float32 on the tensor cores, against NumPy's own float32, on data that is hard for a split.

Each error is measured against float64, in units of the sum of its own terms' magnitudes. So a dim
output counts as much as a bright one.
"""

from dataclasses import replace

import numpy as np
import pytest
from dense_reference import (
    assert_same_bits,
    attend,
    in_layout,
    normal,
    patches,
    relative_error,
    wide,
)
from scipy import ndimage, special
from sklearn import decomposition
from sklearn.decomposition import NMF
from sparse_reference import mixed, reversed_table, table
from vae_reference import checkpoint, decode

from cukern._linalg import Dense, DenseRows, Stack, dense, to_factor
from cukern._runtime.scope import imitating
from cukern.decomposition import GpuNMF, non_negative_factorization
from cukern.decomposition._nmf import one_read
from cukern.decomposition._nmf.missing import Masked
from cukern.functional import attention, conv2d, conv3d, linear, rms_norm
from cukern.sparse import neighbor_map, submanifold_conv3d
from cukern.sparse._conv.backward import conv_gradients
from cukern.vae import VaeDecoder

#: How many times NumPy's error ours may be.
FACTOR = 8


def sizes(rng, shape, decades=12):
    return 10 ** rng.uniform(-decades, decades, shape)


def picking(weight):
    """Keep only one channel of each filter."""
    filters, channels = len(weight), weight.shape[-1]
    return weight * (np.arange(filters)[:, None, None] % channels == np.arange(channels))


def in_own_units(rng, x, weight):
    units = sizes(rng, x.shape[1])
    return x * units, weight / units


def with_unused_fill(rng, x, weight):
    is_used = np.arange(x.shape[1]) % 7
    return np.where(is_used, x, 0), np.where(is_used, weight, 9.97e36)


def with_faint_weights(rng, x, weight):
    """Most weights are far too small for any scale, and most inputs are zeros."""
    is_lit = rng.random(x.shape) < 1 / weight[0].size
    return x * is_lit, weight * sizes(rng, weight.shape, 9)


def with_one_faint_weight(rng, x, weight):
    """Most filters have just one weight at two channels whose inputs are huge, and it is faint."""
    filters, taps, channels = weight.shape
    own = np.arange(filters) % 2 * (channels - 1)
    weight[2:, :, [0, -1]] = 0
    weight[range(2, filters), rng.integers(taps, size=filters - 2), own[2:]] = 1.234567e-9
    x[:, [0, -1]] *= 1e12
    return x, weight


#: Each takes normal rows (rows, channels) and a normal weight (filters, taps, channels).
KINDS = {
    "normal": lambda rng, x, w: (x, w),
    "like signs": lambda rng, x, w: (abs(x) + 1, abs(w) + 1),
    "offset": lambda rng, x, w: (x + 101325, w - w.mean(axis=(1, 2), keepdims=True)),
    "huge": lambda rng, x, w: (x * 1e30, w),
    "tiny": lambda rng, x, w: (x * 1e-15, w * 1e-15),
    "huge and tiny": lambda rng, x, w: (x * 1e-30, w * 1e30),
    "fill values": lambda rng, x, w: (np.where(rng.random((len(x), 1)) < 0.02, 1e20, x), w),
    "rows of any size": lambda rng, x, w: (x * sizes(rng, (len(x), 1)), w),
    "filters of any size": lambda rng, x, w: (x, w * sizes(rng, (len(w), 1, 1))),
    "values of any size": lambda rng, x, w: (x * sizes(rng, x.shape), picking(w)),
    "channels in their own units": in_own_units,
    "fill values in the weight": with_unused_fill,
    "filters that pick a channel": lambda rng, x, w: (x * sizes(rng, x.shape[1]), picking(w)),
    "weights of any size": with_faint_weights,
    "a faint weight on huge inputs": with_one_faint_weight,
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def operands(rng, kind, rows, channels, filters, taps=1):
    normals = rng.normal(size=(rows, channels)), rng.normal(size=(filters, taps, channels))
    return [each.astype(np.float32) for each in KINDS[kind](rng, *normals)]


def assert_errors_are_alike(ours, plain, exact, terms):
    """Compare them in the L2 norm, and at their worst. There, NumPy's counts as one ulp or more."""
    ours, plain = (abs(each - exact) / np.where(terms, terms, 1) for each in (ours, plain))
    assert np.linalg.norm(ours) <= FACTOR * np.linalg.norm(plain)
    assert ours.max() <= FACTOR * max(plain.max(), np.finfo(np.float32).eps)


def assert_as_good_as_float32(result, left, right):
    """Check `result` against ``left @ right.T``."""
    exact, terms = np.inner(*wide(left, right)), np.inner(*map(abs, wide(left, right)))
    assert_errors_are_alike(result.reshape(exact.shape), left @ right.T, exact, terms)


def gathered(x, rows):
    return np.vstack([x, np.zeros_like(x[:1])])[rows].reshape(len(rows), -1)


@each_kind
@pytest.mark.parametrize("channels", [8, 45, 1100])
def test_linear(card, rng, kind, channels):
    x, weight = operands(rng, kind, 70, channels, 24)
    assert_as_good_as_float32(linear(x, weight[:, 0]), x, weight[:, 0])


@each_kind
@pytest.mark.parametrize(
    ("channels", "filters", "side", "layout"),
    [(8, 8, 3, "NCHW"), (40, 20, 3, "NHWC"), (12, 8, 5, "NHWC"), (36, 8, 2, "NCHW")],
)
def test_conv2d(card, rng, kind, channels, filters, side, layout):
    x, weight = operands(rng, kind, 2 * 10 * 13, channels, filters, side * side)
    x = np.moveaxis(x.reshape(2, 10, 13, channels), -1, 1)
    result = in_layout(
        conv2d, layout, x, weight.reshape(filters, side, side, channels), weight_layout="OHWI"
    )
    assert_as_good_as_float32(
        np.moveaxis(result, 1, -1), patches(x, (side, side)), weight.reshape(filters, -1)
    )


@each_kind
def test_sparse_conv_and_its_gradients(card, rng, kind):
    coords, kernel = mixed(rng, 200), (3, 1, 3)
    neighbors, rows = neighbor_map(coords, kernel), table(coords, kernel)
    x, weight = operands(rng, kind, 200, 40, 24, 9)
    result = submanifold_conv3d(x, neighbors, weight.reshape(24, *kernel, 40))
    assert_as_good_as_float32(result, gathered(x, rows), weight.reshape(24, -1))

    # The same data, as the gradient of a layer that has the transposed weight.
    transposed, other = weight.T.reshape(40, *kernel, 24), rng.normal(size=(200, 24)) / 1e3
    other, wanted = other.astype(np.float32), (True, True, False)
    dx, dw, _ = conv_gradients(x, other, neighbors, transposed, wanted)
    assert_as_good_as_float32(dx, gathered(x, reversed_table(rows, 200)), weight.reshape(24, -1))
    assert_as_good_as_float32(dw, x.T, gathered(other, rows).T)
    _, dw, _ = conv_gradients(other, x, neighbors, weight.reshape(24, *kernel, 40), wanted)
    assert_as_good_as_float32(dw, other.T, gathered(x, rows).T)


def test_the_laplacian_of_air_pressure(card, rng):
    pressure = (101325 + rng.normal(size=(1, 8, 20, 30))).astype(np.float32)
    stencil = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]])
    weight = (np.eye(8)[..., None, None] * stencil).astype(np.float32)
    expected = ndimage.correlate(*wide(pressure, stencil[None, None]))[..., 1:-1, 1:-1]
    assert relative_error(conv2d(pressure, weight), expected) < 2e-3


@pytest.mark.parametrize("side", [7, 13])
def test_a_gaussian_spreads_a_point_into_its_faintest_tails(card, side):
    squares = np.arange(-(side // 2), side // 2 + 1) ** 2
    bell = np.exp(-(squares[:, None] + squares) * 30 / squares[0]).astype(np.float32)
    point = np.zeros((1, 8, side, side), np.float32)
    point[..., side // 2, side // 2] = 3
    weight = np.eye(8, dtype=np.float32)[..., None, None] * bell
    spread = conv2d(point, weight, padding="same")
    np.testing.assert_allclose(spread, np.broadcast_to(3 * bell, point.shape), rtol=5e-7)


def with_outlier(x):
    return x + 300 * (np.arange(x.shape[-1]) == 3)


def masked(query, key, value, fill):
    """Give every seventh token a weight of zero, and `fill` for its values."""
    is_kept = np.c_[: len(key)] % 7
    return abs(query), np.where(is_kept, key, -100), np.where(is_kept, value, fill)


def with_huge_channel(query, key):
    """A channel masks every seventh key, and is in far smaller units for the rest."""
    query[:, 0] = 1e13
    key[:, 0] = np.where(np.arange(len(key)) % 7, key[:, 0] * 1e-12, -1)
    return query, key


#: Each takes normal queries, keys and values.
HEADS = {
    "normal": lambda rng, q, k, v: (q, k, v),
    "outlier channel": lambda rng, q, k, v: (with_outlier(q), with_outlier(k), v),
    "like signs": lambda rng, q, k, v: (abs(q), abs(k), v + 101325),
    "channels in their own units": lambda rng, q, k, v: (*in_own_units(rng, q, k), v),
    "columns of any size": lambda rng, q, k, v: (q, k, v * sizes(rng, v.shape[1])),
    "values of any size": lambda rng, q, k, v: (4 * q, k, v * sizes(rng, (len(v), 1))),
    "masked fill values": lambda rng, q, k, v: masked(q, k, v, 1e20),
    "netCDF's fill values": lambda rng, q, k, v: masked(q, k, v, 9.97e36),
    "sharp weights on labels": lambda rng, q, k, v: (12 * q, k, v > 1.5),
    "sharp weights on any values": lambda rng, q, k, v: (12 * q, k, v * sizes(rng, v.shape)),
    "faint keys on huge queries": lambda rng, q, k, v: (*with_huge_channel(q, k), v),
}


@pytest.mark.parametrize("kind", HEADS)
@pytest.mark.parametrize("width", [24, 200])
def test_attention(card, rng, kind, width):
    normals = (rng.normal(size=shape) for shape in ((40, width), (150, width), (150, 24)))
    query, key, value = (each.astype(np.float32) for each in HEADS[kind](rng, *normals))
    plain = special.softmax(query @ key.T * np.float32(width**-0.5), axis=1) @ value
    exact, terms = attend(query, key, value), attend(query, key, abs(value))
    assert_errors_are_alike(attention(query, key, value), plain, exact, terms)


#: Each takes uniform values.
MATRICES = {
    "uniform": lambda rng, X: X,
    "offset": lambda rng, X: X + 101325,
    "heavy tails": lambda rng, X: X**-2,
    "rows of any size": lambda rng, X: X * sizes(rng, (len(X), 1), 6),
    "columns of any size": lambda rng, X: X * sizes(rng, X.shape[1], 6),
}


@pytest.mark.parametrize("kind", MATRICES)
def test_products_of_nmf(device, rng, monkeypatch, kind):
    monkeypatch.setattr(dense, "is_tiled", lambda *sides: True)
    X = MATRICES[kind](rng, rng.random((150, 700))).astype(np.float32)
    matrix = Dense.of(device.upload(X))
    for operator, left in (matrix, X), (matrix.T, X.T):
        factor = (rng.random((left.shape[1], 16)) * sizes(rng, 16, 6)).astype(np.float32)
        result = operator.product(Stack(16))(to_factor(factor, np.float32))
        assert_as_good_as_float32(device.download(result), left, factor.T)


@pytest.mark.parametrize("kind", MATRICES)
def test_an_iteration_of_nmf_that_may_take_one_read(card, rng, monkeypatch, kind):
    """At rank 1, the new factors are the products themselves, divided by the Gram matrices."""
    monkeypatch.setattr(one_read, "LEAST_VALUES", 0)
    X = MATRICES[kind](rng, rng.random((150, 300))).astype(np.float32)

    def factors(kind, dtype):
        model = kind(1, init="custom", max_iter=1, tol=0)
        start = {"W": np.zeros((150, 1), dtype) + 1e-20, "H": np.ones((1, 300), dtype)}
        return np.append(model.fit_transform(X.astype(dtype), **start), model.components_)

    ours, plain, exact = factors(GpuNMF, "f4"), factors(NMF, "f4"), factors(NMF, "f8")
    assert_errors_are_alike(ours, plain, exact, exact)


@pytest.mark.parametrize("solver", ["cd", "mu"])
def test_nmf_fits_each_row_as_well_as_float32(device, rng, monkeypatch, solver):
    """Half of the rows lie where the components are too faint for their scales."""
    monkeypatch.setattr(dense, "is_tiled", lambda *sides: True)
    H = rng.random((16, 700)) * sizes(rng, (16, 700), 6)
    X = rng.random((150, 16)) @ H
    X[::2] *= H.max(axis=0) < 1e4
    X, H = X.astype(np.float32), H.astype(np.float32)

    def model(factorize, dtype):
        options = {"update_H": False, "solver": solver, "max_iter": 3, "tol": 0}
        return np.dot(*wide(factorize(X.astype(dtype), H=H.astype(dtype), **options)[0], H))

    theirs = decomposition.non_negative_factorization
    ours, plain = model(non_negative_factorization, "f4"), model(theirs, "f4")
    assert_errors_are_alike(ours, plain, model(theirs, "f8"), X.max(axis=1, keepdims=True))


@pytest.mark.parametrize("bright", [1e3, 1e5, 1e8])
@pytest.mark.parametrize("solver", ["cd", "mu"])
def test_features_in_small_units_leave_the_other_components_of_nmf_accurate(
    card, rng, monkeypatch, bright, solver
):
    """The first component has the features whose numbers are large, and no other has them."""
    monkeypatch.setattr(dense, "is_tiled", lambda *sides: True)
    is_bright = np.arange(256) % 16 == 0
    H = np.r_[[is_bright * bright], rng.random((7, 256)) * ~is_bright]
    X = (rng.random((200, 8)) @ H).astype(np.float32)

    def usages(factorize, dtype):
        options = {"update_H": False, "solver": solver, "max_iter": 1, "tol": 0}
        return factorize(X.astype(dtype), H=H.astype("f4").astype(dtype), **options)[0]

    theirs = decomposition.non_negative_factorization
    ours, plain = usages(non_negative_factorization, "f4"), usages(theirs, "f4")
    exact = usages(theirs, "f8")
    assert_errors_are_alike(ours, plain, exact, exact.max(axis=0))


@pytest.mark.parametrize("bright", [1, 300, 1e5])
def test_a_row_that_lacks_a_bright_feature_has_an_accurate_gram_matrix(
    device, rng, monkeypatch, bright
):
    monkeypatch.setattr(dense, "is_tiled", lambda *sides: True)
    Ht = (rng.random((256, 4)) * np.where(np.arange(256) % 64, 1, bright)[:, None]).astype("f4")
    X = (rng.random((150, 4)) + 1).astype("f4") @ Ht.T
    X[::2, ::64] = np.nan
    matrix = Masked.of(DenseRows(device.upload(X)))
    grams = device.download(matrix.product_and_gram(Stack(4))(to_factor(Ht, np.float32))[1])
    first, second = np.tril_indices(4)
    pairs, mask = (Ht[:, first] * Ht[:, second]).T, np.isfinite(X).astype("f4")
    assert_as_good_as_float32(grams[:, :10], mask, pairs)


@pytest.mark.parametrize("offset", [0, 30, 30_000])
def test_a_decode_whose_groups_have_a_distant_mean(card, rng, offset):
    torch, diffusers = pytest.importorskip("torch"), pytest.importorskip("diffusers")
    tensors, z = checkpoint(rng, 4, (16, 32), depth=1), normal(rng, (1, 4, 9, 11))
    tensors["decoder.conv_in.bias"] += offset
    vae = diffusers.AutoencoderKL(
        block_out_channels=(16, 32),
        down_block_types=["DownEncoderBlock2D"] * 2,
        up_block_types=["UpDecoderBlock2D"] * 2,
        layers_per_block=0,
        norm_num_groups=4,
    )
    vae.load_state_dict({key: torch.tensor(each) for key, each in tensors.items()}, strict=False)
    plain = vae.decode(torch.tensor(z)).sample.detach().numpy()
    ours = VaeDecoder.from_state_dict(tensors, dtype="float32", norm_num_groups=4).decode(z)
    assert_errors_are_alike(ours, plain, decode(tensors, z, 4), 1)


@pytest.mark.parametrize("other", [1e-30, 1e30, np.inf, np.nan])
def test_a_samples_bits_do_not_depend_on_the_rest_of_its_batch(card, rng, other):
    x, weight = operands(rng, "values of any size", 2 * 42, 40, 20, 9)
    changed = x.copy()
    changed[42:] = other * rng.choice([0.5, 1e-7], (42, 40))
    coords = np.c_[np.arange(84) // 42, np.tile(mixed(rng, 42), (2, 1))]
    neighbors, square = neighbor_map(coords, (3, 1, 3)), weight.reshape(20, 3, 3, 40)
    options = {"layout": "NHWC", "weight_layout": "OHWI"}
    for layer in (
        lambda x: linear(x, weight[:, 0])[:42],
        lambda x: conv2d(x.reshape(2, 6, 7, 40), square, **options)[0],
        lambda x: conv2d(x.reshape(2, 6, 7, 40), square, stride=2, **options)[0],
        lambda x: submanifold_conv3d(x, neighbors, square[:, :, None])[:42],
        lambda x: attention(*[x.reshape(2, 42, 40) / np.float32(1e11)] * 3)[0],
    ):
        assert_same_bits(layer(changed), layer(x))


def convolving(rng, channels, filters, *taps, **options):
    weight, bias = normal(rng, (filters, channels, *taps)), normal(rng, (filters,))
    layer = {0: linear, 2: conv2d, 3: conv3d}[len(taps)]
    return lambda x: layer(x, weight, bias, **options)


#: The shape of a large batch, and what makes a layer. Its sums are long enough for several slices.
BATCHES = {
    "linear": ((700, 5000), lambda rng: convolving(rng, 5000, 10)),
    "small images": ((40, 520, 3, 3), lambda rng: convolving(rng, 520, 20, 3, 3, padding=1)),
    "halo": ((9, 400, 10, 18), lambda rng: convolving(rng, 400, 20, 3, 3)),
    "few filters": ((9, 1500, 10, 16), lambda rng: convolving(rng, 1500, 3, 3, 3)),
    "volumes": ((30, 300, 3, 5, 5), lambda rng: convolving(rng, 300, 5, 3, 2, 2)),
    "attention": ((9, 2, 70, 24), lambda rng: lambda x: attention(x, x, x)),
    "rms_norm": ((9, 40, 9, 7), lambda rng: rms_norm),
}


@pytest.mark.parametrize("name", BATCHES)
def test_a_samples_bits_do_not_depend_on_the_size_of_its_batch(card, rng, name):
    shape, make = BATCHES[name]
    x, layer = normal(rng, shape), make(rng)
    with imitating(replace(card, multiprocessors=8)):
        whole = layer(x)
        for size in 1, 3:
            assert_same_bits(layer(x[-size:]), whole[-size:])


def test_a_scenes_bits_do_not_depend_on_the_size_of_its_batch(card, rng):
    scene, kernel = mixed(rng, 100), (3, 3, 3)
    coords = np.c_[np.arange(700) // 100, np.tile(scene, (7, 1))]
    x, weight, bias = (normal(rng, shape) for shape in ((700, 120), (20, *kernel, 120), (20,)))
    with imitating(replace(card, multiprocessors=8)):
        whole = submanifold_conv3d(x, neighbor_map(coords, kernel), weight, bias)
        alone = submanifold_conv3d(x[:100], neighbor_map(scene, kernel), weight, bias)
    assert_same_bits(alone, whole[:100])
    assert_as_good_as_float32(
        alone - bias, gathered(x, table(scene, kernel)), weight.reshape(20, -1)
    )
